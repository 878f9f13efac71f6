"""What a new sweep takes over from an earlier one, or from a file: weights to start from."""

import hashlib
import re
from pathlib import Path

import numpy as np

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import is_file, read_arrays
from repuniv_jax._core.weight_files import Arrays, read_weights
from repuniv_jax._store.folder import Folder, Record

TRAINED_ON = "trained_on"
"""Among a snapshot's arrays: the mask of the examples that it has been trained on, if known."""
_RUN_NAMES, _RUN_SEEDS = "sweep/runs", "sweep/seeds"


class SavedWeights:
    """One network's arrays, or those of each run of a sweep. Equal when their contents are."""

    def __init__(self, name: str, arrays: Arrays) -> None:
        self._name, self._arrays = re.sub(r"[^\w.+@ -]", "_", name)[:60], arrays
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
        """Of a sweep: its only run, or the one of this name, or the one with these seeds."""
        if _RUN_NAMES not in self._arrays:
            return self._arrays
        names = self._arrays[_RUN_NAMES].tolist()
        twins = np.flatnonzero((self._arrays[_RUN_SEEDS] == seeds).all(axis=1))
        if len(names) > 1 and name not in names and len(twins) != 1:
            alike = shorten(", ".join(names[row] for row in twins), 100)
            problem = (
                f"several of its runs have the seeds of {name} ({alike}). Repeat its grid, so that "
                "the runs have the same names"
                if alike
                else f"none of its runs ({shorten(', '.join(names), 100)}) has the seeds of "
                f"{name}. Choose among them with seeds="
            )
            raise InputError(
                f"{problem}, or give one snapshot, as in FOLDER/networks/RUN/step0.npz."
            )
        row = 0 if len(names) == 1 else names.index(name) if name in names else twins[0]
        prefix = f"sweep/{row}/"
        return {k.removeprefix(prefix): x for k, x in self._arrays.items() if k.startswith(prefix)}


def read_saved_weights(path: Path) -> SavedWeights | None:
    """Those of a file, of a sweep's `FOLDER` or of `FOLDER@STEP`. None if it is none of these."""
    if is_file(path):
        step = re.fullmatch(r"step(\d+)", path.stem)
        if not (step and is_file(path.with_name("data.npz"))):
            return SavedWeights(path.stem, read_weights(path))
        place = path.resolve().parent
        folder = Folder(place.parent.parent)
        records = folder.records() if folder.is_ours else []
        own = [x for x in records if folder.data_file(x.run).parent == place]
        arrays = _snapshot(folder, own[0], int(step[1])) if own else read_weights(path)
        return SavedWeights(f"{place.name}.{path.stem}", arrays)
    at_step = re.fullmatch(r"(.+)@([0-9]{1,10})", str(path))
    if at_step and not Folder(path).is_ours:
        return _of_sweep(Path(at_step[1]), int(at_step[2]))
    return _of_sweep(path, None)


def first_name_of(copy: str, setting: str, folder: Path) -> str | None:
    """The name that runs go by, for a file of which their folder has a more plainly named copy."""
    records = Folder(folder).records() if Folder(folder).index.exists() else []
    return next((x.swept.get(setting) for x in records if x.settings.get(setting) == copy), None)


def _of_sweep(path: Path, step: int | None) -> SavedWeights | None:
    folder = Folder(path).readable
    if not folder.is_ours:
        return None
    records = folder.records()
    seeds = [[-1 if seed is None else seed for seed in x.seeds] for x in records]
    arrays = {_RUN_NAMES: np.array([x.run for x in records]), _RUN_SEEDS: np.array(seeds)}
    for row, record in enumerate(records):
        saved = folder.snapshot_steps(record.run)
        chosen = record.settings.get("steps", 0) if step is None else step
        if chosen not in saved:
            raise InputError(
                f"its run {record.run} has no snapshot at step {chosen}. Add @STEP, with one "
                f"of {shorten(saved, 200)}."
            )
        weights = _snapshot(folder, record, chosen)
        arrays |= {f"sweep/{row}/{name}": array for name, array in weights.items()}
    return SavedWeights(path.resolve().name + (f"@{step}" if step is not None else ""), arrays)


def _snapshot(folder: Folder, record: Record, step: int) -> Arrays:
    weights, data_file = (
        read_weights(folder.weights_file(record.run, step)),
        folder.data_file(record.run),
    )
    data = read_arrays(data_file) if data_file.is_file() else {}
    if "train_mask" not in data:
        return weights
    if record.init_seed is None:  # an imported network, whose mask is empty if it is not known
        return weights | ({TRAINED_ON: data["train_mask"]} if data["train_mask"].any() else {})
    if record.settings.get("init", "fresh") != "fresh" and "seen_mask" not in data:
        return weights  # an earlier release did not note what its own start had seen
    return weights | {TRAINED_ON: (data["train_mask"] & (step > 0)) | data.get("seen_mask", False)}
