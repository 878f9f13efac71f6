"""Rho-set circuits, in networks where they were planted and where there are none."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest

import repuniv_jax
from repuniv_jax import InputError, figures, groups
from repuniv_jax.groups import GroupTask, make_group
from repuniv_jax.groups._algebra.rho_sets import unit
from repuniv_jax.groups._analysis.circuits import circuit_table
from repuniv_jax.groups._analysis.definitions import is_circuit
from repuniv_jax.groups._analysis.irreps import head_starts, lottery
from repuniv_jax.groups._analysis.reading import read_circuits


def planted(group, irrep, subgroup, rng):
    """Each neuron's u, v and w, straight from the definition."""
    rho, found = groups.irrep_matrices(group, irrep), groups.subgroups(group)
    members = found.members[found.conjugacy_class == found.class_names.index(subgroup)][0]
    start, x = rho[members].mean(0) @ rng.normal(size=len(rho[0])), rng.normal(size=len(rho[0]))
    points = rho @ start / np.linalg.norm(start)
    orbit = points[np.unique(points.round(6) + 0.0, axis=0, return_index=True)[1]]
    x /= np.linalg.norm(x)
    neurons = [
        (rho @ x @ p, -rho @ q @ x, -rho @ q @ p) for p, q in itertools.product(orbit, orbit)
    ]
    return np.transpose(neurons, (1, 2, 0))


def disguised(weights, rng, noise=0.03):
    """Shuffled, rescaled, with a constant moved from v to u, and with noise."""
    scales = rng.uniform(0.5, 2, size=(2, 1, weights.shape[2]))[[0, 0, 1]]
    weights = rng.permutation(weights, axis=2) * scales
    weights += noise * weights.std() * rng.normal(size=weights.shape)
    return weights + np.array([1, -1, 0.5])[:, None, None] * rng.normal(size=weights.shape[2])


def fit_circuits(group, weights):
    u, v, w = weights
    neurons = np.maximum(u[:, None] + v[None], 0)
    mean_square = np.var(neurons @ w.T, axis=-1).mean()
    reading = read_circuits(group, "relu", weights)
    return circuit_table(GroupTask(group), reading, neurons.var(axis=(0, 1)), mean_square)


@pytest.mark.parametrize(
    ("name", "circuits"),
    [
        ("S5", {("sign", "A5"): 2, ("standard", "S4"): 5, ("[2,2,1]", "G20"): 6}),
        ("S5", {("standard_sign", "A4"): 10}),
        ("A5", {("standard", "A4"): 5, ("[3,2]", "D5"): 6, ("[3,1,1]+", "C5"): 12}),
        ("D7", {("freq_2", "C2"): 7}),
    ],
)
def test_planted_circuits_are_found_whole(name, circuits):
    group, rng = make_group(name), np.random.default_rng(0)
    weights = disguised(np.dstack([planted(group, *circuit, rng) for circuit in circuits]), rng)
    found = fit_circuits(group, weights).set_index(["irrep", "subgroup"])
    assert found.orbit_size.to_dict() == circuits
    assert (found.neurons == found.orbit_size**2).all() and (found.grid_fill == 1).all()
    assert (found.rank_one > 0.99).all() and (found.alignment > 0.99).all()
    assert is_circuit(found).all()


def test_missing_and_doubled_neurons_leave_cells_empty():
    group, rng = make_group("S5"), np.random.default_rng(1)
    weights = planted(group, "standard", "S4", rng)[..., [*range(20), 0, 1]]
    found = fit_circuits(group, disguised(weights, rng))
    assert found[["neurons", "grid_fill"]].values.tolist() == [[22, 20 / 25]]


def test_scrambled_outputs_are_not_aligned():
    group, rng = make_group("S5"), np.random.default_rng(1)
    weights = planted(group, "standard", "S4", rng)
    weights[2] = rng.permutation(weights[2], axis=1)
    assert abs(fit_circuits(group, weights).alignment.item()) < 0.3


@pytest.mark.parametrize("name", ["S3", "S4", "D5", "A5"])
def test_random_weights_give_no_circuit(name):
    group, rng = make_group(name), np.random.default_rng(2)
    for _ in range(20):
        found = fit_circuits(group, rng.normal(size=(3, group.order, 128)))
        assert not is_circuit(found).any()


@pytest.mark.parametrize(
    ("name", "irrep"), [("S4", "[2,2]"), ("D7", "freq_1"), ("D15", "freq_2"), ("A5", "[3,1,1]+")]
)
def test_neurons_in_random_directions_are_no_circuit(name, irrep):
    group, rng = make_group(name), np.random.default_rng(5)
    rho = groups.irrep_matrices(group, irrep)
    for _ in range(20):
        directions = rng.normal(size=(60, 3, rho.shape[1]))
        neurons = [(rho @ x @ p, -rho @ q @ x, -rho @ q @ p) for p, x, q in unit(directions)]
        found = fit_circuits(group, np.transpose(neurons, (1, 2, 0)))
        assert found.neurons.sum() == 60 and not is_circuit(found).any()


