"""Networks whose answer is known by construction."""

from functools import partial

import jax
import numpy as np
import pytest
from support import assert_trees_close

import repuniv_jax
from repuniv_jax import InputError, groups
from repuniv_jax.groups import GroupTask


def mlp(group, from_a, from_b, W_U, activation):
    """The MLP whose neurons are `activation(from_a[a] + from_b[b])`."""
    n, width = from_a.shape
    task = GroupTask(group, d_embed=n, d_hidden=width, activation=activation)
    weights = {"W_a": np.eye(n), "W_b": np.eye(n), "W_in": np.vstack([from_a, from_b]), "W_U": W_U}
    return task, {name: x.astype(np.float32) for name, x in weights.items()}


def exact_gcr(group, weights):
    """Square neurons multiply exactly: xy = ((x + y)^2 - (x - y)^2) / 4."""
    columns = []
    for irrep, weight in weights.items():
        rho = groups.irrep_matrices(group, irrep)
        for i, j, k in np.ndindex(*[rho.shape[1]] * 3):
            columns += [
                (rho[:, i, j], s * rho[:, j, k], s * weight * rho[:, i, k] / 4) for s in (1, -1)
            ]
    from_a, from_b, to_logits = np.array(columns).transpose(1, 2, 0)
    return mlp(group, from_a, from_b, to_logits.T, "square")


def compiled(analysis, task, *arguments, **options):
    return jax.device_get(jax.jit(partial(analysis, task, **options))(*arguments))


@pytest.mark.parametrize(
    ("name", "weights"),
    [("S4", {"sign": 3.0, "standard": 8.0}), ("C7", {"freq_2": 30.0}), ("Q8", {"4d": 4.0})],
    ids=["real", "complex", "quaternionic"],
)
def test_exact_gcr_networks_give_the_planted_answer(name, weights):
    group = groups.make_group(name)
    task, params = exact_gcr(group, weights)
    a, b = np.indices(group.table.shape).reshape(2, -1)
    logits = groups.gcr_logits(group, weights, a, b)
    np.testing.assert_allclose(task.logits(params, a, b), logits, atol=1e-4)

    planted = np.isin(group.irrep_names, list(weights))
    norms = np.array([weights.get(x.name, 0) * np.linalg.norm(x.character) for x in group.irreps])
    similarity = compiled(groups.logit_similarity, task, params)
    np.testing.assert_allclose(similarity, norms / np.linalg.norm(norms), atol=1e-5)
    np.testing.assert_array_equal(compiled(groups.key_irreps, task, params), planted)
    shares = compiled(groups.irrep_shares, task, params)
    for part in ("embed_a", "embed_b", "unembed"):
        assert shares[part][planted].sum() == pytest.approx(1, abs=1e-5)

    losses = compiled(groups.ablations, task, params, planted)
    for kept in ("logits_only", "hidden_ab_only", "unembed_only", "hidden_a_removed"):
        assert losses[kept] == pytest.approx(losses["baseline"], rel=1e-2)
    for removed in ("logits_removed", "hidden_ab_removed", "unembed_residual"):
        assert losses[removed] == pytest.approx(np.log(group.order), abs=1e-3)


def test_planted_matrices_are_recovered_and_read_out_by_the_trace():
    task, params = exact_gcr(groups.make_group("S3"), {"standard": 5.0})
    rho = groups.irrep_matrices(task.group, "standard")
    readout = compiled(groups.readout_in_irrep_basis, task, params, irrep="standard")
    np.testing.assert_allclose(readout, 5 * np.eye(4), atol=1e-4)
    recovery = compiled(groups.recover_matrices, task, params, irrep="standard")
    np.testing.assert_allclose(recovery.matrices, rho, atol=1e-3)
    assert recovery.relative_error < 1e-4


def test_clusters_and_dead_neurons():
    group = groups.make_group("S4")
    sign, entry = group.irrep("sign").character, groups.irrep_matrices(group, "standard")[:, 0, 1]
    inputs = np.stack([sign, entry + 5, entry + 5, -np.ones(24)], axis=1)
    clusters = compiled(groups.neuron_clusters, *mlp(group, inputs, inputs, inputs.T, "relu"))
    sign, standard = map(group.irrep_names.index, ("sign", "standard"))
    assert clusters.irrep.tolist() == [sign, standard, standard, -1]
    np.testing.assert_allclose(clusters.variance_share[[sign, standard]], 1, atol=1e-4)


def test_planted_cosets_are_found():
    group = groups.make_group("S4")
    found = groups.subgroups(group)
    planted = [np.flatnonzero(found.members.sum(1) == order)[-1] for order in (12, 8, 6)]
    indicators = found.members[planted].T.astype(float)
    left, right = indicators[group.table[5]], indicators[group.table[:, 5]]
    cosets = compiled(groups.coset_fit, *mlp(group, left, right, left.T, "relu"))
    np.testing.assert_allclose(cosets.explained, 1, atol=1e-5)
    # A left coset is also a right coset of a conjugate subgroup.
    assert (found.conjugacy_class[cosets.subgroup] == found.conjugacy_class[planted]).all()


def test_a_group_without_subgroups_has_no_cosets_whatever_the_rounding():
    inputs = np.random.default_rng(0).normal(size=(23, 50))
    found = compiled(groups.coset_fit, *mlp("C23", inputs, inputs, inputs.T, "relu"))
    np.testing.assert_allclose(found.explained, 0, atol=1e-5)


def test_untrained_networks_have_no_key_irrep_under_vmap_or_map():
    params, _ = repuniv_jax.initialize(seeds=3)
    similarity = partial(groups.logit_similarity, GroupTask())
    mapped = repuniv_jax.map_runs(similarity)(params)
    np.testing.assert_allclose(jax.jit(jax.vmap(similarity))(params), mapped, atol=1e-6)
    assert 0 < np.abs(mapped).max() < 0.005


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"W_U": None}, "lacks W_U"),
        ({"W_U": np.zeros((6, 2))}, r"W_U is .* \(6, 2\)"),
        ({"train_mask": np.ones((6, 5), bool)}, "6 x 6 array of booleans"),
        ({"table": np.zeros((6, 6), int)}, "not a group"),
        ({"b_in": np.ones(3)}, r"b_in is .* \(3,\)"),
    ],
)
def test_bad_npz_files_are_refused(change, reason, tmp_path):
    task, params = exact_gcr(groups.make_group("S3"), {"sign": 1.0})
    arrays = params | {"table": task.group.table, "train_mask": np.eye(6, dtype=bool)}
    np.savez(path := tmp_path / "net.npz", **arrays)
    assert_trees_close(groups.read_network(path).params, params)
    np.savez(path, **{name: x for name, x in (arrays | change).items() if x is not None})
    with pytest.raises(InputError, match=reason):
        groups.read_network(path)
