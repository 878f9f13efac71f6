"""Each measure against its definition, and each statistic in simulations with a known truth."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import Regression

from repuniv_jax import InputError, stats
from repuniv_jax._core.optional_parts import has_part
from repuniv_jax._similarity import answers, columns, parts
from repuniv_jax._similarity.networks import trace
from repuniv_jax._similarity.tasks import model_of, probe_of
from repuniv_jax.stats._similarity import unbiased_gram

RANDOM = np.random.default_rng(0)


def test_concordance_and_kappa():
    p = RANDOM.normal(size=(500, 1))
    q = 0.5 * p + 0.3 + RANDOM.normal(size=p.shape)
    lin = 1 - np.mean((p - q) ** 2) / (p.var() + q.var() + (p.mean() - q.mean()) ** 2)
    with np.errstate(invalid="ignore"):
        found = answers.concordance(np.array([p, q, 0 * p + 0.1], np.float32))
    np.testing.assert_allclose(found[0], [1, lin, 0], atol=1e-5)
    assert np.isnan(found[2, 2])

    a, b, never = np.arange(100) < 20, (np.arange(100) - 10) % 100 < 30, np.zeros(100, bool)
    agree, by_chance = np.mean(a == b), 0.2 * 0.3 + 0.8 * 0.7
    expected = [1, (agree - by_chance) / (1 - by_chance), np.nan]
    np.testing.assert_allclose(answers.kappa(np.array([a, b, never]))[0], expected, atol=1e-6)


def units(layer):
    return parts.Units.of((layer, np.ones(layer.shape[1]), unbiased_gram(layer)))


def test_a_match_is_scored_on_inputs_that_did_not_choose_it():
    x, noise = RANDOM.normal(size=(2, 128, 64)).astype(np.float32)
    ours = units(x)
    assert abs(parts.match(ours, units(noise))) < 0.06
    assert parts.match(ours, ours.rotated(RANDOM)) < 0.5
    assert parts.match(ours, units(x[:, :32])) == pytest.approx(0.5**0.5, abs=0.03)


@pytest.mark.parametrize(("inputs", "width"), [(64, 2000), (200, 10)])
def test_cka_is_the_unbiased_one(inputs, width):
    x, noise = RANDOM.normal(size=(2, inputs, width))
    y = np.tanh(x @ RANDOM.normal(size=(width, 40)))

    def hsic(first, second):
        """Equation 5 of Song et al. (2012)."""
        K, L = (z @ z.T * (1 - np.eye(inputs)) for z in (first, second))
        of_means = K.sum() * L.sum() / ((inputs - 1) * (inputs - 2))
        return np.sum(K * L) + of_means - 2 * np.sum(K @ L) / (inputs - 2)

    expected = hsic(x, y) / np.sqrt(hsic(x, x) * hsic(y, y))
    found = stats.pairwise_cka([x, y, noise])[0]
    assert found[1] == pytest.approx(expected) == pytest.approx(parts.cka(units(x), units(y)))
    assert abs(found[2]) < 0.1


@pytest.mark.parametrize(
    ("shape", "count", "first"),
    [
        ((), 1, [0]),
        ((1, 3), 3, [0]),
        ((5, 2), 5, [0, 1]),
        ((128,), 64, [0, 1]),
        ((2, 8, 8), 16, [0, 1, 8, 9, 64, 65, 72, 73]),
        ((8, 8, 2), 16, [0, 1, 2, 3, 16, 17, 18, 19]),
    ],
)
def test_columns_are_places_or_patches_and_cover_the_input_once(shape, count, first):
    found = [own[0] for own in columns.usual_columns(RANDOM.normal(size=(2, *shape))).values()]
    assert len(found) == count and sorted(found[0]) == first
    assert sorted(np.concatenate(found)) == list(range(np.prod(shape, dtype=int)))


def test_a_named_column_may_lie_elsewhere_in_each_input():
    x = np.array([[1, 2, 3], [4, 5, 6]])
    named = columns.named_columns(x, {"moving": np.eye(2, 3, dtype=bool)})
    sources = columns.taking(x, named, {"moving": np.array([1, 0])})
    assert x.ravel()[sources].tolist() == [[5, 2, 3], [4, 1, 6]]


POPULATIONS = {
    "a cloud": lambda random, runs: 0.1 * random.normal(size=(runs, 30)),
    "a continuum": lambda random, runs: random.uniform(size=(runs, 1)),
    "a line with tails": lambda random, runs: 0.3 * random.standard_t(5, size=(runs, 1)),
    "uneven noise": lambda random, runs: (
        0.05 * random.normal(size=(runs, 30)) * random.lognormal(0, 0.4, (runs, 1))
    ),
}


def alike(points):
    return np.exp(-cdist(points, points, "sqeuclidean"))


@pytest.mark.parametrize(("name", "runs"), [*itertools.product(POPULATIONS, [8, 24])])
def test_one_family_is_seldom_split_and_its_interval_covers(name, runs):
    random, draw = np.random.default_rng(runs), POPULATIONS[name]
    truth = np.exp(-np.square(draw(random, 10**5) - draw(random, 10**5)).sum(axis=1)).mean()
    sweeps = [alike(draw(random, runs)) for _ in range(600)]
    intervals = np.array([stats.mean_of_pairs(x) for x in sweeps])
    covered = np.mean((intervals[:, 1] <= truth) & (truth <= intervals[:, 2]))
    assert 0.9 < covered < 0.995
    # A report tries up to eight matrices, and shares its 5% among them.
    found = [stats.families(x) for x in sweeps]
    assert np.mean([x is not None for x in found]) <= 0.05 / 3
    assert np.mean([x is not None and x.p <= 0.05 / 8 for x in found]) <= 2 * 0.05 / 8


def test_families_are_found_with_their_members():
    labels = np.repeat([0, 1, 2, -1], [7, 5, 4, 1])
    found = stats.families(alike(np.eye(30)[labels] + 0.02 * RANDOM.normal(size=(17, 30))))
    assert found.labels.tolist() == labels.tolist()


class Linear(Regression):
    def inputs(self, key, count):
        return np.ones((count, 8), np.float32)

    def forward(self, params, x, hook):
        return x @ params


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"inputs": lambda *_: {"x": np.ones(9)}}, "forward fails on its inputs"),
        ({"inputs": lambda *_: (np.ones((9, 8)), np.ones((9, 3), int))}, "does not fit outputs"),
        ({"columns": lambda *_: {"left": np.ones(3, bool)}}, "column 'left' must be booleans"),
        ({"compared": ("W",)}, "no layer 'W'"),
        ({"scored": lambda *_: np.ones(5, bool)}, "booleans of shape"),
        ({"forward": lambda _, params, x, hook: x @ hook("W", params)}, "a row for each input"),
    ],
)
def test_methods_of_the_wrong_shape_are_told_what_to_return(method, message):
    with pytest.raises(InputError, match=message):
        probe_of(type("Odd", (Linear,), method)(), np.ones((8, 4), np.float32), 64)


def test_a_name_that_is_used_twice_is_two_layers():
    class Twice(Linear):
        compared = ("h",)

        def forward(self, params, x, hook):
            return hook("h", hook("h", x) @ params)

    layers = trace(model_of(Twice()), np.ones((8, 4)), np.ones((2, 8))).compared
    assert {name: x.shape[1] for name, x in layers.items()} == {"h": 8, "use2.h": 4}


def test_a_forward_without_a_hook_is_some_other_method():
    assert has_part(Linear(), "forward") and not has_part(Regression(), "forward")
    assert not has_part(type("Own", (Linear,), {"forward": lambda _, params, x: x})(), "forward")


def test_the_interval_of_a_mean_of_pairs_is_the_jackknifes():
    pairs = np.corrcoef(np.random.default_rng(0).normal(size=(6, 30)))

    def mean(runs):
        return pairs[np.ix_(runs, runs)][np.triu_indices(len(runs), 1)].mean()

    left_out = [mean(np.delete(np.arange(6), run)) for run in range(6)]
    value, _, high = stats.mean_of_pairs(pairs, most=None)
    assert value == pytest.approx(mean(np.arange(6)))
    assert high - value == pytest.approx(2.5706 * np.sqrt(5 * np.var(left_out)), rel=1e-4)
