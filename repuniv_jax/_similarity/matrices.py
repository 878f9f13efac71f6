"""Some networks on one problem, each compared with every other."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity import measures, probing
from repuniv_jax._similarity.measures import Units
from repuniv_jax._similarity.probing import Network, Probe

Pair = tuple[str, str]
Layers = dict[str, Units]

_PAIR = ("run", "other_run")


@dataclasses.dataclass(frozen=True)
class Comparer:
    probe: Probe
    each_run: RunMapper
    chosen: frozenset[Pair] = frozenset()  # these get a random rotation, and keep their symmetry
    symmetries: dict[Pair, np.ndarray] = dataclasses.field(default_factory=dict)

    def __call__(self, networks: dict[str, Network], *, with_reliance: bool = True) -> xr.Dataset:
        probe, shuffled_inputs = self.probe, self.probe.shuffled()
        shape = len(networks), len(probe.scored), probe.classes
        outputs, shuffled = np.empty(shape, np.float32), np.empty(shape, np.float32)
        layers, reliance = [], []
        for row, network in enumerate(networks.values()):
            self.each_run.show(f"held-out inputs, run {row + 1} of {len(networks)}")
            outputs[row], own = probe.respond(network)
            shuffled[row] = probe.outputs(network, shuffled_inputs)
            layers.append({name: Units.of(layer) for name, layer in own.items()})
            reliance += [probe.reliance(network, outputs[row])] if with_reliance else []

        found: dict[str, Any] = {}
        if probe.mistakes(outputs[0]) is not None:
            wrong = np.array([probe.mistakes(own) for own in outputs])
            found["same_mistakes"] = _PAIR, measures.kappa(wrong)
        found["same_function"] = _PAIR, measures.concordance(outputs)
        found["same_inputs"] = _PAIR, measures.concordance(shuffled)
        axes: dict[str, Any] = {axis: list(networks) for axis in _PAIR}
        if with_reliance:
            axes["column"] = [places[0] for places in probe.columns]
            found["reliance"] = ("run", "column"), np.array(reliance)
            found["same_reliance"] = _PAIR, measures.overlap(np.array(reliance))
        if hooks := list(dict.fromkeys(name for own in layers for name in own)):
            axes["hook"], by_layer = hooks, self._of_layers(networks, layers, hooks)
            names = ["same_parts", "cka", "rotated_same_parts"][: 3 if self.chosen else 2]
            found |= {name: ((*_PAIR, "hook"), x) for name, x in zip(names, by_layer, strict=False)}
        return xr.Dataset(found, axes)

    def _of_layers(
        self, networks: dict[str, Network], layers: list[Layers], hooks: list[str]
    ) -> np.ndarray:
        """The match, the CKA and the match after a rotation, each by run, other run and hook."""
        names, random = list(networks), np.random.default_rng(0)
        found = np.full((3, len(names), len(names), len(hooks)), np.nan, np.float32)
        for i, ours in enumerate(layers):
            self.each_run.show(f"comparing neurons, run {i + 1} of {len(names)}")
            others: Iterable[Layers] = layers[i + 1 :]
            if probing.has_symmetries(networks[names[i]].task):
                others = self._under_symmetries(networks, names[i], names[i + 1 :])
            for j, theirs in enumerate(itertools.chain([ours], others), start=i):
                for k, hook in [x for x in enumerate(hooks) if x[1] in ours and x[1] in theirs]:
                    found[:2, i, j, k] = measures.match_and_cka(ours[hook], theirs[hook])
                    if i != j and (names[i], names[j]) in self.chosen:
                        turned = theirs[hook].rotated(random)
                        found[2, i, j, k] = measures.match_and_cka(ours[hook], turned)[0]
            found[:, :, i] = found[:, i]
        return found

    def _under_symmetries(
        self, networks: dict[str, Network], first: str, others: list[str]
    ) -> Iterable[Layers]:
        """The others' layers, each under the symmetry at which it is most like the first."""
        unknown = [networks[other] for other in others if (first, other) not in self.symmetries]
        quiet = dataclasses.replace(self.each_run, show=lambda _: None)
        searched = probing.corresponding_inputs(networks[first], unknown, self.probe.x, quiet)
        for other in others:
            pair = first, other
            x = self.symmetries[pair] if pair in self.symmetries else next(searched)
            if pair in self.chosen:
                self.symmetries[pair] = x
            layers = self.probe.respond(networks[other], x)[1]
            yield {name: Units.of(layer) for name, layer in layers.items()}
