"""Activations, hooks, and irreps by name."""

import jax
import numpy as np
import pytest
from support import TINY_GROUP, assert_trees_close, take

import repuniv_jax
from repuniv_jax import InputError, groups
from repuniv_jax.groups import GroupTask

TRANSFORMER = {
    "group": "S3",
    "train_frac": 0.7,
    "model": "transformer",
    "d_model": 8,
    "d_head": 2,
    "d_mlp": 6,
}


def start(**settings):
    task = GroupTask(**settings)
    return task, *jax.device_get(jax.jit(task.init)(*jax.random.split(jax.random.key(0))))


def test_hooks_vmap_over_seeds_and_equal_an_edit_of_the_weights():
    task, (stack, _) = GroupTask(**TRANSFORMER), repuniv_jax.initialize(seeds=3, **TRANSFORMER)
    hooks = [("blocks.0.attn.hook_z", lambda z: z.at[:, :, 1].set(0))]
    hooked = jax.jit(jax.vmap(lambda params: task.run_with_hooks(params, hooks=hooks)))(stack)
    third = take(stack, 2)
    edited = third | {"W_O": third["W_O"] * np.array([1, 0, 1, 1], "f")[:, None, None]}
    assert_trees_close(hooked[2], task.run_with_hooks(edited), 1e-5)
    assert not np.allclose(hooked[2], task.run_with_hooks(third), atol=1e-3)


@pytest.mark.parametrize("settings", [TINY_GROUP, TRANSFORMER | {"norm": "layer"}])
def test_every_hook_reaches_the_logits(settings):
    task, params, _ = start(**settings)
    cache = jax.eval_shape(task.run_with_cache, params)[1]

    def output(changes):
        hooks = {name: lambda x, change=change: x + change for name, change in changes.items()}
        return task.run_with_hooks(params, hooks=hooks)[:, 0].sum()

    slopes = jax.jit(jax.grad(output))({name: np.zeros(x.shape, "f") for name, x in cache.items()})
    assert "blocks.0.mlp.hook_post" in cache and all(np.any(x) for x in slopes.values())


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ({"hooks": {"blocks.0.mlp.hook_pots": 0}}, "blocks.0.mlp.hook_post"),
        ({"hooks": {"hook_embed": lambda x: None}}, "gave None"),
        ({"hooks": {"hook_embed": np.ones(5)}}, r"shape \(36, 2, 8\)"),
        ({"a": [6], "b": [0]}, "from 0 to 5"),
        ({"a": [1]}, "both a and b"),
    ],
)
def test_a_mistaken_call_is_named(call, advice):
    task, params, _ = start(**TINY_GROUP)
    with pytest.raises(InputError, match=advice):
        task.run_with_hooks(params, **call)


@pytest.mark.parametrize(
    ("settings", "name"), [(TINY_GROUP, "W_b"), (TRANSFORMER | {"embedding": "tied"}, "W_E")]
)
def test_editing_scales_one_irreps_part_once(settings, name):
    task, params, _ = start(**settings)
    edited = groups.edit_irreps(task, params, {"standard": 3, "sign": 0})
    old, projector = params[name][:6], task.group.projector
    expected = projector("trivial") @ old + 3 * projector("standard") @ old
    assert_trees_close(edited[name][:6], expected, 1e-5)
    assert np.array_equal(edited[name][6:], params[name][6:]) and edited["W_in"] is params["W_in"]


def test_irreps_may_be_named_in_any_of_these_ways():
    task, params, _ = start(**TINY_GROUP)
    expected = groups.edit_irreps(task, params, np.array([False, True, True]))
    for names in ("sign standard", ["standard", "sign"], np.array(["sign", "standard"])):
        assert_trees_close(groups.edit_irreps(task, params, names), expected)
    losses = [
        jax.jit(lambda params, which=which: groups.ablations(task, params, which))(params)
        for which in ("sign", [False, True, False])
    ]
    assert_trees_close(*losses)
    with pytest.raises(InputError, match="no irrep 'standrad'"):
        groups.ablations(task, params, ["standrad"])
