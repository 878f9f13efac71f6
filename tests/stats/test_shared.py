"""The rules for which runs are independent, and for when runs are the same."""

import itertools

import numpy as np
import pytest

from repuniv_jax.stats import Estimate
from repuniv_jax.stats._shared import Likeness, likeness, representatives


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
