import logging
import re
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from support import TINY_GROUP, Regression, assert_trees_close, program_of, stacks_of, take, traced

from repuniv_jax import InputError, initialize, run_sweep, train
from repuniv_jax._engine.trainer import make_program

SHORT = TINY_GROUP | {"group": "S4", "steps": 10, "lr": 1e-3}


@pytest.fixture(scope="module")
def alone():
    return take(train(seeds=[5], **SHORT), 0)


@pytest.mark.parametrize("mapping", ["loop", "vmap"])
def test_a_seed_starts_the_same_alone_and_among_50(mapping):
    among = initialize(seeds=50, seed_mapping=mapping, **TINY_GROUP)
    assert_trees_close(take(among, 37), take(initialize(seeds=[37], **TINY_GROUP), 0))
    assert (
        len(np.unique(among[1]["train_mask"], axis=0))
        == len(np.unique(among[0]["W_U"], axis=0))
        == 50
    )


@pytest.mark.parametrize("mapping", ["loop", "vmap", 3])
def test_a_seed_trains_the_same_under_every_mapping(alone, mapping):
    assert_trees_close(take(train(seeds=50, seed_mapping=mapping, **SHORT), 5), alone, 1e-5)


@pytest.mark.usefixtures("cpu_backend")
def test_seven_seeds_agree_on_one_two_and_four_devices():
    one, *more = (train(seeds=7, devices=devices, **SHORT) for devices in (1, 2, 4))
    for other in more:
        assert_trees_close(other, one, 1e-6)


def test_the_accelerator_path_agrees_with_the_cpu_path(alone):
    accelerator = {"seed_mapping": "vmap", "embedding_grad": "matmul", "block_rows": 10**6}
    assert_trees_close(take(train(seeds=8, **accelerator, **SHORT), 5), alone, 1e-5)


def test_a_crossed_design_separates_initialisation_from_split():
    params, data = initialize(init_seeds=2, split_seeds=3, **TINY_GROUP)
    for values, expected in (
        (params["W_a"], [0, 0, 0, 3, 3, 3]),
        (data["train_mask"], [0, 1, 2] * 2),
    ):
        _, first, which = np.unique(
            np.array(values), axis=0, return_index=True, return_inverse=True
        )
        assert first[which].tolist() == expected


@pytest.mark.usefixtures("cpu_backend")
def test_small_stacks_share_the_devices():
    (stack,), placement = stacks_of(task=Regression(), devices=2)
    layouts = make_program([stack.learner] * 4, [3, 1, 1, 1], placement, most=1).layouts
    assert sum(x.is_live.sum(axis=1) for x in layouts).tolist() == [3, 3]


@dataclass(frozen=True)
class Quadratic:
    def init(self, init_key, data_key):
        return {"W": jnp.arange(1.0, 7.0).reshape(2, 3) ** 2 / 10}, {}

    def loss(self, params, data, key, step):
        return jnp.sum((params["W"] - 1) ** 2)

    def measure(self, params, data):
        return {}


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_optimisers_match_float64(optimizer, schedule):
    w, m, v = np.arange(1.0, 7.0).reshape(2, 3) ** 2 / 10, 0, 0
    for t in range(8):
        decay = {"linear": min(1, 2 - t / 4), "cosine": (1 + np.cos(np.pi * max(0, t - 2) / 6)) / 2}
        lr = 0.05 * min(1, (t + 1) / 2) * decay.get(schedule, 1)
        g = 2 * (w - 1)
        g = g * min(1, 3 / np.linalg.norm(g)) + 0.5 * w * (optimizer != "adamw")
        if optimizer == "sgd":
            m = direction = 0.9 * m + g
        else:
            m, v = 0.9 * m + 0.1 * g, 0.98 * v + 0.02 * g**2
            direction = m / (1 - 0.9 ** (t + 1)) / (np.sqrt(v / (1 - 0.98 ** (t + 1))) + 1e-8)
        w = w - lr * (direction + 0.5 * w * (optimizer == "adamw"))
    settings = {
        "lr": 0.05,
        "weight_decay": 0.5,
        "warmup_steps": 2,
        "clip": 3,
        "steps": 8,
        "seeds": 1,
    }
    ours = train(task=Quadratic(), optimizer=optimizer, schedule=schedule, **settings)
    np.testing.assert_allclose(ours["W"][0], w, rtol=1e-5)


