"""The rules for which runs are independent, and for when runs are the same."""

import itertools

import numpy as np
import pandas as pd
import pytest

from repuniv_jax import InputError, stats
from repuniv_jax.stats import Estimate
from repuniv_jax.stats._shared import Likeness, likeness, mean_across, representatives


@pytest.mark.parametrize(
    ("seeds", "rows"),
    [
        ([(0, 0), (1, 1), (2, 2)], [0, 1, 2]),
        ([(7, 7), (7, 7), (3, 3), (3, 3)], [0, 0, 2, 2]),  # forks
        ([(5, 5), (5, 5)], [0, 0]),  # forks of one seed
        ([(0, 9), (1, 9), (2, 9)], [0, 1, 2]),  # one split for all
        ([(None, None), (None, None)], [0, 1]),  # trained elsewhere
    ],
)
def test_a_run_stands_for_those_that_share_its_seed(seeds, rows):
    assert representatives(*zip(*seeds, strict=True)).tolist() == rows


def test_a_crossed_design_counts_as_its_diagonal():
    inits, splits = zip(*itertools.product(range(3), range(4)), strict=True)
    assert np.unique(representatives(inits, splits)).tolist() == [0, 5, 10]
    assert np.unique(representatives(inits)).tolist() == [0, 4, 8]


@pytest.mark.parametrize(
    ("similarity", "gain", "verdict"),
    [
        ((0.98, 0.96, 0.99), (0.2, 0.1, 0.3), Likeness.SAME),
        ((0.98, 0.96, 0.99), (0.02, 0.01, 0.03), Likeness.NO_ROOM),
        ((0.96, 0.9, 0.99), (0.2, -0.1, 0.3), Likeness.NEARLY),
        ((0.93, 0.9, 0.99), (0.2, 0.1, 0.3), Likeness.ALIKE),
        ((0.8, 0.7, 0.9), (0.2, 0.1, 0.3), Likeness.PARTLY),
        ((0.8, 0.7, 0.9), (0.2, -0.1, 0.3), Likeness.CHANCE),
        ((0.98, np.nan, np.nan), (0.2, np.nan, np.nan), Likeness.UNKNOWN),
    ],
)
def test_runs_are_the_same_only_above_a_level_that_chance_does_not_reach(similarity, gain, verdict):
    gains = [Estimate(0.5, 0.4, 0.6), Estimate(*gain)]
    assert likeness(Estimate(*similarity), gains) is verdict


COUNTS = np.random.default_rng(0).poisson(5, (50, 4))


@pytest.mark.parametrize(
    "call",
    [
        lambda: stats.mean_of_pairs(np.triu(np.ones((4, 4)))),
        lambda: stats.families(1 - np.eye(4)),
        lambda: stats.pairwise_cka([COUNTS, COUNTS[:9]]),
        lambda: stats.pairwise_cka([COUNTS[..., None]] * 2),
        lambda: stats.match_neurons(COUNTS, COUNTS[:, :2]),
        lambda: stats.compare_proportions([0.9, 0.2], [1, np.nan]),
        lambda: stats.compare_means([1, 2], [3], paired=True),
        lambda: stats.mean_interval(COUNTS),
        lambda: stats.wilson(0.5, 10),
        lambda: stats.holm([0.1, 5]),
        lambda: stats.barrier(COUNTS),
        lambda: stats.survival([500, 500], [100, 300]),
        lambda: stats.threshold([1, 2], [0.3, 0.9], [0, 0]),
        lambda: stats.frequencies(pd.DataFrame(COUNTS)),
    ],
)
def test_an_array_that_would_be_misread_is_refused(call):
    with pytest.raises(InputError):
        call()


def test_small_integers_and_distances_get_their_right_values():
    layers = [COUNTS, COUNTS**2 % 7]
    small = [x.astype(np.uint8) for x in layers]
    np.testing.assert_allclose(
        stats.pairwise_cka(small), stats.pairwise_cka([x / 1 for x in layers])
    )
    assert stats.mean_of_pairs([[0, 3, 4], [3, 0, 5], [4, 5, 0]]).value == 4


def test_a_lone_run_is_set_against_an_arm_as_one_more_of_its_runs_would_be():
    random = np.random.default_rng(0)
    intervals = [mean_across(0.5 + 0.05 * random.normal(size=(6, 1))) for _ in range(400)]
    further = 0.5 + 0.05 * random.normal(size=400)
    covered = np.mean([x.low < y < x.high for x, y in zip(intervals, further, strict=True)])
    assert 0.92 < covered < 0.98