def test_a_circuit_that_is_hardly_read_out_is_none():
    group, rng = make_group("S4"), np.random.default_rng(6)
    faint = planted(group, "standard", "S3", rng) * np.array([1, 1, 1e-3])[:, None, None]
    found = fit_circuits(group, np.dstack([faint, planted(group, "sign", "A4", rng)]))
    assert dict(zip(found.irrep, is_circuit(found), strict=True)) == {"sign": 1, "standard": 0}


def test_half_of_a_symmetric_grid_is_all_of_it():
    group = make_group("S5")
    whole = planted(group, "standard_sign", "A4", np.random.default_rng(7))
    # The orbit's points are sorted, so its second half has the opposites of its first.
    assert fit_circuits(group, whole[..., :50]).grid_fill.item() == 1


def test_an_analysis_writes_the_circuits_and_draws_their_table(tmp_path):
    group, rng = make_group("S4"), np.random.default_rng(3)
    for name, with_sign in (("first", True), ("second", False)):
        sign = planted(group, "sign", "A4", rng) * with_sign
        u, v, w = np.dstack([planted(group, "standard", "S3", rng), sign])
        layout = {"W_in": np.vstack([u, v]), "W_U": 20 * w.T, "table": group.table, "group": "S4"}
        np.savez(tmp_path / f"{name}.npz", **layout)
    results = repuniv_jax.run_analysis(*sorted(tmp_path.glob("*.npz")), out=tmp_path / "out")
    table = pd.read_csv(results.folder / "circuits.csv").query("is_circuit")
    assert table[["run", "irrep", "subgroup", "grid_fill"]].values.tolist() == [
        ["first", "sign", "A4", 1],
        ["first", "standard", "S3", 1],
        ["second", "standard", "S3", 1],
    ]
    assert (table.untrained_neurons == 0).all() and (table.untrained_alignment.abs() < 0.5).all()
    assert results.runs.all_acc.tolist() == [1, 1] and (results.runs.fve_equivariant > 0.999).all()
    cells = [x.get_text() for x in figures.periodic_table(results).axes[0].texts if x.get_text()]
    assert cells == ["50%\n(9-91)", "100%\n(34-100)"]
    assert "periodic table" in (results.folder / "report.html").read_text()
    own = groups.rho_set_circuits(results.task("first"), results.params("first"))
    np.testing.assert_allclose(own.variance_share, table.variance_share[:2], rtol=1e-5)
    with pytest.raises(InputError, match="one-layer MLP"):
        groups.rho_set_circuits(GroupTask(model="transformer"), {})


def test_a_square_neuron_belongs_to_the_irrep_of_its_weights():
    task = GroupTask(group="D7", embedding="one_hot", activation="square", d_hidden=49)
    u, v, w = planted(task.group, "freq_1", "C2", np.random.default_rng(0)).astype("f")
    clusters = jax.jit(lambda x: groups.neuron_clusters(task, x))(
        {"W_in": np.vstack([u, v]), "W_U": w.T}
    )
    assert clusters.size[task.group.irrep_names.index("freq_1")] == 49


def test_a_neurons_drive_is_the_triple_sum_split_by_irrep():
    task = GroupTask(group="S3", embedding="one_hot", d_hidden=4)
    params = jax.device_get(task.init(*jax.random.split(jax.random.key(0)))[0])
    centred = [x - x.mean(0) for x in (*np.split(params["W_in"].astype(float), 2), params["W_U"].T)]
    u, v, w = (x / np.linalg.norm(x, axis=0) for x in centred)
    parts = [task.group.projector(name) for name in task.group.irrep_names]
    drive = [np.einsum("am,bm,abm->m", P @ u, P @ v, (P @ w)[task.group.table]) for P in parts]
    size = [np.prod([np.linalg.norm(P @ x, axis=0) for x in (u, v, w)], axis=0) for P in parts]
    np.testing.assert_allclose(head_starts(task, params), [size, drive], atol=1e-5)


def test_the_auc_counts_pairs_of_live_neurons():
    rng = np.random.default_rng(4)
    leaning, final = rng.normal(size=(1, 2, 3, 40)), rng.choice([-1, 1, 2], size=(1, 40))
    auc = lottery(make_group("S3"), leaning, final).neuron_auc.sel(predictor="drive")[0]
    scores = leaning[0, 1, 2]
    assert auc[2] == pytest.approx(np.mean(scores[final[0] == 2, None] > scores[final[0] == 1]))
    assert np.isnan(auc[0])
