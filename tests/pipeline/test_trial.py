"""Mistakes in a task of one's own are found before the first step."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from repuniv_jax import InputError, cross_entropy, run_analysis, run_sweep
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._similarity.comparing import NAMES_TAKEN
from repuniv_jax.study import no_hook


@dataclass(frozen=True)
class Sign:
    def inputs(self, key, count):
        x = jax.random.normal(key, (count, 3))
        return x, (x[:, 0] > 0).astype(int)

    def forward(self, params, x, hook):
        return hook("h", jnp.tanh(x @ params["W"] + params["b"])) @ params["U"]

    def init(self, init_key, data_key):
        W = jax.random.normal(init_key, (5, 4))
        return {"W": W[:3], "b": jnp.zeros(4), "U": W[3:].T}, {}

    def loss(self, params, data, key, step):
        x, y = Sign.inputs(self, key, 8)
        return cross_entropy(Sign.forward(self, params, x, no_hook), y).mean()

    def measure(self, params, data):
        return {"size": params["W"].sum()}


NUMBERS = itertools.count()
X = np.arange(24, dtype=np.float32).reshape(8, 3)


def in_a_branch(self, params, x, hook):
    return jax.lax.cond(x.sum() > 0, lambda: hook("h", x[:, :2]), lambda: x[:, :2])


MISTAKES = {
    "next.iterator.*randint": {"loss": lambda _, p, *rest: p["W"].sum() * next(NUMBERS)},
    "its two keys": {"init": lambda *_: ({k: np.random.randn(4, 4) for k in "WbU"}, {})}
    | {"loss": lambda _, p, *rest: p["W"].sum()},
    "one real number": {"loss": lambda _, p, *rest: p["b"]},
    "no such array": {"loss": lambda _, p, *rest: (p["W"].sum(), {"accuracy": 1.0})},
    "units of 'h'": {"permutable": {"h": [("W", 1), ("U", 0)]}},
    "named cka": {"measure": lambda _, p, data: {"cka": p["W"].sum()}},
    "inside a cond": {"forward": in_a_branch},
    "in a dict or a list": {
        "inputs": lambda *_: (X, X > 0),
        "forward": lambda _, p, x, h: x[0][1] + x["mask"],
    },
    "one answer is 7": {"inputs": lambda *_: (X, np.arange(8)[::-1])},
    "soft labels": {"inputs": lambda *_: (X, np.full((8, 2), 0.5))},
    "symmetries fail": {"symmetries": lambda _, x: x},
    "summarise fails.*AttributeError": {"summarise": lambda _, history: history.no_such_measure},
    "analyse fails.*KeyError": {"analyse": lambda _, trained: trained.params["V"]},
    "compare fails.*run axis": {"compare": lambda _, params, analysis, each_run: {}},
}


@pytest.mark.parametrize("said", MISTAKES)
def test_it_is_refused_with_nothing_written(said, tmp_path):
    task = type("Mistaken", (Sign,), MISTAKES[said])()
    with pytest.raises(InputError, match=said):
        run_sweep(task=task, seeds=2, steps=5, devices=1, out=tmp_path / "out", verbose=False)
    assert not (tmp_path / "out").exists()


def test_networks_of_ones_own_task_can_be_analysed_and_the_names_taken_are_known(tmp_path):
    networks = [(Sign(), *Sign().init(jax.random.key(k), None)) for k in (0, 1, 0)]
    results = run_analysis(*networks, out=tmp_path, verbose=False)
    function = results.similarity("function").values
    assert function[0, 2] > 0.999 > 0.9 > function[0, 1]
    names = set(results.analysis.variables) - set(results.runs)
    assert "meeting" in names and all(map(NAMES_TAKEN.fullmatch, names))


def test_a_task_without_defaults_gets_plain_adam():
    settings = configure(None, {"task": Sign()}).runs[0].settings
    assert (settings["lr"], settings["weight_decay"]) == (1e-3, 0)


def test_the_label_for_no_answer_has_no_loss_and_any_other_stray_label_shows():
    logits, labels = jnp.ones((3, 2)), jnp.array([1, -100, 2])
    np.testing.assert_allclose(cross_entropy(logits, labels), [np.log(2), 0, np.nan], rtol=1e-6)
    assert not jax.grad(lambda z: cross_entropy(z, labels)[:2].sum())(logits)[1].any()
