"""The settings that say from which weights a run starts."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from repuniv_jax._config.registry import working_studies
from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import is_file
from repuniv_jax._core.settings import Settings, number, setting, text
from repuniv_jax._core.weight_files import Arrays, read_weights
from repuniv_jax._store import succession
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import flatten

FRESH = "fresh"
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


def _names_of_weights() -> list[str]:
    """The words for weights that any study builds."""
    return [name for study in working_studies().values() for name, _ in study.named_weights]


def _init(value: Any) -> Any:
    if isinstance(value, SavedWeights) or callable(value):
        return value
    if isinstance(value, Mapping):
        return SavedWeights("weights", flatten(dict(value)))
    word = str(value).strip().lower()
    if word in (FRESH, "none"):
        return FRESH
    if word in _names_of_weights():
        return word
    path = Path(text(value)).expanduser()
    if is_file(path):
        is_a_snapshot = re.fullmatch(r"step\d+", path.stem) and is_file(path.with_name("data.npz"))
        name = f"{path.resolve().parent.name}.{path.stem}" if is_a_snapshot else path.stem
        return SavedWeights(name, read_weights(path))
    at_step = re.fullmatch(r"(.+)@([0-9]{1,10})", str(path))
    if at_step and not Folder(path).is_ours:
        return _of_sweep(Path(at_step[1]), int(at_step[2]))
    return _of_sweep(path, None)


def _of_sweep(path: Path, step: int | None) -> SavedWeights:
    folder = succession.current(Folder(path))
    if not folder.is_ours:
        raise InputError(
            "there is no such file or sweep folder. Give a file of weights, a sweep's FOLDER, "
            f"FOLDER@STEP, or one of: {', '.join([FRESH, *_names_of_weights()])}."
        )
    index = folder.read_index()
    seeds = [[-1 if x[k] is None else x[k] for k in ("init_seed", "split_seed")] for x in index]
    arrays = {_RUN_NAMES: np.array([x["run"] for x in index]), _RUN_SEEDS: np.array(seeds)}
    for row, record in enumerate(index):
        saved = folder.snapshot_steps(record["run"])
        chosen = record["settings"].get("steps", 0) if step is None else step
        if chosen not in saved:
            raise InputError(
                f"its run {record['run']} has no snapshot at step {chosen}. Add @STEP, with one "
                f"of {shorten(saved, 200)}."
            )
        weights = read_weights(folder.weights_file(record["run"], chosen))
        arrays |= {f"sweep/{row}/{name}": array for name, array in weights.items()}
    return SavedWeights(path.resolve().name + (f"@{step}" if step is not None else ""), arrays)


@dataclass(frozen=True)
class Beginning(Settings):
    """Applied on the host, so runs that differ only here share one stack."""

    init: Any = setting(
        FRESH,
        _init,
        "a file of weights, a sweep's FOLDER or FOLDER@STEP, or a word such as constructed",
        takes_files=True,
        is_addition=True,
    )
    init_noise: float = setting(
        0.0, number(0, 1e6), "std of Gaussian noise on each starting weight", is_addition=True
    )


def is_fresh(settings: Mapping[str, Any]) -> bool:
    return settings["init"] == FRESH and not settings["init_noise"]
