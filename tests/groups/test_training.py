import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import logsumexp
from support import assert_trees_close

import repuniv_jax
from repuniv_jax import cross_entropy
from repuniv_jax.groups import GroupTask

SMALL = {"group": "S4", "d_embed": 16, "d_hidden": 24, "d_model": 16, "d_head": 4, "d_mlp": 24}


@pytest.mark.parametrize("margin", [10, 15, 20, 25])
def test_loss_and_gradient_match_float64(margin):
    logits = np.random.default_rng(0).normal(size=120).astype(np.float32)
    logits[7] = logits.max() + margin
    odds = np.exp(logits.astype(float) - float(logits[7]))
    odds[7] = 0
    gradient = odds / (1 + odds.sum())
    gradient[7] = -gradient.sum()
    loss, ours = jax.value_and_grad(cross_entropy)(jnp.array(logits), jnp.array(7))
    np.testing.assert_allclose(loss, np.log1p(odds.sum()), rtol=1e-5)
    np.testing.assert_allclose(ours, gradient, rtol=1e-5)


def test_huge_equal_logits_give_log_three():
    assert cross_entropy(jnp.full(3, 1e8), jnp.array(1)) == pytest.approx(np.log(3), rel=1e-6)


@pytest.mark.parametrize("model", ["mlp", "transformer"])
@pytest.mark.parametrize(
    "variant",
    [
        {},
        {"block_rows": 37, "embedding_grad": "matmul", "activation": "gelu"},
        {"activation": "square"},
    ],
)
def test_folded_gradients_equal_the_plain_models(model, variant):
    task = GroupTask(model=model, **SMALL, **variant)
    params, data = jax.jit(task.init)(*jax.random.split(jax.random.key(0)))
    a, b = np.nonzero(data["train_mask"])

    def plain(params):
        return -jax.nn.log_softmax(task.logits(params, a, b))[
            np.arange(len(a)), task.group.table[a, b]
        ].mean()

    with jax.default_matmul_precision("highest"):  # the engine's choice, not the loss's
        folded = jax.jit(jax.value_and_grad(task.loss))(params, data, None, 0)
    assert_trees_close(folded, jax.jit(jax.value_and_grad(plain))(params), 2e-5)


def test_logits_ask_for_float32_products_which_a_gpu_would_round():
    task, pair = GroupTask(**SMALL), jnp.zeros(1, int)
    params, _ = jax.eval_shape(task.init, *jax.random.split(jax.random.key(0)))
    module = jax.jit(task.logits).lower(params, pair, pair).as_text()
    assert module.count("HIGHEST, HIGHEST") == module.count("stablehlo.dot_general") > 0


def test_measures_match_float64_on_the_whole_cube():
    task = GroupTask(**SMALL)
    params, data = jax.device_get(jax.jit(task.init)(*jax.random.split(jax.random.key(1))))
    w, group, mask = (
        {k: 3 * x.astype(float) for k, x in params.items()},
        task.group,
        data["train_mask"],
    )
    summed = (w["W_a"] @ w["W_in"][:16])[:, None] + (w["W_b"] @ w["W_in"][16:])[None]
    logits = np.maximum(summed, 0) @ w["W_U"]
    losses = logsumexp(logits, -1) - np.take_along_axis(logits, group.table[..., None], -1)[..., 0]
    centred = logits - logits.mean(-1, keepdims=True)
    cubes = [x.character[group.table[:, group.inverse]][group.table] for x in group.irreps]

    measured = jax.jit(task.measure)({k: 3 * x for k, x in params.items()}, data)
    assert mask.sum() == int(0.4 * 24**2)
    assert measured["train_loss"] == pytest.approx(losses[mask].mean(), rel=1e-5)
    assert measured["test_loss"] == pytest.approx(losses[~mask].mean(), rel=1e-5)
    assert measured["test_acc"] == pytest.approx((logits.argmax(-1) == group.table)[~mask].mean())
    cosines = [np.vdot(centred, x) / np.linalg.norm(centred) / np.linalg.norm(x) for x in cubes]
    np.testing.assert_allclose(measured["similarity[irrep]"], cosines, atol=1e-6)


def test_initial_weights_have_the_papers_scales():
    params, _ = repuniv_jax.initialize("paper", seeds=1)
    scales = {name: float(weights.std()) ** -2 for name, weights in params.items()}
    assert scales == pytest.approx({"W_a": 256, "W_b": 256, "W_in": 512, "W_U": 128}, rel=0.05)
