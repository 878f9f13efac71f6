"""The SUBLEQ study's reporter: which findings it has, and in which order."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from repuniv_jax import stats
from repuniv_jax.study import Arm, Part, Reporter, Response, Success
from repuniv_jax.study._shared_reporting import successful_of
from repuniv_jax.subleq._report import exactness, heads, paths, places, pointing
from repuniv_jax.subleq._report.glossary import TERMS
from repuniv_jax.subleq._report.statistics import AmongLearned, SubleqStatistics, has_learned, means

_RANGES = {
    "step_acc": ("The share of exact next states", ".2%"),
    "programs_passed": ("The number of programs that are exact at every step", ".0f"),
    "k_off": ("Trained k_off", ".2f"),
    "k_off_init": ("k_off at step 0", ".2f"),
}
_GEOMETRY = ("k_off", "k_off_init", "s_off")
_SHARES = (
    "step_acc",
    "k_off",
    "k_off_init",
    "k_off_inputs",
    "s_off",
    "s_off_init",
    "quadratic_fit",
    "pointer_attention",
    "probe_r2",
    "probe_r2_init",
)


class SubleqReporter(Reporter[SubleqStatistics]):
    curves = ("test_loss", "step_acc", "k_off")
    ranges = _RANGES
    pictures = (pointing.SCORES, pointing.OVERLAPS)
    glossary = TERMS

    def success(self, arm: Arm) -> Success:
        return Success("learned the step", has_learned(arm.runs))

    def limits(self, name: str) -> tuple[float, float]:
        if name in _GEOMETRY:
            return 0, 1
        return super().limits(name)

    def is_mechanism(self, name: str) -> bool:
        return name in _GEOMETRY

    def statistics(self, arm: Arm) -> SubleqStatistics:
        return SubleqStatistics(
            means(arm, ["step_acc"]), exactness.mistakes(arm), _among_learned(arm.successful)
        )

    def verdict(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[str]:
        return exactness.verdict(list(found))

    def answer(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[str]:
        return pointing.answer(successful_of(found))

    def parts(self, arm: Arm, found: SubleqStatistics) -> Iterable[Part]:
        yield exactness.part(arm, found)
        learned = found.among_learned
        if learned:
            yield pointing.scores_part(learned)
            yield pointing.keys_part(arm, learned)
            yield from places.parts(arm.successful, learned)
            yield heads.part(arm)
            yield paths.part(learned)

    def pooled_parts(self, found: Mapping[Arm, SubleqStatistics]) -> Iterable[Part]:
        if len(found) > 1:
            yield exactness.overview_part(found)
        yield exactness.PROGRAMS_PART
        yield pointing.overlaps_part(list(found))
        yield pointing.FITS_PART
        yield pointing.FORMING_PART

    def responses(self, arm: Arm, found: SubleqStatistics) -> Iterator[Response]:
        yield Response("share of exact next states", found.means["step_acc"], ".1%")
        learned = found.among_learned.means if found.among_learned else {}
        for name in ("k_off", "s_off"):
            yield Response(f"mean {name}", learned.get(name, stats.mean_interval([])), ".2f")

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        return {x: arm.column(x) for x in ("step_acc", "k_off", "s_off") if x in arm.runs}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        changes = pointing.changes_in_computers(arms)
        if not changes:
            return {}
        return {"learned_against_untrained": changes}


def _among_learned(arm: Arm) -> AmongLearned | None:
    if not arm:
        return None
    found = AmongLearned(means(arm, _SHARES), pointing.against_untrained([arm]))
    if "k_off_of" not in arm.analysis:
        return found
    built = arm.analysis.sel(network="constructed").isel(run=0)
    return dataclasses.replace(
        found,
        constructed={name: built[f"{name}_of"].item() for name in ("k_off", "s_off")},
        levels={name: arm.column(name)[0] for name in ("welch_bound", "k_off_random")},
        lowest_accuracy_on_path=paths.lowest_accuracies(arm),
        mistakes=exactness.mistakes(arm),
        agreement=places.agreements(arm),
    )
