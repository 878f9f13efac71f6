"""The SUBLEQ study's reporter: its sentences and tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from repuniv_jax import stats
from repuniv_jax.study import Arm, Reporter, Table, change, interval
from repuniv_jax.subleq._report import statistics
from repuniv_jax.subleq._report.drawings import DRAWINGS
from repuniv_jax.subleq._report.statistics import SubleqStatistics

_RANGES = {
    "step_acc": ("The share of exact next states", ".2%"),
    "programs_passed": ("The number of programs that are exact at every step", ".0f"),
    "k_off": ("Trained k_off", ".2f"),
    "k_off_init": ("Untrained k_off", ".2f"),
}
_BEHAVIOUR_STYLES = {"step_acc": ".2%", "programs_passed": ".0f"}
_GEOMETRY = ("k_off", "k_off_init", "s_off")


class SubleqReporter(Reporter[SubleqStatistics]):
    curves = ("test_loss", "step_acc", "k_off")
    ranges = _RANGES
    figures = DRAWINGS

    def statistics(self, arm: Arm) -> SubleqStatistics:
        return statistics.statistics(arm)

    def sentences(self, arm: Arm, found: SubleqStatistics) -> Iterator[str]:
        accuracy = interval(found.means["step_acc"], ".2%")
        yield f"The next state is exact for {accuracy} of held-out states."
        if "programs_passed" in arm.analysis:
            fewest, most = arm.runs.programs_passed.min(), arm.runs.programs_passed.max()
            passed = f"{fewest} to {most}" if fewest < most else str(most)
            tried = statistics.programs_tried(arm)
            yield f"{passed} of the {tried} programs are exact at every step."
        for name, built in (found.constructed or {}).items():
            trained, untrained = (interval(found.means[x], ".2f") for x in (name, f"{name}_init"))
            yield f"{name} is {trained} trained, {untrained} untrained and {built:.2f} hand-built."

    def tables(self, arm: Arm, found: SubleqStatistics) -> Iterator[Table]:
        if "head_attention" in arm.analysis:
            run = arm.runs.run.iloc[0]
            roles = statistics.role_table(arm, run)
            rows = [
                [f"{x:.2f}" if isinstance(x, float) else str(x) for x in row]
                for row in roles.values
            ]
            yield Table(f"Head roles in {run}", [*roles.columns[:-1], "accuracy without"], rows)

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        return {x: arm.column(x) for x in ("step_acc", "k_off", "s_off") if x in arm.runs}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        changes = _changes_in_computers(arms)
        return {"trained_against_untrained": changes} if changes else {}

    def pooled_sentences(self, found: Mapping[Arm, SubleqStatistics]) -> Iterator[str]:
        for name, comparison in _changes_in_computers(found).items():
            yield f"Over all arms but reversal, training changes {name} by {change(comparison)}."

    def pooled_tables(self, found: Mapping[Arm, SubleqStatistics]) -> Iterator[Table]:
        columns = [*_BEHAVIOUR_STYLES, *_GEOMETRY]
        rows = [
            [arm.label, str(len(arm)), *(_cell(own.means, name) for name in columns)]
            for arm, own in found.items()
        ]
        title = "Means by arm, with 95% intervals for the geometry"
        yield Table(title, ["arm", "runs", *columns], rows, in_terminal=True)


def _changes_in_computers(arms: Iterable[Arm]) -> dict[str, stats.Comparison]:
    computers = [arm for arm in arms if arm.settings["instruction"] != "reverse"]
    return statistics.against_untrained(computers) if computers else {}


def _cell(means: Mapping[str, stats.Estimate], name: str) -> str:
    if name not in means or not math.isfinite(means[name].value):
        return ""
    if name in _GEOMETRY:
        return interval(means[name], ".2f")
    return f"{means[name].value:{_BEHAVIOUR_STYLES[name]}}"