@pytest.mark.parametrize(
    "optimizer",
    ["muon", "soap", optax.lion, optax.adagrad(0.5)],
    ids=["muon", "soap", "factory", "made"],
)
def test_other_optimisers_descend(optimizer):
    settings = {"task": Regression(), "seeds": 2}
    before, data = initialize(**settings)
    if isinstance(optimizer, str) or callable(optimizer):
        settings |= {"lr": 0.03, "schedule": "linear"}
    after = train(optimizer=optimizer, steps=400, **settings)
    error = jax.vmap(Regression().error)
    assert (error(after, data) < 0.1 * error(before, data)).all()


@pytest.mark.usefixtures("cpu_backend")
def test_soap_hands_lapack_no_batch_since_that_deadlocks_busy_cores():
    settings = {"task": Regression(), "optimizer": "soap", "seeds": 3, "seed_mapping": "vmap"}
    module = traced(program_of(**settings)[0]).lower().as_text()
    assert set(re.findall(r"lapack_sgeqrf.*: \(tensor<(\w+)xf32>\)", module)) == {"8x8", "4x4"}


def test_muon_takes_the_transformers_heads():
    settings = {
        "group": "S3",
        "model": "transformer",
        "d_model": 8,
        "d_head": 4,
        "d_mlp": 8,
        "seeds": 1,
    }
    settings |= {"weight_decay": 0, "lr": 1, "optimizer": "muon"}
    moved = train(steps=1, **settings)["W_V"] - initialize(**settings)[0]["W_V"]
    largest = np.linalg.svd(np.array(moved), compute_uv=False)[..., 0]
    assert ((largest > 0.6) & (largest < 1.3)).all()


@pytest.mark.parametrize("mapping", ["loop", "vmap"])
def test_a_run_that_diverges_is_flagged_and_harms_no_other(mapping, tmp_path):
    settings = {"task": Regression(), "optimizer": "sgd", "seeds": 2, "steps": 50, "devices": 1}
    settings |= {"seed_mapping": mapping, "verbose": False}
    mixed = run_sweep(lr=[0.01, 1e5], out=tmp_path / "mixed", **settings)
    sound = run_sweep(lr=[0.01, 0.02], out=tmp_path / "sound", **settings)
    assert mixed.runs.diverged.tolist() == [False, False, True, True]
    assert_trees_close(mixed.params([0, 1]), sound.params([0, 1]))


def test_a_sweep_compiles_its_step_once_and_agrees_with_train(tmp_path, caplog):
    settings = {"task": Regression(9), "seeds": 3, "steps": 130, "weight_decay": [0, 1]}
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        results = run_sweep(out=tmp_path, verbose=False, **settings)
    assert len(re.findall(r"Finished XLA compilation of \S*advance", caplog.text)) == 1
    assert_trees_close(results.params(), jax.device_get(train(**settings)), 1e-6)


def test_parts_from_python_that_a_folder_cannot_hold_are_refused(tmp_path):
    class Listed(Quadratic):
        def init(self, init_key, data_key):
            return {"layers": [jnp.zeros(3), jnp.tanh]}, {}

    out = tmp_path / "out"
    with pytest.raises(InputError, match="the leaf layers/1 is a"):
        run_sweep(task=Listed(), out=out)
    with pytest.raises(InputError, match=r"goal must be a study\.Goal"):
        run_sweep(task=type("Aiming", (Quadratic,), {"goal": 0.5})(), out=out)
    with pytest.raises(InputError, match="plain names"):
        run_sweep(task=Quadratic(), measures=[lambda params, data: {"a/b": 1.0}], out=out)
    assert not out.exists()
    assert run_sweep(task=Quadratic(), steps=2, out=out).runs.final_step[0] == 2


def test_a_grid_starts_with_all_its_data():
    _, data = initialize(**TINY_GROUP | {"train_frac": [0.5, 0.75]}, seeds=1, devices=1)
    assert data["train_mask"].sum((1, 2)).tolist() == [18, 27]
    assert [x.shape for x in data["train_examples"]] == [(3, 18), (3, 27)]
