"""The SUBLEQ study's findings, in plain sentences, under the report's questions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from repuniv_jax import stats
from repuniv_jax.study import Arm, Part, Question, Table, change, interval, listed
from repuniv_jax.subleq._report import drawings, mistakes, places, statistics
from repuniv_jax.subleq._report.networks import labels
from repuniv_jax.subleq._report.statistics import Mechanism, SubleqStatistics
from repuniv_jax.subleq._settings import GOOD_ACCURACY, RESCALING

_COLLAPSED, _LEAST_FIT_OF_A_HILL, _LEAST_ATTENTION = 0.5, 0.5, 0.5
_learned, _how, _same, _when = (partial(Part, question) for question in Question)


def verdict(arms: Sequence[Arm]) -> Iterator[str]:
    runs, learned = sum(map(len, arms)), sum(len(arm.successful) for arm in arms)
    is_computer = any(arm.settings["instruction"] != "reverse" for arm in arms)
    task = "act as a SUBLEQ computer" if is_computer else "reverse a state"
    criterion = f"the next state exactly right for at least {GOOD_ACCURACY:.0%} of held-out states"
    if learned:
        rest = f" What follows is about {'those' if learned > 1 else 'that one'}." * (
            learned < runs
        )
        yield f"{learned} of {runs} networks learned to {task}: they get {criterion}.{rest}"
    else:
        yield f"No network learned to {task}: 0 of {runs} get {criterion}."
    if diverged := sum(arm.diverged for arm in arms):
        yield f"{diverged} of {runs} diverged. Try a lower lr."
    if lost := sum(map(_lost_the_step, arms)):
        yield f"{lost} could do it at the start, and lost that in training. Try a lower lr."
    elif early := sum(map(_stopped_too_soon, arms)):
        yield (
            f"stop_after ended {early} of them too soon: they had passed on the small sample that "
            "is measured in training, but fail on the larger one. Raise stop_after."
        )
    elif not learned and diverged < runs:
        yield "Every step trains on fresh states, so nothing was memorised. Raise steps."


def _stopped_too_soon(arm: Arm) -> int:
    if not isinstance(wait := arm.settings.get("stop_after"), int):
        return 0
    has_stopped = arm.runs.final_step >= arm.runs.goal_step + wait
    return int(np.sum(has_stopped & ~statistics.has_learned(arm)))


def answer(arms: Sequence[Arm]) -> Iterator[str]:
    """Of runs that all learned the step."""
    analysed = [arm for arm in arms if "pointer_attention" in arm.analysis]
    if not analysed:
        return
    fit, attention = (
        np.concatenate([x.column(name) for x in analysed])
        for name in ("quadratic_fit", "pointer_attention")
    )
    is_pointing = attention >= _LEAST_ATTENTION
    hills = np.sum(is_pointing & (fit >= _LEAST_FIT_OF_A_HILL))
    spikes = is_pointing.sum() - hills
    who = "All of them" if is_pointing.all() else f"{is_pointing.sum()} of the {len(fit)}"
    verb = "reads" if is_pointing.sum() == 1 < len(fit) else "read"
    yield f"{who} {verb} a memory cell with an attention head that points at it."
    if spikes and hills:
        yield (
            f"{hills} point with a smooth hill of scores, as a hand-built network does, and "
            f"{spikes} with a sharp spike."
        )
    elif spikes:
        yield (
            "They point with a sharp spike of scores, where a hand-built network has a smooth hill."
        )
    elif hills:
        yield "They point with a smooth hill of scores, as a hand-built network does."


def of_arm(arm: Arm, found: SubleqStatistics) -> Iterator[Part]:
    counts = (found.among_learned or found).mistakes
    tables = [] if counts is None else [mistakes.mistakes_table(counts)]
    yield _learned("How exact they are", list(_about_exactness(arm, found)), tables=tables)
    if not (learned := found.among_learned):
        return
    yield _how("How a head finds a memory cell", list(_about_pointing(learned)), drawings.SCORES)
    yield _how("How much the keys overlap", list(_about_keys(arm, learned)), drawings.KEYS)
    if learned.agreement:
        said, table = list(_about_probes(arm, learned)), places.places_table(arm.successful)
        yield _how("Where each quantity is computed", said, drawings.PLACES, [table])
        yield _same("In the same places?", list(places.about_agreement(learned.agreement)))
    yield _how("What each head reads", (), drawings.HEADS, list(_roles(arm)), is_folded=True)
    said = list(_about_interpolation(learned.lowest_accuracy_on_path or {}))
    yield _same("The same as the hand-built network?", said, drawings.PATHS)


def across_arms(found: Mapping[Arm, SubleqStatistics]) -> Iterator[Part]:
    if len(found) > 1:
        yield _learned("The arms side by side", tables=[_means_by_arm(found)])
    yield _learned("Whole programs", drawing=drawings.PROGRAMS)
    said = list(_about_change([arm.successful for arm in found])) if len(found) > 1 else []
    yield _same("The same overlap in every network?", said, drawings.OVERLAPS, is_folded=not said)
    yield _same("Two measures of pointing", drawing=drawings.FITS, is_folded=True)
    yield _when("How the pointing heads form", drawing=drawings.OVER_TIME)


def _about_exactness(arm: Arm, found: SubleqStatistics) -> Iterator[str]:
    accuracy = interval(found.means["step_acc"], ".3%")  # one wrong state must not read 100%
    yield f"The next state is exactly right for {accuracy} of held-out states."
    if "programs_passed" in arm.analysis:
        fewest, most = arm.runs.programs_passed.min(), arm.runs.programs_passed.max()
        passed = f"from {fewest} to {most}" if fewest < most else str(most)
        yield (
            f"Of {statistics.programs_tried(arm)} programs that no network was trained on, each "
            f"runs {passed} without a wrong step."
        )
    if found.among_learned and found.among_learned.mistakes is not None:
        yield from mistakes.about_mistakes(found.among_learned.mistakes)


def _about_pointing(found: Mechanism) -> Iterator[str]:
    if {"pointer_attention", "quadratic_fit"} <= found.means.keys():
        attention, fit = (
            interval(found.means[x], ".0%") for x in ("pointer_attention", "quadratic_fit")
        )
        yield (
            f"The pointing heads put {attention} of their attention on the right cell. In the "
            "hand-built network, the score falls off around that cell as a parabola. In these "
            f"networks, a parabola explains {fit} of how it falls off."
        )


def _about_keys(arm: Arm, found: Mechanism) -> Iterator[str]:
    for name, built in (found.constructed or {}).items():
        trained, before = (interval(found.means[x], ".2f") for x in (name, f"{name}_init"))
        yield (
            f"After training, {name} is {trained}. It is {before} {labels(arm)['untrained']}, and "
            f"{built:.2f} in the hand-built network."
        )


def _about_probes(arm: Arm, found: Mechanism) -> Iterator[str]:
    trained, before = (interval(found.means[x], ".2f") for x in ("probe_r2", "probe_r2_init"))
    yield (
        "To run an instruction, a network must carry mem[a] and mem[b] out of their cells. Probes "
        f"find those values elsewhere with an R² of {trained}, against {before} "
        f"{labels(arm)['untrained']}."
    )


def _about_interpolation(lowest: Mapping[str, stats.Estimate]) -> Iterator[str]:
    """The post takes a collapse on the way from the hand-built network to show two mechanisms."""
    known = {path: found for path, found in lowest.items() if math.isfinite(found.value)}
    if not {"constructed", "rescaled"} <= known.keys():
        return
    built, control = known["constructed"], known["rescaled"]
    yield (
        "On a straight line from the hand-built weights to a trained network's, accuracy falls to "
        f"{interval(built, '.0%')}. As a control, we start from that same trained network, with "
        f"some weights scaled by {RESCALING} in a way that keeps its function. Accuracy then falls "
        f"to {interval(control, '.0%')}."
    )
    if built.value > _COLLAPSED:
        yield "There is no collapse, so nothing here tells the two mechanisms apart."
    elif control.value > _COLLAPSED:
        yield "So a change of scale of that size does not explain the collapse."
    else:
        yield "Scale alone is enough for a collapse, so this does not show two mechanisms."


def _about_change(arms: Sequence[Arm]) -> Iterator[str]:
    arms = statistics.computers(arms)
    if changes := statistics.changes_in_computers(arms):
        seeds = len({seed for arm in arms for seed, _ in arm.seeds})
        yield (
            f"Over {sum(map(len, arms))} networks, training changes "
            f"{listed([f'{name} by {change(x)}' for name, x in changes.items()])}. Networks from "
            f"one seed count as one, which leaves {seeds}."
        )


def _roles(arm: Arm) -> Iterator[Table]:
    if "head_attention" in arm.analysis:
        roles = statistics.role_table(arm, run := arm.successful.runs.run.iloc[0])
        rows = [
            [f"{x:.2f}" if isinstance(x, float) else str(x) for x in row] for row in roles.values
        ]
        header = [*roles.columns[:-1], "accuracy without"]
        caption = (
            "Each row says what a head reads, from which position, and how well the network does "
            "without it."
        )
        yield Table(f"The heads of {run}", header, rows, caption=caption)


def _means_by_arm(found: Mapping[Arm, SubleqStatistics]) -> Table:
    def cell(means: Mapping[str, stats.Estimate], name: str, style: str) -> str:
        return (
            f"{means[name].value:{style}}"
            if name in means and math.isfinite(means[name].value)
            else ""
        )

    rows = []
    for arm, own in found.items():
        learned = own.among_learned.means if own.among_learned else {}
        cells = [cell(own.means, "step_acc", ".3%"), cell(own.means, "programs_passed", ".1f")]
        cells += [interval(learned[x], ".2f") if x in learned else "" for x in ("k_off", "s_off")]
        rows.append([arm.label, f"{len(arm.successful)}/{len(arm)}", *cells])
    header = ["arm", "learned", "exact states", "exact programs", "k_off", "s_off"]
    caption = "The last two columns are for the runs that learned the task."
    return Table("Means by arm", header, rows, in_terminal=True, caption=caption, in_opening=True)


def _lost_the_step(arm: Arm) -> int:
    had_it = arm.metrics.step_acc.isel(step=0).values >= GOOD_ACCURACY
    return int(np.sum(had_it & ~statistics.has_learned(arm)))
