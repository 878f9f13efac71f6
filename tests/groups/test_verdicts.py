"""Every claim about mechanism, on networks for which it is known to hold and known to fail."""

import itertools
from functools import partial

import jax
import numpy as np
import pytest
from support import text_of

import repuniv_jax
from repuniv_jax import InputError, figures, groups
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._analysis.runs import summarise

EXPECTED = {
    groups.rho_set_network: {"rebuilt"},
    groups.matrix_product_network: {"irreps", "rebuilt"},  # a random basis may lie near an orbit
    groups.coset_network: {"irreps"},
    groups.lookup_network: {"unexplained"},
    groups.random_neuron_network: {"unexplained"},
}


def centred_logits(task, params):
    """In float64, straight from the weights of a network with one-hot inputs."""
    from_a, from_b = np.split(np.float64(params["W_in"]), 2)
    summed = from_a[:, None] + from_b[None]
    logits = (summed**2 if task.activation == "square" else np.maximum(summed, 0)) @ params["W_U"]
    return logits - logits.mean(-1, keepdims=True)


WIDE_ON_S5 = [("S5", groups.lookup_network), ("S5", groups.random_neuron_network)]


@pytest.mark.parametrize(
    ("group", "control"),
    [
        pytest.param(*case, marks=[pytest.mark.slow] * (case in WIDE_ON_S5))
        for case in itertools.product(["S4", "A5", "S5"], EXPECTED)
    ],
)
def test_each_control_gets_its_verdict(group, control):
    assert groups.mechanism(*control(group)).mechanism in EXPECTED[control]


@pytest.mark.parametrize(
    ("group", "irrep"), [("S3", "standard"), ("S4", "standard"), ("C13", "freq_2")]
)
def test_logits_in_one_irrep_are_not_enough(group, irrep):
    verdict = groups.mechanism(*groups.random_neuron_network(group, [irrep]))
    assert verdict.in_irreps.logits_in_irreps > 0.99 and verdict.mechanism == "unexplained"


def test_a_network_that_is_wrong_gets_no_verdict():
    assert groups.mechanism(*groups.rho_set_network("S4", "sign")).mechanism == ""


def test_a_control_that_cannot_be_built_says_why():
    with pytest.raises(InputError, match="needs 28,224 neurons"):
        groups.lookup_network("PSL(2,7)")
    with pytest.raises(InputError, match="Did you mean S3"):
        groups.coset_network("S4", ["s3"])
    with pytest.raises(InputError, match="trivial irrep"):
        groups.rho_set_network("S4", "sign trivial")
    with pytest.raises(InputError, match="one-layer MLP"):
        groups.rebuild(GroupTask(model="transformer"), {})


@pytest.mark.parametrize(
    ("group", "irreps", "numbers"),
    [("S4", ["sign", "standard"], 4), ("D9", ["freq_2"], 2), ("C11", ["freq_1", "freq_4"], 2)],
)
def test_r2_is_that_of_the_rebuilt_weights(group, irreps, numbers):
    task, whole = groups.rho_set_network(group, irreps)
    is_kept = np.random.default_rng(0).random((task.d_hidden, 1)) < 0.8
    gappy = whole | {"W_U": np.float32(is_kept * whole["W_U"])}
    rebuilt = groups.rebuild(task, gappy)
    real, ours = centred_logits(task, gappy), centred_logits(rebuilt.task, rebuilt.params)
    assert rebuilt.r2 == pytest.approx(1 - np.sum((real - ours) ** 2) / np.sum(real**2), abs=3e-3)
    assert 0.5 < rebuilt.r2 < 0.99 and rebuilt.numbers == numbers


def test_cyclic_neurons_may_take_any_phase():
    angles = 2 * np.pi * 3 * np.arange(17)[:, None] / 17
    left, right = np.random.default_rng(0).uniform(0, 2 * np.pi, size=(2, 1, 600))
    u, v, w = (np.float32(np.cos(angles + x)) for x in (left, right, left + right))
    task = GroupTask("C17", embedding="one_hot", d_hidden=600)
    rebuilt = groups.rebuild(task, {"W_in": np.vstack([u, v]), "W_U": w.T})
    assert rebuilt.r2 > 0.9 and rebuilt.numbers == 1
    assert groups.rebuild(task, {"W_in": np.vstack([u, v]), "W_U": w.T[::-1]}).r2 < 0.1


def test_a_network_for_quotients_is_rebuilt_as_one():
    task, params = groups.rho_set_network("S4")
    from_a, from_b = np.split(params["W_in"], 2)
    params["W_in"] = np.vstack([from_a, from_b[task.group.inverse]])
    quotient = GroupTask("S4", embedding="one_hot", d_hidden=task.d_hidden, operation="quotient")
    rebuilt = groups.rebuild(quotient, params)
    np.testing.assert_array_equal(centred_logits(*rebuilt[:2]).argmax(-1), quotient.answers)


