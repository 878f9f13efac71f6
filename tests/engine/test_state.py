"""Running statistics, counters and frozen weights, and optimisers that wrap others."""

from dataclasses import dataclass

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from support import assert_trees_close, take

from repuniv_jax import InputError, align, initialize, run_sweep, train
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._core.roles import roles_of
from repuniv_jax._core.trees import by_name

QUICK = {"seeds": 2, "devices": 1}
MEAN, VARIANCE, MOMENTUM = 3, 4, 0.5


def batch(key):
    return MEAN + VARIANCE**0.5 * jax.random.normal(key, (2048, 2))


class Normed(nn.Module):
    @nn.compact
    def __call__(self, x, training):
        return nn.Dense(1)(nn.BatchNorm(not training, momentum=MOMENTUM)(x))


@dataclass(frozen=True)
class Linen:
    def init(self, init_key, data_key):
        return Normed().init(init_key, jnp.zeros((1, 2)), False), {}

    def loss(self, variables, data, key, step):
        y, updates = Normed().apply(variables, batch(key), True, mutable=["batch_stats"])
        return jnp.mean(y**2), updates

    def measure(self, params, data):
        return {}


def nnx_model(key):
    rngs = nnx.Rngs(key)
    return nnx.Sequential(
        nnx.BatchNorm(2, momentum=MOMENTUM, rngs=rngs), nnx.Linear(2, 1, rngs=rngs)
    )


GRAPH = nnx.graphdef(nnx.eval_shape(lambda: nnx_model(0)))


class Nnx(Linen):
    def init(self, init_key, data_key):
        return nnx.state(nnx_model(init_key)), {}

    def loss(self, state, data, key, step):
        model = nnx.merge(GRAPH, state, copy=True)
        return jnp.mean(model(batch(key)) ** 2), nnx.state(model)


class Equinox(Linen):
    def made(self):
        return eqx.nn.make_with_state(eqx.nn.BatchNorm)(2, "batch", momentum=MOMENTUM, mode="ema")

    def init(self, init_key, data_key):
        model, state = self.made()
        scale = jax.random.normal(init_key)
        return {"model": eqx.filter(model, eqx.is_array), "state": state, "scale": scale}, {}

    def loss(self, params, data, key, step):
        model = eqx.combine(params["model"], self.made()[0])
        over_batch = jax.vmap(model, (0, None), (0, None), axis_name="batch")
        y, state = over_batch(batch(key), params["state"])
        return jnp.mean((params["scale"] * y) ** 2), {"state": state}


@pytest.mark.parametrize("task", [Linen(), Nnx(), Equinox()], ids=lambda x: type(x).__name__)
def test_running_statistics_are_those_of_the_data_under_any_decay(task):
    trained = by_name(take(train(task=task, steps=12, weight_decay=50, **QUICK), 0))
    before = by_name(take(initialize(task=task, **QUICK)[0], 0))
    statistics = [trained[name] for name in roles_of(task).state if trained[name].shape == (2,)]
    np.testing.assert_allclose(statistics, [[MEAN] * 2, [VARIANCE] * 2], atol=0.3)
    scale = next(name for name, x in before.items() if name not in roles_of(task).state and x.all())
    assert (abs(trained[scale]) < 0.7 * abs(before[scale])).all()


@dataclass(frozen=True)
class Counting:
    """Its state sums what it has seen, so a lost or a repeated step would show."""

    def init(self, init_key, data_key):
        w, frozen = jax.random.normal(init_key, (2, 3))
        return {"w": w, "frozen": frozen, "count": jnp.int32(0), "total": jnp.float32(0)}, {}

    def loss(self, params, data, key, step):
        target = jax.lax.stop_gradient(params["frozen"]) + jax.random.normal(key, (3,))
        target, _ = jax.lax.scan(
            lambda x, _: (jax.nn.relu(x + params["w"]), None), target, length=2
        )
        seen = {"count": params["count"] + 1, "total": params["total"] + step}
        return jnp.sum((params["w"] - target) ** 2), seen

    def measure(self, params, data):
        return {"count": params["count"]}


