"""The five questions on hand-built networks, with no training and no folder."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from bench.mechanisms import circuits
from bench.mechanisms.circuits import circuit, copy, mlp, xor
from bench.mechanisms.populations import population
from repuniv_jax import stats
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._device import compiling
from repuniv_jax._device.mapping import RunMapper, forget_programs
from repuniv_jax._similarity.comparing import Comparison, compare
from repuniv_jax._similarity.networks import Model, Networks, respond, respond_to_each
from repuniv_jax._similarity.probing import Probe

RUNGS = ("function", "inputs", "steps", "features", "parts")
MLP = Model(mlp)
RANDOM = np.random.default_rng(0)
TREE = circuit(4, [xor(0, 1), xor(2, 3)], [xor(0, 1)])
OTHER_TREE = circuit(4, [xor(0, 2), xor(1, 3)], [xor(0, 1)])
PARITY = population("parity_trees").inputs(jax.random.key(0), 512)


def stack(networks, model=MLP, name="run"):
    params = jax.tree.map(lambda *each: np.float32(each), *networks)
    return Networks(model, params, [f"{name}{k}" for k in range(len(networks))])


def compared(stacks, batch=PARITY, **options):
    probe = Probe.of(stacks[0].model, jax.tree.map(lambda x: x[0], stacks[0].params), *batch)
    return compare(stacks, Comparison(probe, **options))


def rung(found, name):
    values = found[f"same_{name}"]
    return (values.mean("hook") if "hook" in values.dims else values).values


def of_population(name, runs=slice(None)):
    built = population(name)
    batch = built.inputs(jax.random.key(0), 1024)
    return compared([stack(built.networks[runs], Model(built.forward))], batch)


@functools.cache
def beside_the_tree():
    """Each network has its own width, and the last its own depth and names too."""

    def renamed(params, x, hook):
        return mlp(params, x, lambda name, h: hook(f"own.{name}", h))

    kinds = {
        "tree": TREE,
        "clone": circuits.permuted(circuits.rescaled(TREE, RANDOM), RANDOM),
        "other tree": OTHER_TREE,
        "other gates": circuit(
            4, [circuits.xor_by_counting(0, 1), circuits.xor_by_counting(2, 3)], [xor(0, 1)]
        ),
    }
    later = circuit(4, [xor(0, 1), copy(2), copy(3)], [copy(0), xor(1, 2)], [xor(0, 1)])
    stacks = [
        stack(list(kinds.values()))._replace(names=list(kinds)),
        stack([circuits.with_loud_units(circuits.doubled(TREE), RANDOM)], name="disguised"),
        stack([later], Model(renamed), "later"),
    ]
    return compared(stacks)


@pytest.mark.parametrize(
    ("other", "first_to_differ"),
    [
        ("clone", None),
        ("disguised0", "parts"),
        ("other gates", "features"),
        ("later0", "features"),
        ("other tree", "steps"),
    ],
)
def test_networks_agree_down_to_the_rung_at_which_they_were_built_to_part(other, first_to_differ):
    found = beside_the_tree().sel(run=["tree"], other_run=[other])
    for name in RUNGS:
        value = rung(found, name).item()
        if name == first_to_differ:
            assert value < 0.9
            break
        assert value > 0.99, name


def test_the_meetings_are_those_of_the_tree_and_relabelling_undoes_the_agreement():
    found = beside_the_tree()
    for run, sibling in (("tree", "1"), ("other tree", "2")):
        depths = found.meeting.sel(run=run, column="0").drop_sel(other_column="0")
        assert depths.idxmin().item() == sibling
    assert abs(found.relabelled_same_steps.sel(run="tree", other_run="clone")) < 0.4


def test_columns_that_share_an_entry_have_not_met_for_that():
    def columns(x):
        masks = np.tile(np.eye(4, dtype=bool)[:, None], (1, len(x), 1))
        masks[3, ::2] = masks[0, ::2]
        return dict(zip("abcd", masks, strict=True))

    probe = Probe.of(MLP, TREE, *PARITY, columns=columns)
    depths = compare([stack([TREE, TREE])], Comparison(probe)).meeting[0].sel(column="a")
    assert abs(depths.sel(other_column="d") - depths.sel(other_column="c")) < 0.01


def test_a_neuron_that_nothing_reads_is_no_part():
    found = of_population("represented_but_unused", slice(5, 7))
    assert found.cka.sel(hook="layer0")[0, 1] > 0.99 and rung(found, "parts")[0, 1] < 0.5


@pytest.mark.parametrize(
    ("name", "question"), [("rare_back_door", "function"), ("one_output_of_thirty", "steps")]
)
def test_a_rare_difference_is_found_though_the_mean_hides_it(name, question):
    found = of_population(name)
    distances = found[f"contested_{question}"].values
    assert rung(found, question).min() > 0.9 and distances.max() >= 1
    assert stats.families(1 - distances / distances.max()).labels.tolist() == [0] * 6 + [1] * 6


def test_images_are_shuffled_by_patches():
    found = of_population("top_or_bottom_of_an_image", slice(5, 7))
    assert rung(found, "function")[0, 1] > 0.99 and abs(rung(found, "inputs")[0, 1]) < 0.15
    in_the_top_half = found.reliance.values.reshape(2, 2, 8).sum(axis=-1)[:, 0]
    np.testing.assert_allclose(in_the_top_half, [1, 0], atol=0.01)


def test_one_nonlinear_layer_leaves_steps_and_features_no_room():
    shallow = [(RANDOM.normal(size=(4, 8)), np.zeros(8)), (RANDOM.normal(size=(8, 2)), np.zeros(2))]
    found = compared([stack([shallow, circuits.permuted(shallow, RANDOM)])])
    assert not found.room_for_steps.any() and not found.room_for_features.any()
    assert found.same_steps.isnull().all() and rung(found, "parts")[0, 1] > 0.99
    assert beside_the_tree().room_for_steps.all() and beside_the_tree().room_for_features.all()


def test_wiring_alone_does_not_make_the_same_steps():
    """These untrained networks have the tree's connections, so they combine in its order."""
    wired = [jax.tree.map(lambda w: (w != 0) * RANDOM.normal(size=w.shape), TREE) for _ in range(8)]
    found = compared([stack(wired)])
    assert np.nanmean(rung(found, "steps")[np.triu_indices(8, 1)]) < 0.5