def analysed(networks, folder):
    """The results of `analyze`, and the text of its report."""
    for name, (task, params) in networks.items():
        np.savez(folder / name, **params, table=task.group.table)
    files = [folder / f"{name}.npz" for name in networks]
    results = repuniv_jax.run_analysis(*files, out=folder / "out")
    return results, text_of(results.folder / "report.html")


def padded(task, params, width):
    spare = width - task.d_hidden
    return task, {
        "W_in": np.pad(params["W_in"], ((0, 0), (0, spare))),
        "W_U": np.pad(params["W_U"], ((0, spare), (0, 0))),
    }


@pytest.fixture(scope="module")
def side_by_side(tmp_path_factory):
    networks = {
        "planted": padded(*groups.rho_set_network("S4"), 960),
        "gates": padded(*groups.coset_network("S4", ["S3"]), 960),
        "lookup": padded(*groups.lookup_network("S4"), 960),
        "random": groups.random_neuron_network("S4"),
    }
    results, page = analysed(networks, tmp_path_factory.mktemp("controls"))
    return results, results.runs.set_index("run"), page


def test_an_analysis_tells_the_controls_apart(side_by_side):
    results, runs, page = side_by_side
    assert runs.mechanism.tolist() == ["rebuilt", "irreps", "unexplained", "unexplained"]
    assert runs.rebuilt_numbers["planted"] == 3 and (runs.untrained_rebuilt_r2 < 0.05).all()
    assert "2 of the 4 do it" in page and "cannot explain the other 2" in page
    assert "unexplained: lookup and random" in page
    assert figures.rebuilt_network(results, run="planted").axes[2].get_title().endswith("1.00")


def test_every_irrep_is_key_in_a_lookup_table_and_none_is_used(side_by_side):
    _, runs, _ = side_by_side
    assert runs.n_key_irreps.tolist() == [1, 1, 4, 4]
    assert runs.used_irreps.tolist() == ["standard", "standard", "", ""]


def test_only_a_circuit_is_equivariant_beyond_its_characters(side_by_side):
    _, runs, _ = side_by_side
    excess = (runs.fve_equivariant - runs.fve_logits) / (1 - runs.fve_logits)
    assert excess["planted"] > 0.99 and excess["random"] < 0.01


def test_only_cosets_beat_the_null_for_cosets(side_by_side):
    _, runs, _ = side_by_side
    null = runs.null_coset_explained
    excess = (runs.coset_explained - null) / (1 - null)
    assert null["gates"] > 0.85 and excess["gates"] > 0.99 and abs(excess["random"]) < 0.2


def test_a_network_without_weights_is_judged_by_its_neurons_or_not_at_all(tmp_path):
    task, params = groups.matrix_product_network("S4")
    logits, cache = task.run_with_cache(params)
    outputs = {"logits": logits.reshape(24, 24, 24)}
    neurons = {"neurons": cache["blocks.0.mlp.hook_post"].reshape(24, 24, -1)}
    results, _ = analysed({"bare": (task, outputs), "whole": (task, outputs | neurons)}, tmp_path)
    assert (
        results.runs.mechanism.tolist() == ["", "irreps"] and results.runs.rebuilt_r2.isna().all()
    )


def test_memorising_learns_no_irrep():
    task = GroupTask("S4", model="logits", train_frac=0.8)
    is_known = np.random.default_rng(0).random((24, 24)) < 0.8
    a, b = np.indices((24, 24))
    memorised = 10 * np.eye(24)[task.group.table] * is_known[..., None]
    circuit = groups.gcr_logits(task.group, {"standard": 5}, a, b)
    stages = [
        [0 * circuit, memorised, memorised, last] for last in (memorised + circuit, memorised)
    ]
    measure = jax.vmap(jax.vmap(partial(task.measure, data={"train_mask": is_known})))
    measures = jax.jit(measure)({"logits": np.float32(stages)})
    axes = {"run": ["grokked", "rote"], "step": [0, 10, 20, 30], **task.axes}
    found = summarise(task, repuniv_jax.study.labelled(measures, ["run", "step"], axes))
    assert (measures["similarity[irrep]"][:, 1, 1:] > 0.1).all()
    assert found.learned_at.sel(run="grokked", irrep="standard") == 30
    assert found.learned_at.sel(run="rote").isnull().all()


