"""Whether the networks learned the step, which states they get wrong, and whole programs."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax.study import (
    Arm,
    Drawing,
    Part,
    Question,
    Sweeps,
    Table,
    arms_with,
    canvas,
    frame_table,
    interval,
    number_text,
)
from repuniv_jax.study._shared_reporting import (
    about_divergence,
    head_columns,
    heat_map,
    what_follows,
)
from repuniv_jax.subleq._report.statistics import SubleqStatistics, has_learned, programs_tried
from repuniv_jax.subleq._settings import GOOD_ACCURACY

_FEWEST_MISTAKES_NAMED = 10


def verdict(arms: Sequence[Arm]) -> Iterator[str]:
    runs = sum(map(len, arms))
    learned = sum(len(arm.successful) for arm in arms)
    is_computer = any(arm.settings["instruction"] != "reverse" for arm in arms)
    task = "act as a SUBLEQ computer" if is_computer else "reverse a state"
    criterion = f"the next state exactly right for at least {GOOD_ACCURACY:.0%} of held-out states"
    if learned:
        rest = what_follows(learned, runs)
        yield f"{learned} of {runs} networks learned to {task}: they get {criterion}.{rest}"
    else:
        yield f"No network learned to {task}: 0 of {runs} get {criterion}."
    yield from about_divergence(arms)
    lost = sum(map(_lost_the_step, arms))
    early = sum(map(_stopped_too_soon, arms))
    if lost:
        yield f"{lost} could do it at the start, and lost that in training. Try a lower lr."
    elif early:
        yield (
            f"stop_after ended {early} of them too soon: they had passed on the small sample that "
            "is measured in training, but fail on the larger one. Raise stop_after."
        )
    elif not learned and sum(arm.diverged for arm in arms) < runs:
        yield "Every step trains on fresh states, so nothing was memorised. Raise steps."


def _lost_the_step(arm: Arm) -> int:
    return int(np.sum(has_learned(arm.metrics.isel(step=0)) & ~has_learned(arm.runs)))


def _stopped_too_soon(arm: Arm) -> int:
    wait = arm.settings.get("stop_after")
    if not isinstance(wait, int):
        return 0
    has_stopped = arm.runs.final_step >= arm.runs.goal_step + wait
    return int(np.sum(has_stopped & ~has_learned(arm.runs)))


def mistakes(arm: Arm) -> pd.DataFrame | None:
    """A row for each kind of held-out state. Every run meets the same states."""
    if "states_wrong" not in arm.analysis:
        return None
    wrong, tried = arm.analysis.states_wrong, arm.analysis.states_tried.isel(run=0)
    shares = (wrong / tried).to_pandas()
    return pd.DataFrame(
        {
            "kind": tried.state_kind.values,
            "states": tried.values.astype(int),
            "mistakes": wrong.sum("run").values.astype(int),
            "share_wrong": shares.mean().to_numpy(),
            "worst_share": shares.max().to_numpy(),
        }
    )


def part(arm: Arm, found: SubleqStatistics) -> Part:
    accuracy = interval(found.means["step_acc"], ".3%")  # one wrong state must not read 100%
    said = [f"The next state is exactly right for {accuracy} of held-out states."]
    if "programs_passed" in arm.analysis:
        said.append(_about_programs(arm))
    tables = []
    by_kind = (found.among_learned or found).mistakes
    if by_kind is not None:
        tables.append(_mistakes_table(by_kind))
        if found.among_learned:
            said += _about_mistakes(by_kind)
    return Part(Question.LEARNED, "How exact they are", said, tables=tables)


def _about_programs(arm: Arm) -> str:
    fewest, most = arm.runs.programs_passed.min(), arm.runs.programs_passed.max()
    passed = f"from {fewest} to {most}" if fewest < most else str(most)
    return (
        f"Of {programs_tried(arm)} programs that no network was trained on, each runs {passed} "
        "without a wrong step."
    )


def _about_mistakes(found: pd.DataFrame) -> Iterator[str]:
    special, plain = found.iloc[:-1], found.iloc[-1]
    frequent = special[special.mistakes >= _FEWEST_MISTAKES_NAMED]
    if len(frequent):
        worst = frequent.loc[frequent.share_wrong.idxmax()]
        yield (
            f"The hardest kind of state is '{worst.kind}': {worst.share_wrong:.2%} are wrong, "
            f"against {number_text(plain.share_wrong, '.2%')} of those of no special kind."
        )


def _mistakes_table(found: pd.DataFrame) -> Table:
    columns = {"kind": "", "states": "", "mistakes": "mistakes in all runs"}
    columns |= {"share_wrong": "wrong", "worst_share": "in the worst run"}
    caption = (
        "Held-out states whose next state is not exact, in the runs that learned the step if any "
        "did. A state can be of several kinds."
    )
    formats = {"states": ",", "mistakes": ",", "share_wrong": ".2%", "worst_share": ".2%"}
    return frame_table("Mistakes by kind of state", found, columns, caption, formats=formats)


def overview_part(found: Mapping[Arm, SubleqStatistics]) -> Part:
    header = ["arm", "learned", "exact states", "exact programs", "k_off", "s_off"]
    rows = [_overview_row(arm, own) for arm, own in found.items()]
    filled = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    header, *rows = map(list, zip(*filled, strict=True))
    caption = "k_off and s_off are for the runs that learned the task." if "k_off" in header else ""
    table = Table("Means by arm", header, rows, in_terminal=True, caption=caption, in_opening=True)
    return Part(Question.LEARNED, "The arms side by side", tables=[table])


def _overview_row(arm: Arm, found: SubleqStatistics) -> list[str]:
    cells = dict.fromkeys(["step_acc", "programs_passed", "k_off", "s_off"], "")
    for name, style in (("step_acc", ".3%"), ("programs_passed", ".1f")):
        if name in found.means and math.isfinite(found.means[name].value):
            cells[name] = f"{found.means[name].value:{style}}"
    for name in ("k_off", "s_off"):
        if found.among_learned and name in found.among_learned.means:
            cells[name] = interval(found.among_learned.means[name], ".2f")
    return [arm.label, f"{len(arm.successful)}/{len(arm)}", *cells.values()]


def program_table(results: Sweeps) -> Figure:
    """Draw how many programs of each kind each network runs exactly."""
    arms = arms_with(_PROGRAMS.needs, results)
    passed = pd.concat([arm.analysis.kind_passed.to_pandas() for arm in arms])
    totals = arms[0].analysis.kind_total[0].to_pandas()
    passed["all"], totals["all"] = passed.sum(axis=1), totals.sum()
    failed = (1 - passed / totals).to_numpy() ** 0.5
    texts = [[f"{count:.0f}" for count in row] for row in passed.to_numpy()]
    figure, axes = canvas(height=0.8 + 0.26 * len(passed))
    heat_map(axes, failed, list(passed.index), texts, cmap="Oranges")
    head_columns(axes, [f"{kind}\nof {total:.0f}" for kind, total in totals.items()])
    return figure


_PROGRAMS = Drawing(
    "Programs",
    program_table,
    "Each row is one network, and a cell counts the programs of one kind that it runs without a "
    "single wrong step. Orange marks failures.",
    needs="kind_passed",
    across_arms=True,
)
PROGRAMS_PART = Part(Question.LEARNED, "Whole programs", drawing=_PROGRAMS)
