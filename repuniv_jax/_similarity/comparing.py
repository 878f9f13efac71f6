"""Some networks on one probe, each compared with every other. It knows no folder, arm or seed."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import xarray as xr

from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.answers import compare_answers, compare_on_more
from repuniv_jax._similarity.features import compare_features
from repuniv_jax._similarity.networks import Eager, Networks
from repuniv_jax._similarity.parts import compare_parts
from repuniv_jax._similarity.probing import PAIR, Probe
from repuniv_jax._similarity.steps import compare_steps
from repuniv_jax._similarity.symmetry import Pair, Symmetry

_QUESTIONS = "function|mistakes|inputs|reliance|steps|features|parts|on_more"
NAMES_TAKEN = re.compile(
    rf"((untrained|rotated|relabelled|progress|without_fold)_)?(same_({_QUESTIONS})|cka|reliance)"
    rf"|(contested|room_for)_({_QUESTIONS})|example(_input|_place|_answer)?|(other_)?(run|column)"
    r"|meeting|inputs_compared|accuracy_on_more|inputs_in_more|input_set|compared_at|hook|entry"
    r"|question"
)
"""The variables and axes that a comparison adds to analysis.nc."""
ABOUT_THE_COMPARISON = ("room_for_", "inputs_compared")
"""Those that have a value for each run, but are no finding about it."""

_BYTES_OF_A_WAVE, _WIDEST_ON_A_CPU = 2**22, 10
_WITH_A_NULL = ("same_", "cka", "reliance")


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How networks are compared.

    Attributes:
        more: Further probes, by name, on which only the networks' answers are compared.
        symmetry: With one, each pair's parts are compared under the symmetry that fits it best.
        rotated: The pairs whose parts also get the null of a random rotation.
        in_depth: Without it, only the similarities of function, inputs and parts are found.
        left_out: Those of steps, features and parts that are not asked.
    """

    probe: Probe
    each_run: RunMapper = dataclasses.field(default_factory=RunMapper)
    more: Mapping[str, Probe] = dataclasses.field(default_factory=dict)
    symmetry: Symmetry | None = None
    rotated: Collection[Pair] = ()
    in_depth: bool = True
    left_out: Collection[str] = ()


def compare(stacks: Sequence[Networks], how: Comparison) -> xr.Dataset:
    """The similarities by `run` and `other_run`. A constant or diverged network gets NaN."""
    names = [name for networks in stacks for name in networks.names]
    probe, each_run = how.probe, _suited_to(how.probe, stacks, how.each_run)
    with np.errstate(all="ignore"):
        found = compare_answers(stacks, probe, each_run, in_depth=how.in_depth)
        if how.in_depth:
            found["inputs_compared"] = "run", np.full(len(names), len(probe))
        if how.in_depth and "steps" not in how.left_out:
            found.update(compare_steps(stacks, probe, found, each_run))
        if how.in_depth and "features" not in how.left_out:
            found.update(compare_features(stacks, probe, each_run))
        if how.in_depth and how.more:
            found.update(compare_on_more(stacks, how.more, each_run))
        if "parts" not in how.left_out:
            found.update(compare_parts(stacks, probe, each_run, how.symmetry, how.rotated))
    return found.assign_coords(dict.fromkeys(PAIR, names))


def _suited_to(probe: Probe, stacks: Sequence[Networks], each_run: RunMapper) -> RunMapper:
    """For a tiny network, calling a CPU costs more than the pass. So several go together."""
    is_eager = any(isinstance(networks.model.forward, Eager) for networks in stacks)
    if is_eager or each_run.max_width > 1 or all(len(x.names) == 1 for x in stacks):
        return each_run
    width = np.clip(_BYTES_OF_A_WAVE / (probe.work * len(probe)), 1, _WIDEST_ON_A_CPU)
    return dataclasses.replace(each_run, max_width=int(width))


def untrained_null(untrained: Sequence[Networks], how: Comparison) -> xr.Dataset:
    """The similarities of untrained networks, which go by the names of the trained ones."""
    found = compare(untrained, how)
    kept = [name for name in map(str, found) if name.startswith(_WITH_A_NULL)]
    return found[kept].rename({name: f"untrained_{name}" for name in kept})
