"""What a new sweep takes over from an earlier one, or from a file: weights to start from."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import is_file, read_arrays
from repuniv_jax._core.splits import TRAIN_MASK, TRAINED_ON, trained_on
from repuniv_jax._core.weight_files import Arrays, read_weights
from repuniv_jax._store.folder import Folder, Record
from repuniv_jax._store.older import lacks_seen_mask

_RUN_NAMES = "sweep/runs"
_RUN_SEEDS = "sweep/seeds"
_NO_SEED = -1  # of an imported network


class SavedWeights:
    """One network's arrays, or those of each run of a sweep. Equal when their contents are."""

    def __init__(self, name: str, arrays: Arrays) -> None:
        self._name = re.sub(r"[^\w.+@ -]", "_", name)[:60]
        self._arrays = arrays
        digest = hashlib.sha256()
        for key, array in sorted(arrays.items()):
            if not key.endswith(TRAINED_ON):  # which follows from the weights
                digest.update(f"{key} {array.dtype} {array.shape}".encode() + array.tobytes())
        self._digest = digest.hexdigest()

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SavedWeights) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    @property
    def has_several_runs(self) -> bool:
        return len(self._arrays.get(_RUN_NAMES, ())) > 1

    def copy_to_keep(self) -> tuple[str, Arrays]:
        return f"{self._digest[:12]}/{self._name}.npz", self._arrays

    def for_run(self, name: str, seeds: tuple[int, int]) -> Arrays:
        if _RUN_NAMES not in self._arrays:
            return self._arrays
        prefix = f"sweep/{self._row_for(name, seeds)}/"
        return {k.removeprefix(prefix): x for k, x in self._arrays.items() if k.startswith(prefix)}

    def _row_for(self, name: str, seeds: tuple[int, int]) -> int:
        """Of a sweep: its only run, or the one of this name, or the one with these seeds."""
        names = self._arrays[_RUN_NAMES].tolist()
        if len(names) == 1:
            return 0
        if name in names:
            return names.index(name)
        twins = np.flatnonzero((self._arrays[_RUN_SEEDS] == seeds).all(axis=1))
        if len(twins) == 1:
            return int(twins[0])
        if len(twins) == 0:
            problem = (
                f"none of its runs ({shorten(', '.join(names), 100)}) has the seeds of {name}. "
                "Choose among them with seeds="
            )
        else:
            alike = shorten(", ".join(names[row] for row in twins), 100)
            problem = (
                f"several of its runs have the seeds of {name} ({alike}). Repeat its grid, so that "
                "the runs have the same names"
            )
        raise InputError(f"{problem}, or give one snapshot, as in FOLDER/networks/RUN/step0.npz.")


def read_saved_weights(path: Path) -> SavedWeights | None:
    """Those of a file, of a sweep's `FOLDER` or of `FOLDER@STEP`. None if it is none of these."""
    if is_file(path):
        return _of_file(path)
    at_step = re.fullmatch(r"(.+)@([0-9]{1,10})", str(path))
    if at_step and not Folder(path).is_ours:
        return _of_sweep(Path(at_step[1]), int(at_step[2]))
    return _of_sweep(path, None)


def first_name_of(copy: str, setting: str, folder: Path) -> str | None:
    """The name that runs go by, for a file of which their folder has a more plainly named copy."""
    if not Folder(folder).index.exists():
        return None
    for record in Folder(folder).records():
        if record.settings.get(setting) == copy:
            return record.swept.get(setting)
    return None


def _of_file(path: Path) -> SavedWeights:
    """A snapshot that still lies in its sweep's folder brings along what it was trained on."""
    step = re.fullmatch(r"step(\d+)", path.stem)
    if not (step and is_file(path.with_name("data.npz"))):
        return SavedWeights(path.stem, read_weights(path))
    place = path.resolve().parent
    name = f"{place.name}.{path.stem}"
    folder = Folder(place.parent.parent)
    if folder.is_ours:
        for record in folder.records():
            if folder.data_file(record.run).parent == place:
                return SavedWeights(name, _snapshot(folder, record, int(step[1])))
    return SavedWeights(name, read_weights(path))


def _of_sweep(path: Path, step: int | None) -> SavedWeights | None:
    folder = Folder(path).readable
    if not folder.is_ours:
        return None
    records = folder.records()
    seeds = [[_NO_SEED if seed is None else seed for seed in x.seeds] for x in records]
    arrays = {_RUN_NAMES: np.array([x.run for x in records]), _RUN_SEEDS: np.array(seeds)}
    ends = _early_ends(folder, records)
    for row, record in enumerate(records):
        saved = folder.snapshot_steps(record.run)
        chosen = record.settings.get("steps", 0) if step is None else step
        chosen = min(chosen, ends.get(record.run, chosen))
        if chosen not in saved:
            raise InputError(
                f"its run {record.run} has no snapshot at step {chosen}. Add @STEP, with one "
                f"of {shorten(saved, 200)}."
            )
        weights = _snapshot(folder, record, chosen)
        arrays |= {f"sweep/{row}/{name}": array for name, array in weights.items()}
    if step is None:
        return SavedWeights(path.resolve().name, arrays)
    return SavedWeights(f"{path.resolve().name}@{step}", arrays)


def _early_ends(folder: Folder, records: Sequence[Record]) -> dict[str, int]:
    """The steps at which `stop_after` ended the runs, once all of them have ended."""
    summary = folder.summary_if_whole()
    may_stop = any(record.settings.get("stop_after", "none") != "none" for record in records)
    if not (may_stop and (summary.get("finished") or summary.get("trained"))):
        return {}
    from repuniv_jax._store.datasets import read_dataset  # xarray is slow to import

    return read_dataset(folder.analysis).final_step.to_series().astype(int).to_dict()


def _snapshot(folder: Folder, record: Record, step: int) -> Arrays:
    weights = read_weights(folder.weights_file(record.run, step))
    if not folder.data_file(record.run).is_file():
        return weights
    data = read_arrays(folder.data_file(record.run))
    if TRAIN_MASK not in data:
        return weights
    if record.init_seed is None:  # an imported network, whose mask is empty if it is not known
        if data[TRAIN_MASK].any():
            return weights | {TRAINED_ON: data[TRAIN_MASK]}
        return weights
    if lacks_seen_mask(record.settings, data):
        return weights
    return weights | {TRAINED_ON: trained_on(data, has_stepped=step > 0)}
