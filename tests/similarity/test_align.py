"""Aligning our own models. A shuffled copy computes the same, and is put back as it was."""

import jax
import numpy as np
import pytest
from support import TINY_GROUP, TINY_SUBLEQ, Regression, assert_trees_close

from repuniv_jax import InputError, align
from repuniv_jax._core.trees import by_name
from repuniv_jax.groups import GroupTask
from repuniv_jax.subleq import SubleqTask

SMALL = {"group": "S3", "model": "transformer", "d_model": 8, "n_heads": 3, "d_head": 2, "d_mlp": 6}
TASKS = {
    "mlp": GroupTask(**TINY_GROUP, n_layers=3, bias=True, norm="layer"),
    "tied": GroupTask(**TINY_GROUP, embedding="tied"),
    "transformer": GroupTask(**SMALL, n_layers=2, bias=True, norm="layer"),
    "subleq": SubleqTask(**TINY_SUBLEQ, norm="layer", batch_size=4),
}


def shuffled(task, params, random):
    weights = {name: np.array(x) for name, x in by_name(params).items()}
    for entries in task.permutable.values():
        order = None
        for name, axis, *places in entries:
            view = np.moveaxis(weights[name], axis, 0)
            places = places[0] if places else np.arange(len(view))
            order = (
                np.roll(np.arange(len(places)), random.integers(1, 3) % len(places) or 1)
                if order is None
                else order
            )
            view[places] = view[places[order]]
    return jax.tree.unflatten(jax.tree.structure(params), list(weights.values()))


@pytest.mark.parametrize("name", TASKS)
def test_a_shuffled_copy_is_put_back(name):
    task, random = TASKS[name], np.random.default_rng(0)
    shapes, data = jax.eval_shape(task.init, *[jax.random.key(0)] * 2)
    params = jax.tree.map(lambda x: 0.5 * random.normal(size=x.shape).astype("f4"), shapes)
    data = jax.tree.map(lambda x: random.integers(6, size=x.shape).astype(x.dtype), data)
    aligned = align(task, params, shuffled(task, params, random), data)
    assert aligned.before[-1] == pytest.approx(aligned.before[0], rel=1e-4)
    assert np.ptp(aligned.before) > 0.01 and np.ptp(aligned.after) < 1e-4
    assert_trees_close(aligned.params, params)


@pytest.mark.parametrize(
    ("permutable", "message"),
    [
        (None, "which axes go together"),
        ({"units": [("layer/w", 0)]}, "Did you mean layer/W"),
        ({"units": [("layer/W", 2)]}, "has no axis 2"),
        ({"units": [("layer/W", 0), ("layer/W", 1)]}, "differ in length"),
    ],
)
def test_axes_that_cannot_go_together_are_refused(permutable, message):
    params = {"layer": {"W": np.ones((8, 4))}}
    with pytest.raises(InputError, match=message):
        align(type("Own", (Regression,), {"permutable": permutable})(), params, params)