def moved(task, params, h, renaming=None):
    """The same network, for a task whose elements have other names."""
    group = task.group
    renaming = np.arange(group.order) if renaming is None else renaming
    from_a, from_b = np.split(params["W_in"], 2)
    from_a, from_b = (
        from_a[renaming[group.table[:, h]]],
        from_b[renaming[group.table[group.inverse[h]]]],
    )
    return {"W_in": np.vstack([from_a, from_b]), "W_U": params["W_U"][:, renaming]}


def with_gaps(group):
    """Full grids have more symmetry than trained networks do."""
    task, params = groups.rho_set_network(group)
    is_kept = np.random.default_rng(0).random(task.d_hidden) < 0.5
    return task, params | {"W_in": np.float32(params["W_in"] * is_kept)}


def neurons_of(params):
    from_a, from_b = np.split(np.float64(params["W_in"]), 2)
    return np.maximum(from_a[:, None] + from_b[None], 0).reshape(-1, from_a.shape[1])


def plain_cka(*networks):
    return repuniv_jax.stats.pairwise_cka(list(map(neurons_of, networks)))[0, 1]


def conjugation(group, g):
    return group.table[group.table[g], group.inverse[g]]


@pytest.mark.parametrize(
    ("name", "renaming"),
    [
        ("S5", lambda _: None),
        ("S5", lambda group: conjugation(group, 33)),
        ("C23", lambda _: np.arange(23) * 5 % 23),
    ],
    ids=["moved", "conjugated", "frequencies relabelled"],
)
def test_a_relabelled_copy_is_the_same_network(name, renaming):
    task, params = with_gaps(name)
    copy = moved(task, params, 17, renaming(task.group))
    assert plain_cka(params, copy) < 0.6
    assert jax.jit(partial(groups.aligned_cka, task))(params, copy) > 0.999


def test_aligned_cka_finds_the_best_of_all_symmetries():
    (task, first), (_, second) = (groups.rho_set_network("S4", seed=seed) for seed in (1, 2))
    best = max(plain_cka(first, moved(task, second, h)) for h in range(24))
    assert best < 0.98
    assert jax.jit(partial(groups.aligned_cka, task))(first, second) == pytest.approx(
        best, abs=0.01
    )


def test_untrained_networks_stay_apart():
    params, _ = repuniv_jax.initialize(seeds=4)
    halves = (jax.tree.map(lambda x, first=first: x[first::2], params) for first in (0, 1))
    assert (jax.jit(jax.vmap(partial(groups.aligned_cka, GroupTask())))(*halves) < 0.4).all()


def test_a_relabelled_copy_has_no_barrier_once_it_is_aligned():
    task, params = groups.rho_set_network("S4", ["sign", "standard"])
    copy, order = moved(task, params, 7), np.random.default_rng(0).permutation(task.d_hidden)
    copy = {"W_in": copy["W_in"][:, order], "W_U": copy["W_U"][order]}
    barriers = groups.interpolation_barriers(task, params, copy)
    assert barriers.direct > 0.5 and barriers.matched < 1e-4


@pytest.mark.parametrize(
    ("have_one_x", "verdict"),
    [(True, "the same"), (False, "not shown to be more alike than by chance")],
)
def test_circuits_are_the_same_only_if_their_x_is(have_one_x, verdict, tmp_path, monkeypatch):
    monkeypatch.setattr("repuniv_jax._pipeline.across_runs._MOST_RUNS_SEARCHED", 2)
    planted = [groups.rho_set_network("A5", seed=0 if have_one_x else k) for k in range(12)]
    networks = {f"n{k}": (task, moved(task, x, 3 * k)) for k, (task, x) in enumerate(planted)}
    _, page = analysed(networks, tmp_path)
    assert f"standard circuit on the subgroup A4. Their two circuits are {verdict}:" in page


def test_an_exact_clock_on_every_frequency_is_a_clock_and_is_explained():
    phases = np.arange(5) * 2 * np.pi / 5
    k, u, v = np.array([*itertools.product(np.arange(1, 7) * 2 * np.pi / 13, phases, phases)]).T

    def clock(a, b):
        neurons = (np.cos(np.outer(a, k) + u) + np.cos(np.outer(b, k) + v)) ** 2
        return neurons @ np.cos(np.outer(np.arange(13), k) + u + v).T, neurons

    def table_beside_a_few_such_neurons(a, b):
        return np.eye(13)[(a + b) % 13], clock(a, b)[1][:, :50]

    task, params, _ = groups.record(clock, group="C13")
    assert groups.mechanism(task, params).mechanism == "irreps"
    assert groups.distance_irrelevance(task, params) == 1
    task, params, _ = groups.record(table_beside_a_few_such_neurons, group="C13")
    assert groups.mechanism(task, params).mechanism == "unexplained"
