"""Some networks on one probe, each compared with every other. It knows no folder, arm or seed."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import Float

from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity import measures, probing
from repuniv_jax._similarity.interventions import columns_of
from repuniv_jax._similarity.networks import Networks
from repuniv_jax._similarity.probing import Layers, Observed, Probe
from repuniv_jax._similarity.symmetry import Pair, Symmetry

_PAIR = "run", "other_run"


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How networks are compared.

    Attributes:
        symmetry: With one, each pair's layers are compared under the symmetry that fits it best.
        rotated: The pairs that also get the null of a random rotation.
        redraws: How often each column is redrawn to measure reliance. With 0 it is left out.
    """

    probe: Probe
    each_run: RunMapper = dataclasses.field(default_factory=RunMapper)
    symmetry: Symmetry | None = None
    rotated: Collection[Pair] = ()
    redraws: int = 128


def compare(stacks: Sequence[Networks], how: Comparison) -> xr.Dataset:
    """The similarities by `run` and `other_run`. A constant or diverged network gets NaN."""
    names = [name for networks in stacks for name in networks.names]
    with np.errstate(all="ignore"):
        observed = list(_observe(stacks, how, len(names)))
        found = _of_outputs(observed, how.probe)
        found.update(_of_layers(stacks, observed, how))
    return found.assign_coords(dict.fromkeys(_PAIR, names))


def _observe(stacks: Sequence[Networks], how: Comparison, count: int) -> Iterator[Observed]:
    by_stack = (probing.observe(x, how.probe, how.each_run.quiet, how.redraws) for x in stacks)
    for number, observed in enumerate(itertools.chain.from_iterable(by_stack), start=1):
        how.each_run.show(f"held-out inputs, run {number} of {count}")
        yield observed


def _of_outputs(observed: Sequence[Observed], probe: Probe) -> xr.Dataset:
    found = xr.Dataset()
    outputs = np.stack([own.outputs for own in observed])
    mistakes = probe.mistakes(outputs)
    if mistakes is not None:
        found["same_mistakes"] = _PAIR, measures.kappa(mistakes)
    found["same_function"] = _PAIR, measures.concordance(outputs)
    del outputs  # which may be large
    found["same_inputs"] = _PAIR, measures.concordance(np.stack([x.shuffled for x in observed]))
    if observed[0].reliance is not None:
        reliance = np.array([own.reliance for own in observed])
        found["reliance"] = ("run", "column"), reliance
        found["same_reliance"] = _PAIR, measures.overlap(reliance)
        found["column"] = [places[0] for places in columns_of(probe.x)]
    return found


def _of_layers(
    stacks: Sequence[Networks], observed: Sequence[Observed], how: Comparison
) -> xr.Dataset:
    names = [name for networks in stacks for name in networks.names]
    hooks = list(dict.fromkeys(hook for own in observed for hook in own.layers))
    if not hooks:
        return xr.Dataset()
    random = np.random.default_rng(0)
    shape = len(names), len(names), len(hooks)
    match, cka, rotated = np.full((3, *shape), np.nan, np.float32)
    for i, j, theirs in _pairs(stacks, observed, how):
        ours = observed[i].layers
        for k, hook in enumerate(hooks):
            if hook not in ours or hook not in theirs:
                continue
            match[i, j, k], cka[i, j, k] = measures.match_and_cka(ours[hook], theirs[hook])
            if i != j and (names[i], names[j]) in how.rotated:
                turned = theirs[hook].rotated(random)
                rotated[i, j, k], _ = measures.match_and_cka(ours[hook], turned)
    found: dict[str, Any] = {"same_parts": match, "cka": cka}
    if how.rotated:
        found["rotated_same_parts"] = rotated
    variables = {name: ((*_PAIR, "hook"), _mirrored(upper)) for name, upper in found.items()}
    return xr.Dataset(variables, {"hook": hooks})


def _pairs(
    stacks: Sequence[Networks], observed: Sequence[Observed], how: Comparison
) -> Iterator[tuple[int, int, Layers]]:
    """Each run with itself and with every later one, and the latter's layers for that pair."""
    for i, first in enumerate(one for networks in stacks for one in networks.in_waves(1)):
        how.each_run.show(f"comparing neurons, run {i + 1} of {len(observed)}")
        yield i, i, observed[i].layers
        later = (own.layers for own in observed[i + 1 :])
        if how.symmetry:
            later = _under_symmetry(first, _from_row(stacks, i + 1), how.symmetry, how)
        for j, theirs in enumerate(later, start=i + 1):
            yield i, j, theirs


def _under_symmetry(
    first: Networks, others: Iterator[Networks], symmetry: Symmetry, how: Comparison
) -> Any:
    each_run = how.each_run.quiet
    for networks in others:
        for wave in networks.in_waves(each_run.max_width):
            inputs = symmetry.inputs_for(first, wave, how.probe.x, each_run)
            yield from probing.outputs_and_layers(wave, inputs, how.probe, each_run)[1]


def _from_row(stacks: Sequence[Networks], first: int) -> Iterator[Networks]:
    for networks in stacks:
        yield networks.rows(slice(max(first, 0), None))
        first -= len(networks.names)


def _mirrored(upper: Float[np.ndarray, "runs runs hooks"]) -> Float[np.ndarray, "runs runs hooks"]:
    return np.fmax(upper, upper.swapaxes(0, 1))
