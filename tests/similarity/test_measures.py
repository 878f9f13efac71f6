"""Each measure against its definition, and each statistic in simulations with a known truth."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support import Regression

from repuniv_jax import InputError, stats
from repuniv_jax._core.optional_parts import has_part
from repuniv_jax._similarity import measures
from repuniv_jax._similarity.tasks import probe_of

RANDOM = np.random.default_rng(0)


def test_concordance_and_kappa():
    p = RANDOM.normal(size=(500, 1))
    q = 0.5 * p + 0.3 + RANDOM.normal(size=p.shape)
    lin = 1 - np.mean((p - q) ** 2) / (p.var() + q.var() + (p.mean() - q.mean()) ** 2)
    with np.errstate(invalid="ignore"):
        found = measures.concordance(np.array([p, q, 0 * p + 0.1], np.float32))
    np.testing.assert_allclose(found[0], [1, lin, 0], atol=1e-5)
    assert np.isnan(found[2, 2])

    a, b, never = np.arange(100) < 20, (np.arange(100) - 10) % 100 < 30, np.zeros(100, bool)
    agree, by_chance = np.mean(a == b), 0.2 * 0.3 + 0.8 * 0.7
    expected = [1, (agree - by_chance) / (1 - by_chance), np.nan]
    np.testing.assert_allclose(measures.kappa(np.array([a, b, never]))[0], expected, atol=1e-6)


def test_a_match_is_scored_on_inputs_that_did_not_choose_it():
    x, noise = RANDOM.normal(size=(2, 128, 64)).astype(np.float32)
    y = np.tanh(x @ RANDOM.normal(size=(64, 40))).astype(np.float32)
    ours, theirs, unrelated = map(measures.Units.of, (x, y, noise))
    assert abs(measures.match_and_cka(ours, unrelated)[0]) < 0.06
    assert measures.match_and_cka(ours, theirs)[1] == pytest.approx(
        stats.pairwise_cka([x, y])[0, 1], abs=0.01
    )
    match, cka = measures.match_and_cka(ours, ours.rotated(RANDOM))
    assert match < 0.5 and cka == pytest.approx(1, abs=1e-4)
    half = measures.Units.of(x[:, :32])
    assert measures.match_and_cka(ours, half)[0] == pytest.approx(0.75, abs=0.03)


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
    # A report tries three matrices.
    assert np.mean([stats.families(x) is not None for x in sweeps]) <= 0.05 / 3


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
        ({"inputs": lambda *_: {"x": np.ones(9)}}, "one array with a row"),
        ({"inputs": lambda *_: (np.ones((9, 8)), np.ones((9, 3), int))}, "does not fit outputs"),
        ({"scored": lambda *_: np.ones(5, bool)}, "booleans of shape"),
        ({"forward": lambda _, params, x, hook: x @ hook("W", params)}, "a row for each input"),
    ],
)
def test_methods_of_the_wrong_shape_are_told_what_to_return(method, message):
    with pytest.raises(InputError, match=message):
        probe_of(type("Odd", (Linear,), method)(), np.ones((8, 4), np.float32), 64)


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
