"""Known answers, and seeded simulations of coverage, false positives and power."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats as scipy_stats

from repuniv_jax import stats


def rate(trial, repeats=400):
    rng = np.random.default_rng(0)
    return np.mean([trial(rng) for _ in range(repeats)], axis=0)


def covers(estimate, truth):
    return estimate[1] <= truth <= estimate[2]


def test_the_papers_fifty_seeds(reference):
    runs = pd.read_csv(reference / "groups/s5_50_seeds.csv")
    present = runs.filter(like="sim_").rename(columns=lambda x: x[4:]) > 0.005
    found = stats.frequencies(present).set_index("feature")
    assert found["count"].tolist() == [49, 49, 17, 18, 10, 0]
    assert found.loc["s5_5d_a", ["low", "high"]].round(2).tolist() == [0.24, 0.50]
    sets = stats.set_frequencies(present)
    assert (len(sets), sets.features[0], sets["count"][0]) == (9, ("sign", "standard"), 20)
    median = stats.survival(runs.grok_step, 250_000).median
    assert median.low < 94_000 < median.high and median.value == pytest.approx(94_000, rel=0.02)


def test_intervals_cover():
    chances = np.array([0.4, 0.25, 0.15, 0.1, 0.1])

    def trial(rng):
        times = rng.exponential(size=50)
        return [
            covers(stats.wilson(rng.binomial(50, 0.3), 50), 0.3),
            covers(stats.mean_interval(rng.normal(2, 3, 6)), 2),
            covers(stats.agreement(rng.choice(5, 50, p=chances)), np.sum(chances**2)),
            covers(stats.survival(np.where(times < 1.2, times, np.nan), 1.2).median, np.log(2)),
        ]

    np.testing.assert_allclose(rate(trial), 0.95, atol=0.035)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("effect", [0, 1])
def test_comparisons_cover_hold_their_level_and_find_effects(paired, effect):
    def trial(rng):
        shared = rng.normal(size=50) if paired else rng.normal(size=(2, 50))
        x, y = (shared + rng.normal(size=(2, 50))) / 2**0.5 + [[0], [effect]]
        means = stats.compare_means(x, y, paired=paired)
        shares = stats.compare_proportions(x > 0, y > 0, paired=paired)
        times = stats.compare_times(
            *(np.where(t < 1, t + 9, np.nan) for t in (x, y)), 10, paired=paired
        )
        shortfall = [
            (1 - m) * scipy_stats.norm.cdf(1 - m) + scipy_stats.norm.pdf(1 - m) for m in (0, effect)
        ]
        truths = (effect, scipy_stats.norm.cdf(effect) - 0.5, shortfall[0] - shortfall[1])
        found = (means, shares, times)
        return [list(map(covers, found, truths)), [each.p < 0.05 for each in found]]

    coverage, rejections = rate(trial)
    np.testing.assert_allclose(coverage, 0.95, atol=0.035)
    assert (rejections > 0.85).all() if effect else (rejections < 0.08).all()


def test_known_comparisons():
    # Newcombe (1998), Statistics in Medicine 17:873, example (a).
    found = stats.compare_proportions(np.arange(80) < 48, np.arange(70) < 56)
    assert found[:3] == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)
    x, y = [1, 2, 4, 8], [3, 9, 27]
    assert stats.compare_means(x, y).p == pytest.approx(
        scipy_stats.ttest_ind(x, y, equal_var=False).pvalue
    )
    assert stats.compare_means(x, [20]).p == pytest.approx(scipy_stats.ttest_ind(x, [20]).pvalue)
    np.testing.assert_allclose(stats.holm([0.04, np.nan, 0.01, 0.03]), [0.06, np.nan, 0.03, 0.06])


def test_a_run_that_never_arrives_is_censored_not_dropped():
    found = stats.survival([10, 20, np.nan, np.nan, 30], [50, 50, 15, 50, 50])
    np.testing.assert_allclose(found.curve.waiting, [0.8, 0.8, 0.8 * 2 / 3, 0.8 / 3, 0.8 / 3])
    assert (found.median.value, found.events, found.censored) == (30, 3, 2)
    assert stats.survival([np.nan] * 3, 50).median.value == np.inf


def test_precedence_shows_ties_and_absences():
    times = pd.DataFrame(
        {"x": [1, 1, 5, 2, np.nan, np.nan, 1], "y": [2, 3, 4, 2, 7, np.nan, np.nan]}
    )
    row = stats.precedence(times).iloc[0]
    assert row["first_earlier":"neither"].tolist() == [2, 1, 1, 1, 1, 1]
    assert stats.order_correlation(times, {"x": 1, "y": 4}).value == pytest.approx(1 / 3)


def test_thresholds_and_sizes():
    scores = pd.DataFrame({"x": [0.9, 0.9, 0.02], "y": [0.02, 0.0, 0.0]})
    assert stats.threshold_sensitivity(scores, [0.01, 0.1]).counts.tolist() == [
        {"x": 3, "y": 1},
        {"x": 2, "y": 0},
    ]
    assert stats.size_frequencies(scores > 0.01)["count"].tolist() == [2, 1]


def test_feature_tests_hold_their_level_and_find_effects():
    def trial(rng):
        noise = pd.DataFrame(rng.random((50, 3)))
        linked = noise.assign(copy=noise[0] + rng.normal(0.1, 0.1, 50))
        return [
            [
                (stats.co_occurrence(x > 0.5).p_holm < 0.05).any(),
                (stats.precedence(x).p_holm < 0.05).any(),
            ]
            for x in (noise, linked)
        ]

    false_alarms, discoveries = rate(trial, 100)
    assert (false_alarms < 0.09).all() and (discoveries > 0.9).all()


def test_variance_shares_cover_and_tell_the_factors_apart():
    def trial(rng):
        outcomes = 2**0.5 * rng.normal(size=(7, 1)) + rng.normal(size=(7, 7))
        found, binary = stats.variance_shares(outcomes), stats.variance_shares(outcomes > 0)
        return (
            covers(found.rows, 2 / 3),
            found.p_rows < 0.05,
            found.p_columns < 0.05,
            binary.p_columns < 0.05,
        )

    coverage, power, *false_alarms = rate(trial, 200)
    assert coverage == pytest.approx(0.95, abs=0.04) and power > 0.9 and max(false_alarms) < 0.09
    assert stats.variance_shares(np.ones((3, 3))) is None


def test_prediction_holds_its_level_also_with_shared_causes(monkeypatch):
    monkeypatch.setattr("repuniv_jax.stats._causes._DRAWS", 199)

    def trial(rng):
        features, groups = rng.normal(size=(49, 4)), np.arange(49) // 7
        planted = stats.cross_validated_auc(features, features[:, 0] + rng.normal(0, 0.5, 49) > 0)
        noise = stats.cross_validated_auc(features, rng.random(49) < 0.4)
        clustered = rng.normal(size=7)[groups] + rng.normal(size=49)
        shared = stats.cross_validated_auc(
            features[groups], clustered > np.median(clustered), groups
        )
        return planted.auc, noise.auc, planted.p < 0.05, noise.p < 0.05, shared.p < 0.05

    auc, auc_of_noise, power, *false_alarms = rate(trial, 60)
    assert auc > 0.85 and auc_of_noise == pytest.approx(0.5, abs=0.04)
    assert power > 0.95 and max(false_alarms) < 0.11


def test_cka_and_matching():
    rng = np.random.default_rng(0)
    x, y, order = rng.normal(size=(200, 8)), rng.normal(size=(200, 5)) + 3, rng.permutation(8)
    cka = stats.pairwise_cka([x, 2 * x[:, order], y])
    k, m = (z @ z.T * (1 - np.eye(200)) for z in (x, y))
    k, m = (z - z.sum(0) / 198 - z.sum(1)[:, None] / 198 + z.sum() / (199 * 198) for z in (k, m))
    k, m = (z[np.triu_indices(200, 1)] for z in (k, m))
    np.testing.assert_allclose(cka[0], [1, 1, k @ m / np.linalg.norm(k) / np.linalg.norm(m)])
    np.testing.assert_array_equal(order[stats.match_neurons(x, x[:, order])], np.arange(8))
    assert stats.barrier(np.array([1.0, 5.0, 3.0])) == 3


def test_constant_values_give_no_similarity_and_no_test():
    assert np.isnan(stats.pairwise_cka([np.full((49, 4), 0.1), np.full((49, 4), 0.7)])).all()
    assert np.isnan(stats.compare_means([0.1] * 20, [0.1] * 50).p)
    steps = np.arange(9) / 10
    assert np.isnan(stats.compare_means(steps, steps + 0.1, paired=True).p)
    assert stats.compare_means(1e-9 * steps, 1e-9 * (steps + 1)).p < 1e-3


def test_a_share_from_a_crossed_design_is_covered_only_if_its_runs_count_as_fewer():
    rng = np.random.default_rng(0)
    counts = [
        (rng.normal(size=(7, 1)) + 0.3 * rng.normal(size=(7, 7)) > 0).sum() for _ in range(400)
    ]
    as_49, as_7 = ([stats.wilson(k, 49, n) for k in counts] for n in (None, 7))
    assert np.mean([x.low < 0.5 < x.high for x in as_49]) < 0.7
    assert np.mean([x.low < 0.5 < x.high for x in as_7]) > 0.93
    assert stats.wilson(21, 49, 7) == pytest.approx(stats.wilson(3, 7))