@pytest.mark.parametrize("optimizer", ["adamw", optax.adamw])
def test_state_survives_resuming_and_forks_and_a_frozen_weight_stays(optimizer, tmp_path):
    settings = QUICK | {"task": Counting(), "optimizer": optimizer, "weight_decay": 1}
    settings |= {"fork_at": 2, "forks": 2, "fork_noise": 1, "init_noise": 1}
    run_sweep(steps=3, out=tmp_path, analysis=False, verbose=False, **settings)
    results = run_sweep(steps=7, out=tmp_path, analysis=False, verbose=False, **settings)
    params = results.params()
    assert_trees_close(params, train(steps=7, **settings), 1e-6)
    assert params["count"].tolist() == results.runs["count"].tolist() == [7] * 4
    assert params["total"].tolist() == [21] * 4 and (params["w"][0] != params["w"][1]).all()
    assert (params["frozen"][::2] == initialize(task=Counting(), **QUICK)[0]["frozen"]).all()


def test_state_advances_on_an_accelerators_path():
    with tracing_for("gpu"):
        params = train(task=Counting(), steps=7, measure_every=5, **QUICK)
    assert params["count"].tolist() == [7, 7] and params["total"].tolist() == [21, 21]


def test_a_network_that_nothing_trains_stays_as_it_is():
    class Still(Counting):
        def loss(self, params, data, key, step):
            return 0.0

    trained = train(task=Still(), steps=3, weight_decay=1, clip=1, fork_at=1, forks=1, **QUICK)
    assert_trees_close(trained, initialize(task=Still(), **QUICK)[0])


def test_statistics_that_the_loss_forgets_are_refused():
    class Forgetful(Linen):
        def loss(self, variables, data, key, step):
            return super().loss(variables, data, key, step)[0]

    with pytest.raises(InputError, match="batch_stats/BatchNorm_0/mean is a running statistic"):
        train(task=Forgetful(), **QUICK)


def test_align_moves_statistics_with_their_neurons_without_matching_on_them():
    class Hidden(Counting):
        permutable = {"h": [("w", 0), ("mean", 0)]}  # noqa: RUF012

        def init(self, init_key, data_key):
            return {"w": jnp.arange(3.0), "mean": jnp.zeros(3)}, {}

        def loss(self, params, data, key, step):
            return jnp.sum(params["w"] ** 2), {"mean": params["mean"] + params["w"]}

        def measure(self, params, data):
            return {}

    first = {"w": np.float32([1, 2, 3]), "mean": np.float32([10, 20, 30])}
    second = first | {"w": first["w"][::-1]}
    aligned = align(Hidden(), first, second).params
    assert aligned["w"].tolist() == [1, 2, 3] and aligned["mean"].tolist() == [30, 20, 10]


@dataclass(frozen=True)
class Noisy:
    def init(self, init_key, data_key):
        return {"w": jax.random.normal(init_key, (50,))}, {}

    def loss(self, params, data, key, step):
        return jnp.sum((params["w"] - jnp.sin(step)) ** 2)

    def measure(self, params, data):
        return {"first": params["w"][0]}


def by_hand(optimizer, steps):
    params = take(initialize(task=Noisy(), **QUICK)[0], 0)
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    for step in range(steps):
        updates, state = update({"w": 2 * (params["w"] - np.sin(step))}, state, params)
        params = optax.apply_updates(params, updates)
    return params, state


def test_the_schedule_goes_by_the_step_when_gradients_are_accumulated():
    def accumulating(learning_rate):
        return optax.MultiSteps(optax.sgd(learning_rate), 4)

    def rate(count):
        return 0.1 * (1 + jnp.cos(jnp.pi * (4 * count + 3) / 24)) / 2

    settings = {"optimizer": accumulating, "lr": 0.1, "schedule": "cosine", "steps": 24}
    trained = take(train(task=Noisy(), **settings, **QUICK), 0)
    assert_trees_close(trained, by_hand(accumulating(rate), 24)[0], 1e-5)


def test_a_schedule_free_optimiser_is_judged_at_its_average_and_resumes(tmp_path):
    optimizer = optax.contrib.schedule_free_adamw(0.3)
    params, state = by_hand(optimizer, 9)
    expected = optax.contrib.schedule_free_eval_params(state, params)
    settings = QUICK | {"task": Noisy(), "optimizer": optimizer}
    for steps in (4, 9):
        results = run_sweep(steps=steps, out=tmp_path, analysis=False, verbose=False, **settings)
    assert_trees_close(results.params(0), expected, 1e-5)
    assert_trees_close(take(train(steps=9, **settings), 0), expected, 1e-5)
    assert results.runs["first"][0] == pytest.approx(expected["w"][0].item(), abs=1e-5)
    assert abs(expected["w"] - params["w"]).max() > 0.01
