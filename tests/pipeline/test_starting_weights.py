import shutil

import numpy as np
import pytest
from support import TINY_GROUP, TINY_SUBLEQ, Regression, assert_trees_close, take

from repuniv_jax import InputError, initialize, run_sweep, train
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._store.saved_weights import SavedWeights
from repuniv_jax.groups import make_group

TOY = {"task": Regression(), "steps": 6, "measure_every": 3, "verbose": False}


def weights(tree):
    return np.asarray(tree["layer"]["W"])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return run_sweep(**TOY, seeds=3, out=tmp_path_factory.mktemp("source") / "first")


def test_each_run_starts_from_its_own_seeds_snapshot(source):
    def start(init):
        return weights(initialize(task=Regression(), seeds=[2, 0], init=str(init))[0])

    assert np.array_equal(start(source.folder), weights(source.params([2, 0])))
    assert np.array_equal(start(f"{source.folder}@0"), weights(source.params([2, 0], 0)))
    one_file = source.folder / "networks/seed1/step6.npz"
    assert np.array_equal(start(one_file), weights(source.params([1, 1], 6)))


def test_starting_from_step_zero_repeats_the_sweep(source):
    again = train(task=Regression(), steps=6, seeds=3, init=f"{source.folder}@0")
    assert_trees_close(again, source.params(), 1e-6)


def test_the_folder_keeps_its_start_and_extends_without_the_source(source, tmp_path):
    shutil.copy(source.folder / "networks/seed1/step6.npz", file := tmp_path / "w.npz")
    settings = TOY | {"init": file, "init_noise": [0, 0.5], "out": tmp_path / "out"}
    first = run_sweep(**settings, seeds=1)
    assert first.runs.init_noise.tolist() == [0, 0.5]
    expected = train(task=Regression(), steps=9, seeds=2, init=file, init_noise=[0, 0.5])
    shutil.copy(source.folder / "networks/seed2/step6.npz", file)
    with pytest.raises(InputError, match="holds a sweep with init="):
        run_sweep(**settings, seeds=1)
    (first.folder / "networks/init_noise=0.5_seed0/step0.npz").unlink()
    kept = first.folder / first.settings()["init"]
    longer = run_sweep(**settings | {"init": kept, "steps": 9}, seeds=2)
    assert_trees_close(longer.params(), expected, 1e-6)
    noise = weights(longer.params(step=0)) - weights(source.params(1))[None]
    assert not noise[:2].any() and noise[2:].std() == pytest.approx(0.5, rel=0.3)
    assert not np.allclose(noise[2], noise[3])


def test_files_of_one_name_make_a_grid(source):
    files = [source.folder / f"networks/seed{seed}/data.npz" for seed in (0, 1)]
    runs = configure(None, {"seeds": 1, "init": files}).runs
    assert [run.arm for run in runs] == ["init=data#1", "init=data#2"]


def test_functions_of_one_name_are_told_apart(tmp_path):
    def scaling(factor):
        return lambda params: {"layer": {"W": factor * np.asarray(params["layer"]["W"])}}

    halved = run_sweep(**TOY, seeds=1, init=scaling(0.5), out=tmp_path / "out")
    fresh = initialize(task=Regression(), seeds=1)[0]
    assert_trees_close(weights(halved.params(step=0)), 0.5 * weights(fresh), 1e-6)
    assert run_sweep(**TOY, seeds=2, init=scaling(0.5), out=halved.folder).runs.seed.size == 2
    with pytest.raises(InputError, match="starts a run differently"):
        run_sweep(**TOY, seeds=2, init=scaling(2), out=halved.folder)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"init": "{}@5"}, r"no snapshot at step 5. Add @STEP, with one of \[0,"),
        ({"init": "{}", "seeds": 4}, r"none of its runs \(seed0, .* has the seeds of seed3"),
        ({"init": "{}", "task": Regression(5)}, r"layer/W is \(8, 4\), not \(5, 4\)"),
        ({"init": "{}x"}, "no such file or sweep folder"),
    ],
)
def test_a_start_that_does_not_fit_is_refused_before_anything_is_written(
    settings, advice, source, tmp_path
):
    given = TOY | {"seeds": 1} | settings | {"init": settings["init"].format(source.folder)}
    with pytest.raises(InputError, match=advice):
        run_sweep(**given, out=tmp_path / "out")
    assert not list(tmp_path.rglob("*.*"))


def test_a_boost_scales_one_irrep_of_fresh_or_given_embeddings(tmp_path):
    boost = TINY_GROUP | {"seeds": 1, "boost_irrep": "standard", "boost": "[1,4]"}
    stack, group = initialize(**boost)[0], make_group("S3")
    plain, part = take(stack, 0), group.projector("standard")
    expected = plain | {k: plain[k] + 3 * part @ plain[k] for k in ("W_a", "W_b")}
    assert_trees_close(take(stack, 1), expected, 1e-5)
    np.savez(file := tmp_path / "net.npz", **plain, table=group.table)
    assert_trees_close(initialize(**boost | {"seeds": [7]}, init=file)[0], stack, 1e-6)
    with pytest.raises(InputError, match="differs from that of group=C6"):
        initialize(**TINY_GROUP | {"group": "C6"}, init=file)


def test_subleq_starts_from_given_weights():
    first = take(initialize(task="subleq", seeds=[5], **TINY_SUBLEQ)[0], 0)
    second = initialize(task="subleq", seeds=1, init=first, **TINY_SUBLEQ)[0]
    assert_trees_close(take(second, 0), first)


def test_settings_added_since_a_release_leave_its_folder_names_alone():
    assert configure(None, {"seeds": 50}).folder.name == "fast-cd2d657d"
    assert configure("subleq", {}).folder.name == "subleq-432b6f75"
    assert configure(None, {"seeds": 50, "bias": True}).folder.name != "fast-cd2d657d"


def test_a_grid_as_the_source_is_not_told_to_give_seeds():
    arrays = {"sweep/runs": np.array(["lr=1_seed0", "lr=2_seed0"]), "sweep/seeds": np.zeros((2, 2))}
    with pytest.raises(InputError, match=r"\(lr=1_seed0, lr=2_seed0\). Repeat its grid"):
        SavedWeights("grid", arrays).for_run("seed0", (0, 0))
