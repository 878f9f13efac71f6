"""Each `precision` against NumPy, with the factors rounded by hand."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import TINY_GROUP, Regression, assert_trees_close

from repuniv_jax import train
from repuniv_jax._engine.rounding import value_and_gradient
from repuniv_jax.groups import GroupTask
from repuniv_jax.groups._model.folded import fold

_rng = np.random.default_rng(0)
X, W, PUSH = (np.float32(_rng.normal(size=shape)) for shape in ((9, 7), (7, 5), (9, 5)))
X[:, 0] *= 1e-6  # float16 has only a few bits left for these
W[0] *= 1e4


def to_bits(bits):
    def rounded(x):
        fraction, exponent = np.frexp(np.float64(x))
        return np.ldexp(np.round(fraction * 2**bits), exponent - bits)

    return rounded


def to_float16(x):
    return np.float64(np.float16(x))


FORMATS = {
    "float32": (np.float64, np.float64),
    "mixed": (to_float16, to_bits(8)),
    "bfloat16x6": (np.float64, np.float64),
    "tf32": (to_bits(11), to_bits(11)),
    "bfloat16": (to_bits(8), to_bits(8)),
}
PRODUCTS = {
    "plain": lambda w: X @ w,
    "jitted": jax.jit(lambda w: jnp.dot(X, w)),
    "in a loop": lambda w: jax.lax.map(lambda row: row @ w, X),
    "in a branch": lambda w: jax.lax.cond(w[0, 0] != 0, lambda: X @ w, lambda: 0 * PUSH),
    "checkpointed": jax.checkpoint(lambda w: X @ w),
}


def found(loss, params, precision):
    return jax.jit(lambda x: value_and_gradient(loss, x, precision))(params)


@pytest.mark.parametrize(
    ("precision", "kind"), [*((x, "plain") for x in FORMATS), *(("mixed", x) for x in PRODUCTS)]
)
def test_factors_are_rounded_and_sums_are_not(precision, kind):
    forward, backward = FORMATS[precision]
    value, gradient = found(lambda w: jnp.sum(PUSH * PRODUCTS[kind](w)), W, precision)
    assert value == pytest.approx(np.sum(PUSH * (forward(X) @ forward(W))), rel=2e-6)
    assert_trees_close(gradient, backward(X).T @ backward(PUSH), 1e-6)


def test_a_product_that_names_its_precision_keeps_it():
    _, gradient = found(lambda w: jnp.sum(PUSH * jnp.dot(X, w, precision="highest")), W, "bfloat16")
    assert_trees_close(gradient, np.float64(X).T @ PUSH, 1e-6)


def gradient_of(task, precision):
    params, data = jax.jit(task.init)(*[key := jax.random.key(0)] * 2)
    return found(lambda x: task.loss(x, data, key, 0), params, precision)[1]


def test_a_cpus_scatter_rounds_as_a_cards_product_does():
    scatter, matmul = (GroupTask(**TINY_GROUP, embedding_grad=x) for x in ("scatter", "matmul"))
    assert_trees_close(gradient_of(scatter, "mixed"), gradient_of(matmul, "mixed"), 1e-5)


@dataclass(frozen=True)
class Folding(GroupTask):
    def loss(self, params, data, key, step):
        return sum(jnp.sum(jnp.sin(x)) for x in jax.tree.leaves(fold(self, params)))


@pytest.mark.parametrize("model", ["mlp", "transformer"])
def test_the_folding_stays_in_float32(model):
    task = Folding(group="S3", model=model)
    assert_trees_close(gradient_of(task, "bfloat16"), gradient_of(task, "float32"), 1e-6)


def test_arms_that_differ_in_precision_train_differently():
    settings = {"task": Regression(), "seeds": 1, "steps": 5, "optimizer": "sgd"}
    arms = train(precision="float32,mixed,tf32,bfloat16", **settings)["layer"]["W"]
    assert len({x.tobytes() for x in np.asarray(arms)}) == 4