def test_layers_count_only_where_the_outputs_are_scored():
    def forward(params, x, hook):
        return hook("h", jnp.tanh(x[..., None] * params[None])).sum(axis=-1, keepdims=True)

    x = RANDOM.normal(size=(512, 2)).astype(np.float32)
    first, second = RANDOM.normal(size=(2, 2, 3))
    second[0] = first[0]
    networks, is_scored = stack([first, second], Model(forward)), np.array([True, False])
    for scored, is_same in ((lambda _: is_scored, True), (None, False)):
        probe = Probe.of(networks.model, first, x, x[..., None], scored=_on_last_axis(scored))
        found = compare([networks], Comparison(probe, in_depth=False))
        assert (found.cka[0, 1, 0] > 0.999) == (found.same_parts[0, 1, 0] > 0.999) == is_same


def _on_last_axis(scored):
    return scored and (lambda x: scored(x)[:, None])


def test_a_hundred_interventions_trace_the_network_once():
    traces = []

    def forward(params, x, hook):
        traces.append(x)
        return hook("h", x @ params).sum(axis=1)

    def without_unit(x, unit):
        return x, {"h": lambda h: jnp.where(np.arange(100) == unit, 0, h)}

    W, x = np.float32(RANDOM.normal(size=(3, 100))), np.ones((1, 3), np.float32)
    found = respond_to_each(forward, W, x, without_unit, jnp.arange(100), lambda y, _: y[0])
    assert len(traces) == 1
    np.testing.assert_allclose(found, respond(forward, W, x)[0] - W.sum(axis=0), atol=1e-4)


@pytest.mark.parametrize("device", ["cuda", "tpu"])
def test_vectorised_it_finds_the_same_and_lowers_with_no_call_to_the_host(device, monkeypatch):
    networks, lowered, build = [stack([TREE, OTHER_TREE, TREE])], [], compiling.build

    def noting(jitted, *shapes, effort):
        lowered.append(jitted.trace(*shapes).lower(lowering_platforms=(device,)).as_text())
        with tracing_for("cpu"):
            return build(jitted, *shapes, effort=effort)

    one_by_one = compared(networks)
    forget_programs()
    monkeypatch.setattr(compiling, "build", noting)
    with tracing_for("gpu" if device == "cuda" else device):
        together = compared(networks, each_run=RunMapper(max_width=3))
    assert len(lowered) == 3 and not any("callback" in text for text in lowered)
    for name in RUNGS:
        np.testing.assert_allclose(rung(together, name), rung(one_by_one, name), atol=1e-3)
