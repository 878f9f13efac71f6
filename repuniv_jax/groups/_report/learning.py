"""Whether the runs generalised and when, and if not, why not and what to change."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._advice import remedy
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._analysis.outcomes import Outcome, judged_accuracy, outcomes
from repuniv_jax.groups._report.features import (
    SETTINGS,
    has_generalised,
    has_test_pairs,
    used_or_key,
)
from repuniv_jax.groups._report.statistics import GroupStatistics
from repuniv_jax.study import (
    PALETTE,
    Arm,
    Drawing,
    Part,
    Question,
    Sweeps,
    Table,
    arms_with,
    canvas,
    interval,
    legend,
    number_text,
    step_axis,
    time_to_goal,
    waiting_caption,
    waiting_curves,
)
from repuniv_jax.study._shared_reporting import counted, what_follows

_MOST_ACCURACY_BY_ROTE = 0.5
_WHAT_HAPPENED = {
    Outcome.MEMORISED: "memorised the training pairs, and stalled at {test} on the held-out ones",
    Outcome.UNFITTED: "never learned even the training pairs, and stalled at {train} on those",
    Outcome.IMPROVING: "still improving, at {train} on the training pairs and {test} on the others",
    Outcome.RELAPSED: "had learned the task, but fell back to {test} on the held-out pairs",
    Outcome.FITTED: "had no pair left that the starting weights had not been trained on",
}


def outcomes_of(arm: Arm) -> list[Outcome]:
    return outcomes(arm.results.metrics.sel(run=list(arm.runs.run)))


def verdict(arms: Sequence[Arm]) -> Iterator[str]:
    tested = [arm for arm in arms if has_test_pairs(arm)]
    untested = [arm for arm in arms if not has_test_pairs(arm)]
    for alike in (tested, untested):
        if alike:
            yield _headline(alike)
            yield from _about_failures(alike)


def _headline(arms: Sequence[Arm]) -> str:
    runs = sum(map(len, arms))
    generalised = sum(len(arm.successful) for arm in arms)
    count = f"{generalised} of {counted(runs, 'network')}"
    least = f"{GROK_ACCURACY:.0%}"
    groups = {str(arm.setting("group")) for arm in arms}
    where = f"the group {groups.pop()}" if len(groups) == 1 else "their groups"
    verb = "divide" if all(x.setting("operation") == "quotient" for x in arms) else "multiply"
    if not has_test_pairs(arms[0]):
        return (
            f"{count} get at least {least} of the table of {where} right. No pair is known to be "
            "held-out, so they may have memorised it."
        )
    if not generalised:
        return (
            f"No network learned to {verb} in {where}: {count} get {least} of the held-out pairs "
            "right."
        )
    return (
        f"{count} learned to {verb} in {where}: they get at least {least} of the held-out pairs "
        f"right.{what_follows(generalised, runs)}"
    )


def _about_failures(arms: Sequence[Arm]) -> Iterator[str]:
    runs = pd.concat(
        [arm.runs.assign(outcome=outcomes_of(arm), place=place) for place, arm in enumerate(arms)],
        ignore_index=True,
    )
    runs["test_acc"] = judged_accuracy(runs)
    failed = runs[~np.concatenate([has_generalised(arm) for arm in arms])]
    # Where some arms worked, those show the way better than advice does.
    needs_advice = len(arms) == 1 or len(failed) == len(runs)
    advised = set()
    for outcome in map(Outcome, failed.outcome.value_counts().index):
        alike = failed[failed.outcome == outcome]
        happened = _what_happened(outcome, alike, has_test_pairs(arms[0]))
        sentence = f"{len(alike)} of {len(runs)} {happened}."
        nearest = alike.sort_values("test_acc").iloc[-1]
        arm = arms[nearest.place]
        advice = needs_advice and _advice(outcome, arm, nearest)
        if advice and advice not in advised:
            advised.add(advice)
            if len(arms) > 1:
                advice += f", starting from {arm.name}"
            sentence += f" Try {advice}."
        yield sentence
    are_imported = all(init is None for arm in arms for init, _ in arm.seeds)
    if are_imported and len(failed) == len(runs):
        yield (
            "If you expected better, check the order of the group's elements, and give operation= "
            "or norm= where the file does not."
        )


def _advice(outcome: Outcome, arm: Arm, run: pd.Series) -> str | None:
    """Only a run that was trained here, to its last step, shows what to change."""
    planned = arm.results.settings(run.run).get("steps", 0)
    if outcome.is_success or not arm.has_history or run.final_step < planned:
        return None
    settings = {name: arm.setting(name) for name in (*arm.settings, *SETTINGS)}
    return remedy(outcome, settings | {"steps": int(run.final_step)})


def _what_happened(outcome: Outcome, alike: pd.DataFrame, is_tested: bool) -> str:
    if outcome is Outcome.DIVERGED:
        return "diverged"
    if not is_tested:
        happened = f"ended with {_typical(alike.test_acc)} of all pairs right"
        if outcome is Outcome.IMPROVING:
            happened += ", and rising"
        return happened
    train, test = _typical(alike.train_acc), _typical(alike.test_acc)
    happened = _WHAT_HAPPENED[outcome].format(train=train, test=test)
    if alike.test_acc.median() > _MOST_ACCURACY_BY_ROTE:
        happened = happened.replace("memorised", "fitted")
    if outcome is Outcome.IMPROVING:
        verb = "were" if len(alike) > 1 else "was"
        return f"{verb} {happened}"
    return happened


def _typical(accuracies: pd.Series) -> str:
    # Rounded down, so that 98.8% does not read as the 99% that it missed.
    percent = math.floor(round(100 * float(accuracies.median()), 2))
    if len(accuracies) > 1 and percent < 100:
        return f"about {percent}%"
    return f"{percent}%"


def overview_part(found: Mapping[Arm, GroupStatistics]) -> Part:
    header = [
        "arm",
        "generalised",
        "mechanism",
        "median grok step",
        "irreps used",
        "the other runs",
    ]
    rows = [_overview_row(arm, own) for arm, own in found.items()]
    caption = (
        "Under mechanism, rebuilt and irreps both mean that a run multiplies with irreps, and "
        "rebuilt is the stricter test. Irreps used is a mean over the runs that generalised."
    )
    table = Table("The arms", header, rows, in_terminal=True, caption=caption, in_opening=True)
    return Part(Question.LEARNED, "The arms side by side", tables=[table])


def _overview_row(arm: Arm, found: GroupStatistics) -> list[str]:
    verdicts, step, used = "", "-", "-"
    if found.grokking:
        step = number_text(found.grokking.median.value, ",.0f")
    if found.among_generalised:
        judged = found.among_generalised.mechanisms or {}
        verdicts = ", ".join(f"{count} {name}" for name, count in judged.items() if count)
        used = f"{used_or_key(arm.successful).sum(axis=1).mean():.1f}"
    failures = ", ".join(f"{n} {x}" for x, n in found.outcomes.items() if not x.is_success)
    return [arm.label, f"{found.generalised}/{len(arm)}", verdicts, step, used, failures]


def grokking_part(arm: Arm, grokking: stats.Survival | None) -> Part:
    said = []
    if grokking and grokking.events:
        said.append(time_to_goal(grokking, "grokked"))
    if grokking and grokking.events > 1:
        first, last = np.nanquantile(arm.column("grok_step"), [0, 1])
        said.append(f"The first did so at step {first:,.0f}, and the last at step {last:,.0f}.")
    return Part(Question.LEARNED, "When they grokked", said)


def waiting_part(arms: Sequence[Arm]) -> Part:
    is_alone = len(arms) == 1
    return Part(Question.LEARNED, "The wait for grokking", drawing=_WAITING, is_folded=is_alone)


def survival_curves(results: Sweeps) -> Figure:
    """Draw the share of runs that have not yet grokked."""
    arms = [arm for arm in arms_with("n_key_irreps", results) if has_test_pairs(arm)]
    return waiting_curves(arms, "grok_step", "not yet grokked")


_WAITING = Drawing(
    "Time to grok",
    survival_curves,
    lambda sweeps: waiting_caption(arms_with("n_key_irreps", sweeps), "grok_step", "grokked"),
    needs="grok_step",
    needs_history=True,
    across_arms=True,
)


def wrong_labels_part(arm: Arm) -> Part:
    return Part(Question.LEARNED, "The wrong labels", list(about_wrong_labels(arm)), _CORRUPTED)


def about_wrong_labels(arm: Arm) -> Iterator[str]:
    if "corrupted_label_acc" in arm.analysis:
        taught, true = (interval(arm.mean(f"corrupted_{x}_acc"), ".0%") for x in ("label", "true"))
        yield (
            f"{arm.setting('label_noise'):.0%} of the training pairs had a wrong label. At the "
            f"end, the networks repeat that label for {taught} of those pairs, and give the true "
            f"answer for {true}."
        )


def _corrupted_pairs(arm: Arm) -> Figure:
    figure, axes = canvas(height=2.8, of=arm)
    for name, label, colour in (
        ("corrupted_label_acc", "the wrong label", PALETTE[1]),
        ("corrupted_true_acc", "the true answer", PALETTE[0]),
    ):
        lines = axes.plot(arm.metrics.step, arm.metrics[name].T, color=colour, lw=0.9, alpha=0.7)
        lines[0].set_label(label)
    step_axis(axes, float(arm.metrics.step[-1]))
    axes.set(ylabel="share of those pairs", ylim=(-0.03, 1.03))
    legend(figure, axes)
    return figure


_CORRUPTED = Drawing(
    "The wrongly labelled pairs",
    _corrupted_pairs,
    "For the pairs that were given a wrong label, one line for each run shows how often it "
    "repeats that label, and another how often it gives the true answer.",
    needs="corrupted_label_acc",
    needs_history=True,
)


def left_out_part(reasons: Mapping[str, str]) -> Part:
    rows = [[measures, reason] for measures, reason in reasons.items()]
    caption = "These measures do not apply here, so their cells in runs.csv are empty."
    table = Table("Left out", ["measures", "why"], rows, caption=caption)
    return Part(Question.HOW, "What was not measured", tables=[table], is_folded=True)
