"""Which features runs have, and in which order they gain them.

Tables have one row per run and one column per feature.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from repuniv_jax.stats._checks import as_presence, as_yes_or_no
from repuniv_jax.stats._comparisons import holm, sign_test
from repuniv_jax.stats._intervals import Estimate, agreement, mean_interval, wilson


def frequencies(present: pd.DataFrame, independent: int | None = None) -> pd.DataFrame:
    """How many runs have each feature, with Wilson intervals.

    `present` has a row for each run, and a column of booleans for each feature. The result has a
    row for each `feature`, with `count`, `runs`, `share`, `low` and `high`. `independent` is as for
    `wilson`.
    """
    return _counted("feature", as_presence(present).sum().to_dict(), len(present), independent)


def set_frequencies(present: pd.DataFrame, independent: int | None = None) -> pd.DataFrame:
    """How many runs have exactly each set of features, commonest first.

    It is `frequencies`, with a row for each set of `features`.
    """
    return _counted(
        "features", dict(Counter(feature_sets(present)).most_common()), len(present), independent
    )


def size_frequencies(present: pd.DataFrame, independent: int | None = None) -> pd.DataFrame:
    """How many runs have each number of features.

    It is `frequencies`, with a row for each `size`.
    """
    return _counted(
        "size",
        dict(sorted(Counter(as_presence(present).sum(axis=1)).items())),
        len(present),
        independent,
    )


def co_occurrence(present: pd.DataFrame) -> pd.DataFrame:
    """For every two features that vary: runs with both, against independence, by Fisher's test.

    `present` is as for `frequencies`. Each pair's row has `both`, `expected`, `p` and `p_holm`.
    """
    varying = {
        name: x.to_numpy(bool) for name, x in as_presence(present).items() if x.nunique() > 1
    }
    rows = []
    for (first, x), (second, y) in itertools.combinations(varying.items(), 2):
        table = [[np.sum(x & y), np.sum(x & ~y)], [np.sum(~x & y), np.sum(~x & ~y)]]
        expected = x.sum() * y.mean()
        rows.append((first, second, table[0][0], expected, scipy.stats.fisher_exact(table).pvalue))
    return _adjusted(pd.DataFrame(rows, columns=["first", "second", "both", "expected", "p"]))


def threshold_sensitivity(scores: pd.DataFrame, thresholds: Sequence[float]) -> pd.DataFrame:
    """The counts and the sets if a feature is present when its score exceeds each threshold.

    `scores` has a row for each run, and a column for each feature.
    """
    rows = []
    for threshold in thresholds:
        present = scores > threshold
        sets = feature_sets(present)
        rows.append(
            {
                "threshold": threshold,
                "mean_size": present.sum(axis=1).mean(),
                "distinct_sets": len(set(sets)),
                "agreement": agreement(sets).value,
                "counts": present.sum().to_dict(),
            }
        )
    return pd.DataFrame(rows)


def precedence(times: pd.DataFrame) -> pd.DataFrame:
    """For every two features, which came first. NaN means never.

    The sign test uses the runs that gained both, at different times. `times` has a row for each
    run, and a column for each feature. Each pair's row in the result has a count of each order, `p`
    and `p_holm`.
    """
    reached = {name: x.to_numpy(float) for name, x in times.items() if x.notna().any()}
    rows = []
    for (first, x), (second, y) in itertools.combinations(reached.items(), 2):
        has_x, has_y = ~np.isnan(x), ~np.isnan(y)
        cases = (x < y, y < x, x == y, has_x & ~has_y, has_y & ~has_x, ~has_x & ~has_y)
        counts = [int(case.sum()) for case in cases]
        rows.append((first, second, *counts, sign_test(*counts[:2])))
    names = ["first_earlier", "second_earlier", "tied", "only_first", "only_second", "neither"]
    return _adjusted(pd.DataFrame(rows, columns=["first", "second", *names, "p"]))


def order_correlation(times: pd.DataFrame, covariate: Mapping[Any, float]) -> Estimate:
    """The mean over runs of Kendall's tau between a feature's time and, say, its dimension.

    `times` is as for `precedence`, and `covariate` has a number for each feature.
    """
    values = np.array([covariate[name] for name in times.columns], dtype=float)
    taus = []
    for row in times.to_numpy(float):
        reached = ~np.isnan(row)
        if len(set(row[reached])) > 1 and len(set(values[reached])) > 1:
            taus.append(scipy.stats.kendalltau(row[reached], values[reached]).statistic)
    return mean_interval(taus, -1, 1)


def feature_sets(present: pd.DataFrame) -> list[tuple[str, ...]]:
    return [tuple(present.columns[row]) for row in as_yes_or_no(present)]


def _counted(
    what: str, counts: Mapping[Any, int], runs: int, independent: int | None
) -> pd.DataFrame:
    rows = [
        (item, int(count), runs, *wilson(count, runs, independent))
        for item, count in counts.items()
    ]
    return pd.DataFrame(rows, columns=[what, "count", "runs", "share", "low", "high"])


def _adjusted(tests: pd.DataFrame) -> pd.DataFrame:
    return tests.assign(p_holm=holm(tests.p))
