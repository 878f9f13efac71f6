"""How a run's training ended, read from its curves."""

import enum
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY

_CURVES = ["train_loss", "test_loss", "train_acc", "test_acc"]
_LEAST_STEPS_TO_JUDGE = 100
_LEAST_GAIN_IN_ACCURACY = 0.03
_LEAST_FALL_IN_ERRORS = 0.2
_LEAST_FALL_IN_LOSS = 0.1


class Outcome(enum.StrEnum):
    GENERALISED = "generalised"
    FITTED = "fitted the table"  # with no pair known to be held out
    RELAPSED = "relapsed"
    IMPROVING = "still improving"
    MEMORISED = "memorised"
    UNFITTED = "never fitted"
    DIVERGED = "diverged"

    @property
    def is_success(self) -> bool:
        return self in (Outcome.GENERALISED, Outcome.FITTED)


def outcomes(history: xr.Dataset) -> list[Outcome]:
    """One for each run. Runs may have been measured at different steps."""
    curves = history[_CURVES]
    has_test_pairs = curves.test_acc.notnull().any("step").values
    if "all_acc" in history:
        curves = curves.fillna({name: history[f"all_{name.partition('_')[2]}"] for name in _CURVES})
    by_run = curves.to_dataframe(["run", "step"]).dropna(how="all")
    found = []
    for run, is_tested in zip(history.run.values, has_test_pairs, strict=True):
        outcome = _outcome(by_run.loc[run])
        if outcome is Outcome.GENERALISED and not is_tested:
            outcome = Outcome.FITTED
        found.append(outcome)
    return found


def judged_accuracy(measures: Any) -> Any:
    """From a table or a dataset, the accuracy on the test pairs, or else on all pairs."""
    return measures.test_acc.fillna(measures.get("all_acc", np.nan))


def has_succeeded(measures: Any) -> Any:
    """The study's one rule for which runs count, from their last measures."""
    return judged_accuracy(measures) >= GROK_ACCURACY


def _outcome(curves: pd.DataFrame) -> Outcome:
    """Losses spike at these rates, so the last quarter is set against the third by medians."""
    last, steps = curves.iloc[-1], curves.index[-1]
    if not np.isfinite([last.train_loss, last.test_loss]).all():
        return Outcome.DIVERGED
    if last.test_acc >= GROK_ACCURACY:
        return Outcome.GENERALISED
    if curves.test_acc.max() >= GROK_ACCURACY:
        return Outcome.RELAPSED
    if 0 < steps < _LEAST_STEPS_TO_JUDGE:
        return Outcome.IMPROVING
    # Each begins at the last measurement before it, so that neither is ever empty.
    half, three_quarters = curves.index.get_indexer([steps // 2, 3 * steps // 4], method="ffill")
    third, fourth = curves.iloc[half : three_quarters + 1], curves.iloc[three_quarters:]
    before, after = third.median(), fourth.median()
    # Near the top there are few points left to gain, so there a share of the errors is enough.
    least_gain = min(_LEAST_GAIN_IN_ACCURACY, _LEAST_FALL_IN_ERRORS * (1 - before.test_acc))
    if after.test_acc - before.test_acc >= least_gain:
        return Outcome.IMPROVING
    if fourth.train_acc.max() >= GROK_ACCURACY:
        return Outcome.MEMORISED
    is_fitting = after.train_loss < (1 - _LEAST_FALL_IN_LOSS) * before.train_loss
    if is_fitting:
        return Outcome.IMPROVING
    return Outcome.UNFITTED
