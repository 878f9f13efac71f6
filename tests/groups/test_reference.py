"""Our training and analyses against the weights and curves that the paper's authors released."""

import dataclasses
import itertools
import json
from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from support import assert_trees_close

import repuniv_jax
from repuniv_jax import groups
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._engine.program import step_range
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._engine.trainer import Trainer

pytestmark = [pytest.mark.optimised, pytest.mark.renders]

RENAMED = {"s5_5d_a": "[2,2,1]", "s5_5d_b": "[3,2]"}


SOME_RUNS = ["S5_MLP_seed1", "S5_MLP_seed2", "C113_MLP_seed1", "D59_MLP_seed1", "A5_T_seed1"]


@pytest.fixture(scope="module", params=["some", pytest.param("all", marks=pytest.mark.slow)])
def analysed(request, reference, tmp_path_factory):
    weights = sorted((reference / "groups/weights").glob("*.npz"))
    assert len(weights) == 21
    weights = [path for path in weights if request.param == "all" or path.stem in SOME_RUNS]
    return repuniv_jax.run_analysis(*weights, out=tmp_path_factory.mktemp("all"), verbose=False)


@pytest.mark.thorough
def test_every_column_of_every_run_matches(reference, analysed):
    expected = json.loads((reference / "groups/expected.json").read_text())
    runs = analysed.runs.set_index("run")
    assert set(SOME_RUNS) <= set(runs.index)
    for run in runs.index:
        figures = expected[run]
        keys = [RENAMED.get(name, name) for name in figures["published_key_irreps"]]
        wanted = {"n_key_irreps": len(keys)} | figures["published"] | figures.get("corrected", {})
        for column, value in wanted.items():
            if column.endswith("loss"):
                value /= 8 if run == "S6_T_seed1" else 1  # published as sums of eight means
                close = pytest.approx(value, rel=0.02, abs=1e-9)
            else:
                close = pytest.approx(value, abs=1e-3, rel=1e-5)
            assert runs.at[run, column] == close, (run, column)
        named = {key for key in keys if not key.startswith(("a5_", "s6_"))}
        assert named <= set(runs.key_irreps[run].split()), run
    assert runs.grok_step.isna().all()
    assert (analysed.folder / "report.html").stat().st_size < 10e6


@pytest.mark.thorough
def test_the_equivariant_share_matches_float64(reference, analysed):
    expected = json.loads((reference / "groups/fve_equivariant.json").read_text())
    ours = analysed.runs.set_index("run").fve_equivariant.filter(expected).to_dict()
    assert len(ours) >= 5 and ours == pytest.approx({x: expected[x] for x in ours}, abs=1e-3)


@pytest.mark.thorough
def test_the_authors_networks_are_explained_and_their_mlps_rebuilt_to_their_ceiling(analysed):
    runs = analysed.runs.set_index("run")
    assert runs.mechanism[SOME_RUNS].tolist() == ["irreps", *["rebuilt"] * 3, "irreps"]
    mlps = runs.filter(regex="(S5|C113|D59)_MLP", axis=0)
    np.testing.assert_allclose(mlps.rebuilt_r2, mlps.fve_equivariant, atol=0.02)


@pytest.mark.thorough
def test_the_mainline_table(analysed):
    found = analysed.analysis.sel(run="S5_MLP_seed2", irrep=["sign", "standard"])
    np.testing.assert_allclose(found.similarity, [0.509, 0.767], atol=1e-3)
    assert found.used_irreps == "sign standard"
    assert (*found.cluster_size.values, found.dead_neurons) == (7, 119, 2)
    np.testing.assert_allclose(found.cluster_variance_share, [1.000, 0.880], atol=1e-3)
    np.testing.assert_allclose(found.cluster_readout_share, [0.999, 0.934], atol=1e-3)
    losses = found.ablated_loss.to_series()
    wanted = {"baseline": 2.38e-6, "hidden_ab_only": 7.08e-7, "hidden_ab_removed": 7.87}
    wanted |= {"unembed_only": 2.08e-6, "unembed_residual": 4.80, "exact_matrices": 7.00e-7}
    assert losses[list(wanted)].to_dict() == pytest.approx(wanted, rel=0.02)
    assert losses[["hidden_a_removed", "hidden_b_removed"]].between(2.15e-6, 2.45e-6).all()


