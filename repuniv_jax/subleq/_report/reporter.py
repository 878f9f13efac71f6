"""The SUBLEQ study's reporter: its sentences and tables."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from repuniv_jax import stats
from repuniv_jax.study import Arm, Reporter, Response, Success, Table, change, interval
from repuniv_jax.subleq._report import mistakes, places, statistics
from repuniv_jax.subleq._report.drawings import DRAWINGS
from repuniv_jax.subleq._report.networks import labels, starts_untrained
from repuniv_jax.subleq._report.statistics import SubleqStatistics
from repuniv_jax.subleq._settings import GOOD_ACCURACY, RESCALING

_RANGES = {
    "step_acc": ("The share of exact next states", ".2%"),
    "programs_passed": ("The number of programs that are exact at every step", ".0f"),
    "k_off": ("Trained k_off", ".2f"),
    "k_off_init": ("k_off at step 0", ".2f"),
}
_BEHAVIOUR_STYLES = {"step_acc": ".3%", "programs_passed": ".1f"}
_GEOMETRY = ("k_off", "k_off_init", "s_off")
_COLLAPSED = 0.5


class SubleqReporter(Reporter[SubleqStatistics]):
    curves = ("test_loss", "step_acc", "k_off")
    ranges = _RANGES
    figures = DRAWINGS

    def success(self, arm: Arm) -> Success:
        return Success("learned the step", statistics.has_learned(arm))

    def limits(self, name: str) -> tuple[float, float]:
        return (0, 1) if name in _GEOMETRY else super().limits(name)

    def is_mechanism(self, name: str) -> bool:
        return name in _GEOMETRY

    def statistics(self, arm: Arm) -> SubleqStatistics:
        return statistics.statistics(arm)

    def verdict(self, found: Mapping[Arm, SubleqStatistics]) -> Iterator[str]:
        runs, learned = sum(map(len, found)), sum(len(arm.successful) for arm in found)
        criterion = f"{GOOD_ACCURACY:.0%} of next states exact"
        if not learned:
            yield f"No run learned the step ({criterion}), so there is no mechanism to report."
        else:
            yield f"{learned} of {runs} learned the step ({criterion})."
        if 0 < learned < runs:
            yield f"Findings on mechanism rest on {'those' if learned > 1 else 'that'} {learned}."
        diverged = sum(arm.diverged for arm in found)
        if diverged:
            yield f"{diverged} of {runs} diverged. Try a lower lr."
        lost = sum(_lost_the_step(arm) for arm in found)
        if lost:
            yield f"{lost} started with it, and lost it in training. Try a lower lr."
        elif not learned and diverged < runs:
            yield "Training data is fresh at every step, so nothing was memorised. Raise steps."

    def sentences(self, arm: Arm, found: SubleqStatistics) -> Iterator[str]:
        accuracy = interval(found.means["step_acc"], ".3%")  # one wrong state must not read 100%
        yield f"The next state is exact for {accuracy} of held-out states."
        if "programs_passed" in arm.analysis:
            fewest, most = arm.runs.programs_passed.min(), arm.runs.programs_passed.max()
            passed = f"{fewest} to {most}" if fewest < most else str(most)
            tried = statistics.programs_tried(arm)
            yield f"{passed} of the {tried} programs are exact at every step."
        if not (learned := found.among_learned):
            return
        if learned.mistakes is not None:
            yield from mistakes.about_mistakes(learned.mistakes)
        before = labels(arm)["untrained"]
        for name, built in (learned.constructed or {}).items():
            trained, untrained = (interval(learned.means[x], ".2f") for x in (name, f"{name}_init"))
            yield f"{name} is {trained} trained, {untrained} {before} and {built:.2f} hand-built."
        yield from _about_interpolation(learned.lowest_accuracy_on_path or {})
        if learned.agreement:
            trained, untrained = (
                interval(learned.means[x], ".2f") for x in ("probe_r2", "probe_r2_init")
            )
            yield f"Probes for the fetched values reach R² {trained}, and {untrained} {before}."
            yield from places.about_agreement(learned.agreement)

    def tables(self, arm: Arm, found: SubleqStatistics) -> Iterator[Table]:
        if (counts := (found.among_learned or found).mistakes) is not None:
            yield mistakes.mistakes_table(counts)
        if found.among_learned and found.among_learned.agreement:
            yield places.places_table(arm.successful)
        if "head_attention" in arm.analysis and arm.successful:
            run = arm.successful.runs.run.iloc[0]
            roles = statistics.role_table(arm, run)
            rows = [
                [f"{x:.2f}" if isinstance(x, float) else str(x) for x in row]
                for row in roles.values
            ]
            header = [*roles.columns[:-1], "accuracy without"]
            caption = "What each head reads, from which position, and the accuracy without it."
            yield Table(f"Head roles in {run}", header, rows, caption=caption)

    def responses(self, arm: Arm, found: SubleqStatistics) -> Iterator[Response]:
        yield Response("share of exact next states", found.means["step_acc"], ".1%")
        learned = found.among_learned.means if found.among_learned else {}
        for name in ("k_off", "s_off"):
            yield Response(f"mean {name}", learned.get(name, stats.mean_interval([])), ".2f")

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        return {x: arm.column(x) for x in ("step_acc", "k_off", "s_off") if x in arm.runs}

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        changes = _changes_in_computers(arm.successful for arm in arms)
        return {"learned_against_untrained": changes} if changes else {}

    def pooled_sentences(self, found: Mapping[Arm, SubleqStatistics]) -> Iterator[str]:
        arms = _computers(arm.successful for arm in found)
        seeds = len({seed for arm in arms for seed, _ in arm.seeds})
        if changes := _changes_in_computers(arms):
            listed = " and ".join(f"{name} by {change(x)}" for name, x in changes.items())
            yield (
                f"Training changes {listed}, over {sum(map(len, arms))} computers that learned "
                f"the step. Those from one seed count as one, which leaves {seeds}."
            )

    def pooled_tables(self, found: Mapping[Arm, SubleqStatistics]) -> Iterator[Table]:
        rows = []
        for arm, own in found.items():
            learned = own.among_learned.means if own.among_learned else {}
            cells = [_cell(own.means, name) for name in _BEHAVIOUR_STYLES]
            cells += [_cell(learned, name) for name in _GEOMETRY]
            rows.append([arm.label, f"{len(arm.successful)}/{len(arm)}", *cells])
        header = ["arm", "learned", *_BEHAVIOUR_STYLES, *_GEOMETRY]
        caption = "The geometry is that of the runs that learned the step, with 95% intervals."
        yield Table("Means by arm", header, rows, in_terminal=True, caption=caption)


def _about_interpolation(lowest: Mapping[str, stats.Estimate]) -> Iterator[str]:
    """The post takes a collapse on the way from the hand-built network to show two mechanisms."""
    known = {path: found for path, found in lowest.items() if math.isfinite(found.value)}
    if not {"constructed", "rescaled"} <= known.keys():
        return
    built, control = known["constructed"], known["rescaled"]
    if built.value > _COLLAPSED:
        meaning = "Accuracy does not collapse, so nothing here tells the two mechanisms apart."
    elif control.value > _COLLAPSED:
        meaning = "A change of scale of that size does not explain the collapse."
    else:
        meaning = "Scale alone is enough for a collapse, so this does not show two mechanisms."
    yield (
        "On a straight line from the hand-built weights, accuracy falls to "
        f"{interval(built, '.0%')}. From the network's own weights, rescaled by {RESCALING} to the "
        f"same function, it falls to {interval(control, '.0%')}. {meaning}"
    )


def _lost_the_step(arm: Arm) -> int:
    had_it = arm.metrics.step_acc.isel(step=0).values >= GOOD_ACCURACY
    return int(np.sum(had_it & ~statistics.has_learned(arm)))


def _computers(arms: Iterable[Arm]) -> list[Arm]:
    """The arms that were taught to compute, from untrained weights."""
    return [x for x in arms if x and x.settings["instruction"] != "reverse" and starts_untrained(x)]


def _changes_in_computers(arms: Iterable[Arm]) -> dict[str, stats.Comparison]:
    computers = _computers(arms)
    return statistics.against_untrained(computers) if computers else {}


def _cell(means: Mapping[str, stats.Estimate], name: str) -> str:
    if name not in means or not math.isfinite(means[name].value):
        return ""
    if name in _GEOMETRY:
        return interval(means[name], ".2f")
    return f"{means[name].value:{_BEHAVIOUR_STYLES[name]}}"
