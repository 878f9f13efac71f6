"""Weights as each library gives them, a data set that all runs share, and a task's defaults."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import Regression, assert_trees_close, stacks_of, take

from repuniv_jax import InputError, initialize, load, run_sweep, train
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._engine.trainer import Trainer

QUICK = {"seeds": 2, "devices": 1, "verbose": False}
X = np.random.default_rng(0).normal(size=(8192, 4)).astype(np.float32)


class Layer(NamedTuple):
    W: jax.Array
    b: jax.Array


@jax.tree_util.register_dataclass
@dataclass
class Module:
    """As equinox makes one."""

    layers: list


def layers(key):
    return [Layer(jax.random.normal(key, (4, 4)), jnp.zeros(4))]


def nnx_state(key):
    return nnx.split(nnx.Sequential(nnx.Linear(4, 4, rngs=nnx.Rngs(key))))[1]


KINDS = {"list": layers, "module": lambda key: Module(layers(key)), "nnx": nnx_state}


@dataclass(frozen=True)
class AnyTree:
    kind: str

    def init(self, init_key, data_key):
        return KINDS[self.kind](init_key), (jax.random.normal(data_key, (3,)),)

    def loss(self, params, data, key, step):
        return sum(jnp.sum((x - data[0][0]) ** 2) for x in jax.tree.leaves(params))

    def measure(self, params, data):
        return {"train_loss": self.loss(params, data, None, 0)}


@pytest.mark.parametrize(
    ("kind", "optimizer"), [("list", "muon"), ("module", optax.adamw), ("nnx", "adamw")]
)
def test_any_pytree_trains_resumes_and_comes_back_as_it_was(kind, optimizer, tmp_path):
    task = AnyTree(kind)
    settings = QUICK | {"task": task, "optimizer": optimizer, "analysis": False, "out": tmp_path}
    run_sweep(**settings, steps=2)
    results = run_sweep(**settings, steps=4)
    expected = train(task=task, optimizer=optimizer, steps=4, seeds=2, devices=1)
    assert jax.tree.structure(expected) == jax.tree.structure(KINDS[kind](jax.random.key(0)))
    assert_trees_close(results.params(), expected, 1e-5)
    assert_trees_close(load(tmp_path, task).params(1), take(expected, 1), 1e-5)
    assert isinstance(results.data(0), tuple) and isinstance(load(tmp_path).params(), dict)
    assert_trees_close(
        initialize(task=task, seeds=2, devices=1, init=tmp_path)[0], results.params()
    )


@pytest.mark.parametrize(
    ("leaf", "found"),
    [
        (0.5, "a float"),
        ("relu", "a str"),
        (np.ones(2, jnp.bfloat16), "an array of bfloat16"),
        (np.ones(2, np.float16), "an array of float16"),
        (np.ones(2, np.complex64), "complex"),
    ],
)
def test_any_other_leaf_is_refused_by_name(leaf, found):
    class Odd(Regression):
        def init(self, init_key, data_key):
            return Module([{"odd": leaf}]), {}

    with pytest.raises(InputError, match=f"the leaf layers/0/odd is {found}"):
        train(task=Odd())


@dataclass(frozen=True)
class OnADataSet:
    scale: float = 2.0
    defaults: ClassVar = {"lr": 0.5, "weight_decay": 0, "optimizer": "sgd", "beta1": 0}

    def init(self, init_key, data_key):
        data = {"x": self.scale * jnp.asarray(X), "noise": jax.random.normal(data_key, X.shape)}
        return {"w": jax.random.normal(init_key, (4,))}, data

    def loss(self, params, data, key, step):
        return jnp.sum((params["w"] - data["x"][step]) ** 2)

    def measure(self, params, data):
        return {"first": data["x"][0, 0]}


def test_a_data_set_is_saved_once_and_still_reaches_every_run(tmp_path):
    run_sweep(task=OnADataSet(), steps=2, out=tmp_path, analysis=False, **QUICK)
    (fixed,) = tmp_path.glob("networks/*.npz")
    fixed.unlink()
    results = run_sweep(task=OnADataSet(), steps=3, out=tmp_path, **QUICK)
    np.testing.assert_allclose(results.params()["w"], [2 * X[2]] * 2, atol=1e-5)
    assert (results.runs["first"] == 2 * X[0, 0]).all()
    for data in (results.data(), initialize(task=OnADataSet(), seeds=2, devices=1)[1]):
        assert (data["x"] == 2 * X).all() and data["x"].strides[0] == 0
        assert (data["noise"][0] != data["noise"][1]).any()
    assert (tmp_path / "networks/seed0/data.npz").stat().st_size < 1.1 * X.nbytes


def test_a_data_set_is_planned_for_once():
    class Mnist(Regression):
        def init(self, init_key, data_key):
            return {"W": jax.random.normal(init_key, (784, 128))}, {"x": jnp.ones((60_000, 784))}

        def loss(self, params, data, key, step):
            batch = data["x"][jax.random.randint(key, (128,), 0, 60_000)]
            return jnp.mean((batch @ params["W"]) ** 2)

        def measure(self, params, data):
            return {}

    assert 0.188e9 < Trainer(*stacks_of(task=Mnist(), seeds=50, devices=1)).bytes_per_device < 0.5e9


def test_a_data_set_as_a_field_is_told_where_it_belongs():
    with pytest.raises(InputError, match="return it from init"):
        train(task=OnADataSet(scale=X))


def test_a_tasks_defaults_yield_to_what_is_given_and_are_shown(tmp_path, capsys):
    def rate(recipe=None, **typed):
        return configure(recipe, {"task": OnADataSet(), **typed}).runs[0].settings["lr"]

    (file := tmp_path / "mine.yaml").write_text("steps: 5")
    assert [rate(), rate(file), rate(lr=0.1), rate("paper")] == [0.5, 0.5, 0.1, 1e-3]
    run_sweep(task=OnADataSet(), steps=0, seeds=1, out=tmp_path / "out")
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text()):
        assert "with learning rate 0.5 and weight decay 0." in text
