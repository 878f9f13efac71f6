"""`compare`: from networks that were trained anywhere to their report."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from repuniv_jax._core import batches
from repuniv_jax._core.errors import InputError, explaining_memory_errors, suggest
from repuniv_jax._core.files import write_atomically
from repuniv_jax._core.numerics import take
from repuniv_jax._device.compiling import caching_compilations
from repuniv_jax._device.mapping import RunMapper, forget_programs
from repuniv_jax._engine.hosts import claim_cores
from repuniv_jax._pipeline.analysis import library_versions
from repuniv_jax._pipeline.display import Display
from repuniv_jax._report.compared import Compared
from repuniv_jax._similarity.brought import LayerNames, as_networks, by_their_names, layers_by_name
from repuniv_jax._similarity.comparing import Comparison, compare, untrained_null
from repuniv_jax._similarity.networks import Networks, traced_shapes
from repuniv_jax._similarity.probing import MOST_INPUTS, Probe
from repuniv_jax._store.folder import Folder

_FOLDS = 8
_FEW = 10  # of the networks get the null of a random rotation


@explaining_memory_errors()
@caching_compilations(True)
def compare_networks(
    networks: Any, x: Any, answers: Any, layers: LayerNames, untrained: Any, out: Path | None
) -> Compared:
    claim_cores("auto")  # for any sweep that follows in this process
    named = by_their_names(networks, "networks")
    layers_of = layers_by_name(layers, list(named))
    x, answers = _in_random_order(x, answers)
    if out:
        _check_nothing_is_lost(Folder(out), list(named))
    display = Display(verbose=True)
    try:
        stacks, nulls = (
            [as_networks(name, network, layers_of[name], x) for name, network in each.items()]
            for each in (named, _untrained_by_name(untrained, list(named)))
        )
        probe = _probe([*stacks, *nulls], x, answers)
        display.say(_introduction(stacks, probe))
        with display.activity() as show:
            found = _similarities(stacks, nulls, probe, RunMapper(show=show))
    finally:  # these hold the networks, and a notebook may change them before the next call
        traced_shapes.cache_clear()
        forget_programs()
    compared = Compared(found, out, library_versions())
    display.say(f"\n{compared}")
    if out:
        compared.write_page(Folder(out).report)
        write_atomically(Folder(out).summary, json.dumps(compared.summary, indent=1) + "\n")
        display.say(f"\nReport: {Folder(out).report}")
    return compared


def _in_random_order(x: Any, answers: Any) -> tuple[batches.Batch, Any]:
    """Data sets are often sorted by class, and only the first inputs may be affordable."""
    x = batches.as_batch(x, "x")
    count = batches.count(x)
    if count < _FOLDS:
        raise InputError(
            f"x has {count} inputs, and it takes {_FOLDS}. Give 64 or more if you can."
        )
    order = np.random.default_rng(0).permutation(count)[:MOST_INPUTS]
    if answers is None or answers is float:
        return take(x, order), answers
    answers = batches.as_array(answers)
    if answers.shape[:1] != (count,):
        raise InputError(
            f"x has {count} inputs, but the answers have the shape {answers.shape}. Give a row for "
            "each input."
        )
    return take(x, order), answers[order]


def _untrained_by_name(untrained: Any, names: Sequence[str]) -> dict[str, Any]:
    """Each stands in for the network of its name, or for the one at its place in the list."""
    if untrained is None:
        return {}
    named = by_their_names(untrained, "untrained")
    if not isinstance(untrained, Mapping):
        return dict(zip(names, untrained, strict=False))
    for name in named:
        if name not in names:
            raise InputError(f"untrained names no network '{name}'. {suggest(name, names)}")
    return named


def _probe(stacks: Sequence[Networks], x: batches.Batch, answers: Any) -> Probe:
    first = stacks[0]
    shapes = [networks.traced(x).outputs.shape[1:] for networks in stacks]
    for networks, shape in zip(stacks, shapes, strict=True):
        if np.empty(shape).squeeze().shape != np.empty(shapes[0]).squeeze().shape:
            raise InputError(
                f"For one input, {first.names[0]} gives outputs of shape {shapes[0]}, and "
                f"{networks.names[0]} of shape {shape}. Only networks that answer the same "
                "question can be compared."
            )
    if answers is None and getattr(first.model.forward, "gives_hidden_states", False):
        answers = float
    probe = Probe.of(first.model, take(first.params, 0), x, answers)
    for networks in stacks:
        probe = probe.affordable(networks.model, take(networks.params, 0))
    return dataclasses.replace(probe, folds=_FOLDS)


def _introduction(stacks: Sequence[Networks], probe: Probe) -> str:
    opening = f"Comparing {len(stacks)} networks on {len(probe):,} inputs."
    outputs = "logits" if probe.has_logits else "plain numbers"
    lines = [f"{opening} Their outputs count as {outputs}."]
    by_layers: dict[tuple[str, ...], list[str]] = {}
    for networks in stacks:
        by_layers.setdefault(tuple(networks.traced(probe.x).compared), []).extend(networks.names)
    for layers, names in by_layers.items():
        lines.append(f"Layers of {_abridged(names)}: {_abridged(layers) or 'none is hooked'}.")
    return "\n".join(lines)


def _abridged(names: Sequence[str]) -> str:
    if len(names) > 4:
        return f"{names[0]} to {names[-1]} ({len(names)} in all)"
    return ", ".join(names)


def _similarities(
    stacks: Sequence[Networks], untrained: Sequence[Networks], probe: Probe, each_run: RunMapper
) -> xr.Dataset:
    few = [networks.names[0] for networks in stacks[:_FEW]]
    rotated = {(one, other) for one in few for other in few if one != other}
    found = compare(stacks, Comparison(probe, each_run, rotated=rotated))
    if not untrained:
        return found
    null = untrained_null(untrained, Comparison(dataclasses.replace(probe, folds=1), each_run))
    return found.merge(null, join="left", compat="no_conflicts")


def _check_nothing_is_lost(folder: Folder, names: Sequence[str]) -> None:
    """Only a comparison of networks with these same names is replaced."""
    try:
        is_ours = json.loads(folder.summary.read_bytes())["networks"] == names
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = False
    if not is_ours and (folder.summary.exists() or folder.report.exists()):
        raise InputError(f"{folder.path} holds other results, which stay. Choose another out.")
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"out={folder.path}: {error.strerror}. Choose another out.") from None
