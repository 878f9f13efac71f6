"""The fourth question: do networks hold the same things in their layers, up to a linear recoding?

In one layer, each input's activation is overwritten by a blend of three inputs' activations, and
the network runs on. Blending commutes with every affine recoding of the layer, and units that
nothing reads cannot move the outputs. So networks that differ only in such ways answer every blend
alike. What their plain outputs foretell is taken out, and the rest is the layer's *response*.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from jaxtyping import Float

from repuniv_jax._core.batches import Sources, has_floats, unmoved
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.networks import Networks
from repuniv_jax._similarity.probing import (
    BLEND,
    NO_LAYER,
    PAIR,
    THE_INPUT,
    WORK_OF_A_PASS,
    Probe,
    by_fold,
    for_each_network,
    outputs_of,
    sample,
)

Responses = Float[np.ndarray, "layer classes rows"]
"""One network's, in units of the spread of its plain outputs."""

_NEGLIGIBLE = 0.01  # of the outputs' variance. Two responses that are smaller than this agree
_RIDGE = 0.01  # keeps the cubic from reading the input off tiny differences in the outputs
_FEWEST_ROWS, _NUMBERS_KEPT, _MOST_CLASSES = 512, 2**15, 256
_CLEAR_DIFFERENCE = 0.25
_WORK = 4 * WORK_OF_A_PASS
_FEWEST_INPUTS, _ROWS_FOR_A_FIT = 8, 128


def compare_features(stacks: Sequence[Networks], probe: Probe, each_run: RunMapper) -> xr.Dataset:
    passes = len(BLEND) + max(len(networks.traced(probe.x).intervened) for networks in stacks)
    fewest = max(_FEWEST_INPUTS, _ROWS_FOR_A_FIT * len(probe) / probe.is_scored.sum())
    probe = probe.first(max(fewest, _WORK / (passes * probe.work)))
    classes = sample(len(probe.watched), _MOST_CLASSES)
    rows = sample(len(probe.rows), max(_FEWEST_ROWS, _NUMBERS_KEPT // len(classes)))

    def of_wave(wave: Networks) -> list[Responses]:
        return _responses(wave, probe, rows, probe.watched[classes], each_run.quiet)

    responses = for_each_network(of_wave, stacks, "blending layers", each_run)
    flat = list(map(_flat, responses))
    responds = [np.square(own).mean(axis=1) > _NEGLIGIBLE for own in flat]
    # A blend of the inputs can show a difference, but it says nothing of what the layers hold.
    of_layers = [own[int(has_floats(probe.x)) :] for own in responds]
    is_silent = np.array([not own.any() for own in responds])
    has_layers = np.array([len(own) > 0 for own in of_layers])
    is_blank = np.outer(is_silent, is_silent) | np.not_equal.outer(has_layers, has_layers)
    group_of = probe.output_groups[np.ix_(probe.rows[rows] % probe.places, classes)].T.ravel()
    without = [
        _agreement([_flat(own[..., kept]) for own in responses])
        for kept in probe.without_folds(probe.rows[rows])
    ]
    found = {
        "same_features": (PAIR, np.where(is_blank, np.nan, _agreement(flat))),
        "contested_features": (PAIR, _distances_in_the_worst_group(flat, group_of)),
        "room_for_features": ("run", [float(own.any()) for own in of_layers]),
    }
    return xr.Dataset(found | by_fold("features", without))


def _flat(responses: Responses) -> Float[np.ndarray, "layer numbers"]:
    layers, classes, rows = responses.shape
    return responses.reshape(layers, classes * rows)


def _distances_in_the_worst_group(
    responses: Sequence[Float[np.ndarray, "layer numbers"]], group_of: np.ndarray
) -> Float[np.ndarray, "runs runs"]:
    """A mean over all outputs would hide a difference in a few. Here 1 is a clear one."""
    least = np.ones((len(responses), len(responses)))
    for group in np.unique(group_of):
        numbers = np.flatnonzero(group_of == group)
        least = np.minimum(least, _agreement([own.take(numbers, axis=1) for own in responses]))
    return (1 - least) / _CLEAR_DIFFERENCE


def _responses(
    networks: Networks, probe: Probe, rows: np.ndarray, classes: np.ndarray, each_run: RunMapper
) -> list[Responses]:
    def by_class(
        sources: Sources | None = None, blended: int = NO_LAYER
    ) -> Float[np.ndarray, "runs classes rows"]:
        outputs = outputs_of(networks, probe, each_run, sources, blended)[:, rows]
        if probe.has_logits and probe.classes > 1:
            outputs -= outputs.mean(axis=-1, keepdims=True)
        return outputs[:, :, classes].mT

    layers = list(range(len(networks.traced(probe.x).intervened)))
    if has_floats(probe.x):
        layers.insert(0, THE_INPUT)
    if not layers:
        return [np.zeros((0, len(classes), len(rows)), np.float32)] * len(networks.names)
    plain = [by_class(sources=_rolled(probe, k)) for k in range(len(BLEND))]
    blended = [by_class(blended=layer) for layer in layers]
    return list(map(_unforetold, np.stack(blended, axis=-1), np.stack(plain, axis=1)))


def _rolled(probe: Probe, shift: int) -> Sources:
    """The inputs that a blend takes, which are those of the same pass."""
    return unmoved(probe.x)[np.concatenate([np.roll(inputs, shift) for inputs in probe.passes])]


def _unforetold(
    blended: Float[np.ndarray, "classes rows layer"], plain: Float[np.ndarray, "3 classes rows"]
) -> Responses:
    """For each class, what a cubic in the three inputs' own outputs leaves unexplained."""
    plain = plain - plain[0].mean(axis=1, keepdims=True, dtype=float)
    spread = np.sqrt(np.mean(plain[0] ** 2))
    if not (0 < spread < np.inf and np.isfinite(blended).all()):
        return np.full(np.moveaxis(blended, -1, 0).shape, np.nan, np.float32)
    three = list(plain / spread)
    higher = [
        x for degree in (2, 3) for x in itertools.combinations_with_replacement(three, degree)
    ]
    terms = np.stack([np.ones_like(three[0]), *three, *map(math.prod, higher)], axis=1)
    gram = terms @ terms.mT
    ridge = np.r_[[1e-9] * (1 + len(three)), [_RIDGE] * len(higher)]
    gram += np.eye(len(ridge)) * (ridge * gram.diagonal(0, 1, 2) + 1e-12)[:, None]
    rest = blended - terms.mT @ np.linalg.solve(gram, terms @ blended)
    return np.moveaxis(rest / spread, -1, 0).astype(np.float32)


def _agreement(
    responses: Sequence[Float[np.ndarray, "layer numbers"]],
) -> Float[np.ndarray, "runs runs"]:
    """Each layer is set against the other network's closest, and the worst of them counts."""
    # A layer that does not respond needs no partner, so each network is given one such.
    layers = [np.vstack([own, np.zeros((1, own.shape[1]), own.dtype)]) for own in responses]
    starts = np.cumsum([0, *map(len, layers[:-1])])
    stacked = np.vstack(layers)
    products = stacked @ stacked.T / stacked.shape[1]
    sizes = np.add.outer(products.diagonal(), products.diagonal())
    alike = (2 * products + _NEGLIGIBLE) / (sizes + _NEGLIGIBLE)
    worst = np.minimum.reduceat(np.maximum.reduceat(alike, starts, axis=1), starts, axis=0)
    return np.minimum(worst, worst.T)
