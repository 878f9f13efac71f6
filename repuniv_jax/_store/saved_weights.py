"""What a new sweep takes over from an earlier one, or from a file: weights to start from."""

import hashlib
import re
from pathlib import Path

import numpy as np

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import is_file
from repuniv_jax._core.weight_files import Arrays, read_weights
from repuniv_jax._store.folder import Folder

_RUN_NAMES, _RUN_SEEDS = "sweep/runs", "sweep/seeds"


class SavedWeights:
    """One network's arrays, or those of each run of a sweep. Equal when their contents are."""

    def __init__(self, name: str, arrays: Arrays) -> None:
        self._name, self._arrays = re.sub(r"[^\w.+@ -]", "_", name)[:60], arrays
        digest = hashlib.sha256()
        for key, array in sorted(arrays.items()):
            digest.update(f"{key} {array.dtype} {array.shape}".encode() + array.tobytes())
        self._digest = digest.hexdigest()

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SavedWeights) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def copy_to_keep(self) -> tuple[str, Arrays]:
        return f"{self._digest[:12]}/{self._name}.npz", self._arrays

    def for_run(self, name: str, seeds: tuple[int, int]) -> Arrays:
        """Of a sweep: its only run, or the one of this name, or the one with these seeds."""
        if _RUN_NAMES not in self._arrays:
            return self._arrays
        names = self._arrays[_RUN_NAMES].tolist()
        twins = np.flatnonzero((self._arrays[_RUN_SEEDS] == seeds).all(axis=1))
        if len(names) > 1 and name not in names and len(twins) != 1:
            raise InputError(
                f"{len(twins) or 'none'} of its runs have the seeds of {name}. Choose among its "
                f"runs ({shorten(', '.join(names), 100)}) with seeds=, or give one snapshot, as in "
                "FOLDER/networks/RUN/step0.npz."
            )
        row = 0 if len(names) == 1 else names.index(name) if name in names else twins[0]
        prefix = f"sweep/{row}/"
        return {k.removeprefix(prefix): x for k, x in self._arrays.items() if k.startswith(prefix)}


def read_saved_weights(path: Path) -> SavedWeights | None:
    """Those of a file, of a sweep's `FOLDER` or of `FOLDER@STEP`. None if it is none of these."""
    if is_file(path):
        is_a_snapshot = re.fullmatch(r"step\d+", path.stem) and is_file(path.with_name("data.npz"))
        name = f"{path.resolve().parent.name}.{path.stem}" if is_a_snapshot else path.stem
        return SavedWeights(name, read_weights(path))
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
        weights = read_weights(folder.weights_file(record.run, chosen))
        arrays |= {f"sweep/{row}/{name}": array for name, array in weights.items()}
    return SavedWeights(path.resolve().name + (f"@{step}" if step is not None else ""), arrays)
