"""Hooks inside transforms, batches of several arrays, and the meaning of answers."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from repuniv_jax._core import batches
from repuniv_jax._similarity import columns, parts
from repuniv_jax._similarity.hooking import numbering, run_anywhere
from repuniv_jax._similarity.meaning import meaning_of
from repuniv_jax.study import run_hooked

RANDOM = np.random.default_rng(0)
W, X = np.float32(RANDOM.normal(size=(3, 4, 4))), np.float32(RANDOM.normal(size=(5, 2, 4)))


def block(hook, x, weights):
    return hook("h", jnp.tanh(x @ weights))


def in_a_loop(hook, x=X):
    return functools.reduce(functools.partial(block, hook), W, x)


def in_a_scan(hook, x=X):
    return jax.lax.scan(lambda x, weights: (block(hook, x, weights), None), x, W)[0]


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, hook):
        tick = nn.scan(
            lambda _, x, weights: (block(hook, x, weights), None), variable_broadcast="params"
        )
        return tick(self, X, W)[0]


@pytest.mark.parametrize(
    "forward",
    [
        in_a_scan,
        lambda hook: jax.vmap(jax.vmap(lambda row: in_a_loop(hook, row)))(X),
        lambda hook: jax.jit(jax.vmap(jax.checkpoint(lambda row: in_a_scan(hook, row))))(X),
        lambda hook: Scanned().apply({}, hook),
    ],
)
def test_a_hook_in_a_transform_reads_and_writes_as_in_a_plain_loop(forward):
    value = np.float32(RANDOM.normal(size=X.shape))
    outputs, cache = run_hooked(
        lambda hook: run_anywhere(forward, numbering(hook)), {"use2.h": value}
    )
    assert list(cache) == ["h", "use2.h", "use3.h"]
    np.testing.assert_allclose(cache["h"], np.tanh(X @ W[0]), atol=1e-5)
    np.testing.assert_allclose(outputs, np.tanh(value @ W[2]), atol=1e-5)


def test_a_mask_moves_with_its_tokens_and_a_length_stays():
    tokens = np.arange(12).reshape(4, 3)
    x = {
        "attention_mask": tokens % 2,
        "length": np.arange(4),
        "tokens": tokens,
        "z": RANDOM.random(4),
    }
    x = batches.as_batch(x, "x")
    pieces = columns.usual_columns(x)
    assert list(pieces) == ["tokens 0", "tokens 1", "tokens 2", "z"]
    moved = batches.recombined(x, columns.shuffling(x, pieces))
    assert (moved["attention_mask"] == moved["tokens"] % 2).all()
    assert (moved["tokens"] % 3 == tokens % 3).all() and (moved["tokens"] != tokens).any()
    assert (moved["length"] == x["length"]).all() and sorted(moved["z"]) == sorted(x["z"])
    own = columns.named_columns(x, {"all": {"tokens": np.ones(3, bool), "length": True}})
    moved = batches.recombined(x, columns.shuffling(x, own))
    assert (moved["length"] == moved["tokens"][:, 0] // 3).all()


@pytest.mark.parametrize(
    ("shape", "answers", "has_logits", "classes", "has_answer"),
    [
        ((3, 2), [0, 1, 1], True, [0, 1, 1], [1, 1, 1]),
        ((3, 2), [0.0, 1.0, -100.0], True, [0, 1, -100], [1, 1, 0]),
        ((3, 2), np.eye(2)[[0, 1, 1]], True, [0, 1, 1], [1, 1, 1]),
        ((3, 1), [-1, 1, 1], True, [0, 1, 1], [1, 1, 1]),
        ((3,), [4, 17, -100], False, None, [1, 1, 0]),
        ((3, 1), [[0.5], [1], [-100]], False, None, [1, 1, 1]),
        ((3, 2), float, False, None, [1, 1, 1]),
        ((3,), None, False, None, [1, 1, 1]),
    ],
)
def test_answers_mean_what_people_mean_by_them(shape, answers, has_logits, classes, has_answer):
    found = meaning_of(shape, answers)
    assert found.has_logits == has_logits and found.has_answer.tolist() == has_answer
    assert np.asarray(found.answers).tolist() == classes


def test_a_wide_layer_is_matched_too(monkeypatch):
    monkeypatch.setattr(parts, "_MOST_UNITS", 16)
    layer, other = np.float32(RANDOM.normal(size=(2, 256, 50)))
    first, clone, unrelated = (
        parts.Units.of((x, np.ones(50), np.eye(4) + 1)) for x in (layer, layer[:, ::-1], other)
    )
    assert parts.match(first, clone) > 0.999 and abs(parts.match(first, unrelated)) < 0.1
    assert parts.match(first, clone.rotated(RANDOM)) < 0.4
