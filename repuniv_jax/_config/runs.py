"""From layers of settings to runs: arms, times their grids, times their seeds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from repuniv_jax._config.declared import MAX_RUNS
from repuniv_jax._config.layers import Layer
from repuniv_jax._config.values import bare, label
from repuniv_jax._core.errors import InputError


@dataclass(frozen=True)
class Run:
    """One network. `swept` holds the settings in which the sweep's runs differ."""

    name: str
    arm: str
    init_seed: int
    split_seed: int
    settings: Mapping[str, Any]
    swept: Mapping[str, Any]


def make_runs(shared: Layer, arms: Mapping[str, Layer], names: Sequence[str]) -> list[Run]:
    """Every run, with the seed varying fastest. `names` are the settings that a run has."""
    layers = {arm: shared | own for arm, own in (arms or {"": {}}).items()}
    count = sum(math.prod(map(len, x.values())) * _seed_count(x) for x in layers.values())
    if count > MAX_RUNS:
        raise InputError(f"This makes {count:,} runs; the limit is {MAX_RUNS:,}. Split it up.")
    points = [point for arm, layer in layers.items() for point in _grid(arm, layer)]
    varying = [x for x in names if len({str(label(values[x])) for _, values in points}) > 1]
    runs = []
    for arm, values in points:
        settings = {name: bare(values[name]) for name in names}
        for tag, init_seed, split_seed in _seed_pairs(values):
            swept = {name: label(values[name]) for name in varying}
            if values["init_seeds"] or values["split_seeds"]:
                swept |= {"init_seed": init_seed, "split_seed": split_seed}
            name = f"{arm}_{tag}" if arm else tag
            runs.append(Run(name, arm or "all", init_seed, split_seed, settings, swept))
    return runs


def _grid(arm: str, layer: Layer) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each combination of values, named by its arm and its place in the grid."""
    for combination in itertools.product(*layer.values()):
        values = dict(zip(layer, combination, strict=True))
        parts = [f"{name}={label(values[name])}" for name in layer if len(layer[name]) > 1]
        yield "_".join(filter(None, [arm, *parts])), values


def _seed_count(layer: Layer) -> int:
    inits, splits = layer["init_seeds"][0], layer["split_seeds"][0]
    return len(inits or [0]) * len(splits or [0]) if inits or splits else len(layer["seeds"][0])


def _seed_pairs(values: Mapping[str, Any]) -> list[tuple[str, int, int]]:
    inits, splits = values["init_seeds"], values["split_seeds"]
    if inits or splits:
        return [(f"init{i}_split{s}", i, s) for i in inits or [0] for s in splits or [0]]
    return [(f"seed{seed}", seed, seed) for seed in values["seeds"]]
