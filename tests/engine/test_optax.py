"""Optimisers from optax, against a plain loop that uses them as optax documents."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
import optax
import pytest
from support import Regression, assert_trees_close, take

from repuniv_jax import InputError, initialize, run_sweep, train

STEPS = 4


@dataclass(frozen=True)
class Noiseless(Regression):
    def loss(self, params, data, key, step):
        return self.error(params, data)


@dataclass(frozen=True)
class TwoMatrices:
    def init(self, init_key, data_key):
        weights = jax.random.normal(init_key, (2, 32))
        return {"wide": weights[0].reshape(2, 16), "tall": weights[1].reshape(16, 2)}, {}

    def loss(self, params, data, key, step):
        return sum((weights**4).sum() for weights in params.values())

    def measure(self, params, data):
        return {}


def by_a_plain_loop(task, optimizer, offers=()):
    params, data = take(initialize(task=task, seeds=1, devices=1), 0)

    def loss(params):
        return task.loss(params, data, None, 0)

    @jax.jit
    def step(params, state):
        value, grad = jax.value_and_grad(loss)(params)
        extra = {"value": value, "grad": grad, "value_fn": loss}
        updates, state = optimizer.update(grad, state, params, **{x: extra[x] for x in offers})
        return optax.apply_updates(params, updates), state

    state = optimizer.init(params)
    for _ in range(STEPS):
        params, state = step(params, state)
    return params


PLATEAU = optax.chain(optax.sgd(9.0), optax.contrib.reduce_on_plateau(patience=1))


@pytest.mark.parametrize(
    ("optimizer", "offers"),
    [
        (PLATEAU, ["value"]),
        (optax.polyak_sgd(), ["value"]),
        (optax.lbfgs(memory_size=2), ["value", "grad", "value_fn"]),
        (optax.MultiSteps(optax.adam(0.1), 2), []),
        (optax.noisy_sgd(0.1, key=0), []),
    ],
    ids=["reduce_on_plateau", "polyak_sgd", "lbfgs", "MultiSteps", "noisy_sgd"],
)
def test_it_trains_and_resumes(optimizer, offers, tmp_path):
    settings = {"task": Noiseless(), "optimizer": optimizer, "seeds": 1, "devices": 1}
    for steps in (STEPS // 2, STEPS):
        results = run_sweep(**settings, steps=steps, analysis=False, out=tmp_path, verbose=False)
    assert_trees_close(results.params(0), by_a_plain_loop(Noiseless(), optimizer, offers), 1e-4)


def test_a_function_without_weight_decay_trains_without_it():
    settings = {"task": Noiseless(), "optimizer": optax.adam, "seeds": 1, "devices": 1}
    trained = train(**settings, steps=STEPS, lr=0.1, weight_decay=0)
    assert_trees_close(take(trained, 0), by_a_plain_loop(Noiseless(), optax.adam(0.1)), 1e-5)


@pytest.mark.parametrize(
    ("optimizer", "reason"),
    [
        (optax.adam, "takes no weight_decay, which is 1 here"),
        (optax.polyak_sgd, "takes no learning_rate"),
        (optax.lookahead(optax.sgd(0.1), 2, 0.5), "two copies of the weights"),
        (optax.contrib.sophia(0.1), "cannot train here.*obj_fn"),
    ],
    ids=["adam", "polyak_sgd", "lookahead", "sophia"],
)
def test_the_rest_are_refused_with_the_reason(optimizer, reason, tmp_path):
    class Decaying(Noiseless):
        defaults: ClassVar = {"weight_decay": 1}

    with pytest.raises(InputError, match=reason):
        run_sweep(task=Decaying(), optimizer=optimizer, steps=STEPS, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_muon_is_optaxs_for_wide_and_tall_matrices():
    settings = {"lr": 0.1, "weight_decay": 0.2, "beta1": 0.9, "steps": STEPS, "devices": 1}
    ours = take(train(task=TwoMatrices(), optimizer="muon", seeds=1, **settings), 0)
    theirs = by_a_plain_loop(TwoMatrices(), optax.contrib.muon(0.1, beta=0.9, weight_decay=0.2))
    np.testing.assert_allclose(ours["wide"], theirs["wide"], atol=1e-4)
    np.testing.assert_allclose(ours["tall"], theirs["tall"], atol=1e-4)
