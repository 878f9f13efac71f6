"""The SUBLEQ study's reporter: what it is asked by the report."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from repuniv_jax import stats
from repuniv_jax.study import Arm, Part, Reporter, Response, Success
from repuniv_jax.subleq._report import drawings, parts, statistics
from repuniv_jax.subleq._report.glossary import TERMS
from repuniv_jax.subleq._report.statistics import SubleqStatistics

_RANGES = {
    "step_acc": ("The share of exact next states", ".2%"),
    "programs_passed": ("The number of programs that are exact at every step", ".0f"),
    "k_off": ("Trained k_off", ".2f"),
    "k_off_init": ("k_off at step 0", ".2f"),
}
_GEOMETRY = ("k_off", "k_off_init", "s_off")


class SubleqReporter(Reporter[SubleqStatistics]):
    curves = ("test_loss", "step_acc", "k_off")
    ranges = _RANGES
    pictures = (drawings.SCORES, drawings.OVERLAPS)
    glossary = TERMS

    def success(self, arm: Arm) -> Success:
        return Success("learned the step", statistics.has_learned(arm))

    def limits(self, name: str) -> tuple[float, float]:
        return (0, 1) if name in _GEOMETRY else super().limits(name)

    def is_mechanism(self, name: str) -> bool:
        return name in _GEOMETRY

    def statistics(self, arm: Arm) -> SubleqStatistics:
        return statistics.statistics(arm)

    def verdict(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[str]:
        return parts.verdict(list(found))

    def answer(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[str]:
        return parts.answer([arm.successful for arm in found if arm.successful])

    def parts(self, arm: Arm, found: SubleqStatistics) -> Iterable[Part]:
        return parts.of_arm(arm, found)

    def pooled_parts(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[Part]:
        return parts.across_arms(found)

    def responses(self, arm: Arm, found: SubleqStatistics) -> Iterator[Response]:
        yield Response("share of exact next states", found.means["step_acc"], ".1%")
        learned = found.among_learned.means if found.among_learned else {}
        for name in ("k_off", "s_off"):
            yield Response(f"mean {name}", learned.get(name, stats.mean_interval([])), ".2f")

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        return {x: arm.column(x) for x in ("step_acc", "k_off", "s_off") if x in arm.runs}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        changes = statistics.changes_in_computers(arm.successful for arm in arms)
        return {"learned_against_untrained": changes} if changes else {}
