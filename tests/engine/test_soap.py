"""SOAP against a float64 version, written with the bases as columns and one matrix at a time."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

from repuniv_jax import train
from repuniv_jax._engine.soap import power_step

STEPS, LR, DECAY, BETA1, BETA2, EPS = 65, 0.02, 0.1, 0.9, 0.98, 1e-8
# Nearly square, since rounding decides a basis wherever the first gradient leaves a plane empty.
SHAPES = {"first": (4, 3), "twin": (4, 3), "wide": (2, 3)}
_rng = np.random.default_rng(0)
START = {name: _rng.normal(size=shape) for name, shape in SHAPES.items()}
PUSHES = {name: _rng.normal(size=(STEPS, *shape)) for name, shape in SHAPES.items()}


@dataclass(frozen=True)
class Pushed:
    """Each matrix's gradient is itself, plus a push that changes at every step."""

    def init(self, init_key, data_key):
        return {name: jnp.array(w, jnp.float32) for name, w in START.items()}, {}

    def loss(self, params, data, key, step):
        return sum(jnp.sum(w**2 / 2 + w * jnp.array(PUSHES[x])[step]) for x, w in params.items())

    def measure(self, params, data):
        return {}


def refreshed(factor, basis):
    order = np.argsort(-np.diag(basis.T @ factor @ basis))
    return np.linalg.qr(factor @ basis[:, order])[0]


def soap(w, pushes):
    left, right = np.eye(w.shape[0]), np.eye(w.shape[1])
    rows, columns, mean, variance = 0 * left, 0 * right, 0 * w, 0 * w
    for count, push in enumerate(pushes, start=1):
        gradient = w + push
        mean = BETA1 * mean + (1 - BETA1) * gradient
        variance = BETA2 * variance + (1 - BETA2) * (left.T @ gradient @ right) ** 2
        rows = BETA2 * rows + (1 - BETA2) * gradient @ gradient.T
        columns = BETA2 * columns + (1 - BETA2) * gradient.T @ gradient
        rotated = left.T @ mean @ right / (1 - BETA1**count)
        rotated /= np.sqrt(variance / (1 - BETA2**count)) + EPS
        w = w - LR * (left @ rotated @ right.T + DECAY * w)
        if count % 20 == 1:
            new_left, new_right = refreshed(rows, left), refreshed(columns, right)
            variance = (new_left.T @ left) ** 2 @ variance @ (right.T @ new_right) ** 2
            left, right = new_left, new_right
    return w


@pytest.mark.parametrize("mapping", ["loop", "vmap"])
def test_four_refreshes_match_float64(mapping):
    settings = {"task": Pushed(), "steps": STEPS, "lr": LR, "weight_decay": DECAY, "seeds": 2}
    ours = train(optimizer="soap", seed_mapping=mapping, devices=1, **settings)
    for name, start in START.items():
        np.testing.assert_allclose(ours[name][1], soap(start, PUSHES[name]), atol=2e-5)


def test_tiny_gradients_survive_a_qr_that_squares_them_as_a_tpus_does(monkeypatch):
    def gram_schmidt(matrix):
        columns = []
        for column in matrix.T:
            column -= sum((x @ column) * x for x in columns)
            columns.append(column / jnp.sqrt(column @ column))
        return jnp.stack(columns, axis=1), None

    monkeypatch.setattr(jnp.linalg, "qr", gram_schmidt)
    factor = 1e-24 * START["first"].T @ START["first"]
    basis = power_step(jnp.float32(factor), jnp.eye(3))
    np.testing.assert_allclose(abs(basis.T), abs(refreshed(factor, np.eye(3))), atol=1e-4)