def test_the_mainline_irreps_one_at_a_time(reference):
    task, params, data = groups.read_network(reference / "groups/weights/S5_MLP_seed2.npz")
    published = json.loads((reference / "groups/expected.json").read_text())["S5_MLP_seed2"]
    ablations = jax.jit(partial(groups.ablations, task, params))
    progress = jax.jit(partial(groups.progress_measures, task))(params, data, np.zeros(7, bool))
    for irrep, without in {"sign": 9.1e-4, "standard": 7.55}.items():
        index = task.group.irrep_names.index(irrep)
        losses = ablations(np.arange(7) == index)
        assert losses["hidden_ab_removed"] == pytest.approx(without, rel=0.01)
        theirs = published["published_per_irrep"][f"logit_restricted_loss_{irrep}_rep"]
        assert losses["logits_only"] == pytest.approx(theirs, rel=0.02)
        for kind in ("restricted", "excluded"):
            theirs = published["published_per_irrep"][f"hidden_{kind}_loss_{irrep}_rep"]
            assert progress[f"irrep_{kind}_loss[irrep]"][index] == pytest.approx(theirs, rel=0.02)
        assert jax.jit(partial(groups.recover_matrices, task, irrep=irrep))(params).mse < 1e-8


@pytest.mark.parametrize("run", ["S5_MLP_seed2", "A5_T_seed1"])
def test_released_folders_are_the_same_networks(reference, run):
    pytest.importorskip("torch")
    ours = groups.read_network(reference / "groups/pytorch" / run)
    theirs = groups.read_network(reference / f"groups/weights/{run}.npz")
    assert ours.task == theirs.task
    assert_trees_close(ours[1:], theirs[1:])


def test_the_phase_rule_finds_the_papers_phases(reference):
    curve = np.genfromtxt(reference / "groups/mainline_curve.csv", delimiter=",", names=True)
    columns = ("step", "weight_norm_sq", "step", "restricted_loss", "excluded_loss")
    fitted, grokked = (
        curve["step"][x][0] for x in (curve["train_loss"] < 0.1, curve["test_acc"] >= 0.99)
    )
    for known in ((), (fitted, grokked)):
        found = groups.phases(*(curve[name] for name in columns), *known)
        assert found == pytest.approx((2_000, 87_000, 120_000), rel=0.25)


@pytest.mark.thorough
def test_the_paper_recipe_follows_the_authors_curve(reference):
    task, params, data = groups.read_network(reference / "groups/mainline_init.npz")
    curve = pd.read_csv(reference / "groups/mainline_curve.csv", index_col="step")

    class Mainline(groups.GroupTask):
        def init(self, init_key, data_key):
            return params, data

    config = configure("paper", {"seeds": 1})
    (stack,) = make_stacks(config)
    assert dataclasses.replace(stack.learner.task, group=task.group) == task
    stack.learner = dataclasses.replace(stack.learner, task=Mainline(task.group))
    trainer = Trainer([stack], config.invocation)
    trainer.start()
    steps = [0, *curve.index[curve.index <= 50], curve.index[curve.index >= 1000][0]]
    for first, stop in itertools.pairwise(steps):
        (measured,) = trainer.advance([step_range(first, stop, measure=True)])
        for name in ("train_loss", "test_loss"):
            tolerance = 1e-4 if stop <= 50 else 1e-2
            assert measured[name][0] == pytest.approx(curve[name][stop], rel=tolerance), stop
