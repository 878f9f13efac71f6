"""Whether the runs generalised, and if not, why not and what to change."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from repuniv_jax.groups._advice import remedy
from repuniv_jax.groups._analysis.definitions import GROK_ACCURACY
from repuniv_jax.groups._analysis.outcomes import Outcome, judged_accuracy
from repuniv_jax.groups._report.features import SETTINGS, has_generalised, has_test_pairs
from repuniv_jax.groups._report.statistics import outcomes_of
from repuniv_jax.study import Arm

_MOST_ACCURACY_BY_ROTE = 0.5
_WHAT_HAPPENED = {
    Outcome.MEMORISED: "memorised the training pairs, and stalled at {test} on the held-out ones",
    Outcome.UNFITTED: "never learned even the training pairs, and stalled at {train} on those",
    Outcome.IMPROVING: "still improving, at {train} on the training pairs and {test} on the others",
    Outcome.RELAPSED: "had learned the task, but fell back to {test} on the held-out pairs",
    Outcome.FITTED: "had no pair left that the starting weights had not been trained on",
}


def verdict(arms: Sequence[Arm]) -> Iterator[str]:
    for are_tested in (True, False):
        if alike := [arm for arm in arms if has_test_pairs(arm) == are_tested]:
            yield from _verdict(alike)


def _verdict(arms: Sequence[Arm]) -> Iterator[str]:
    runs = pd.concat(
        [arm.runs.assign(outcome=outcomes_of(arm), place=place) for place, arm in enumerate(arms)],
        ignore_index=True,
    )
    runs["test_acc"] = judged_accuracy(runs)
    failed = runs[~np.concatenate([has_generalised(arm) for arm in arms])]
    yield _headline(arms, len(runs) - len(failed), len(runs))
    # Where some arms worked, those show the way better than advice does.
    needs_advice = len(arms) == 1 or len(failed) == len(runs)
    advised = set()
    for outcome in map(Outcome, failed.outcome.value_counts().index):
        alike = failed[failed.outcome == outcome]
        sentence = _what_happened(outcome, alike, len(runs), has_test_pairs(arms[0]))
        nearest = alike.sort_values("test_acc").iloc[-1]
        arm = arms[nearest.place]
        planned = arm.results.settings(nearest.run).get("steps", 0)
        has_failed = not outcome.is_success and nearest.final_step >= planned
        if needs_advice and arm.has_history and has_failed:
            settings = {name: arm.setting(name) for name in (*arm.settings, *SETTINGS)}
            advice = remedy(outcome, settings | {"steps": int(nearest.final_step)})
            where = f", starting from {arm.name}" if len(arms) > 1 else ""
            sentence += "" if advice in advised else f" Try {advice}{where}."
            advised.add(advice)
        yield sentence
    is_imported = all(init is None for arm in arms for init, _ in arm.seeds)
    if is_imported and len(failed) == len(runs):
        yield (
            "If you expected better, check the order of the group's elements, and give operation=, "
            "activation= or norm= where the file does not."
        )


def _headline(arms: Sequence[Arm], generalised: int, runs: int) -> str:
    groups = {str(arm.setting("group")) for arm in arms}
    where = f"the group {groups.pop()}" if len(groups) == 1 else "their groups"
    verb = "divide" if all(x.setting("operation") == "quotient" for x in arms) else "multiply"
    count, least = f"{generalised} of {runs} network{'s' * (runs > 1)}", f"{GROK_ACCURACY:.0%}"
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
    rest = f" What follows is about {'those' if generalised > 1 else 'that one'}." * (
        generalised < runs
    )
    return (
        f"{count} learned to {verb} in {where}: they get at least {least} of the held-out pairs "
        f"right.{rest}"
    )


def _what_happened(outcome: Outcome, alike: pd.DataFrame, runs: int, is_tested: bool) -> str:
    def typical(column: str) -> str:
        # Rounded down, so that 98.8% does not read as the 99% that it missed.
        share = math.floor(round(100 * float(alike[column].median()), 2))
        return "about " * (len(alike) > 1 and share < 100) + f"{share:.0f}%"

    if outcome is Outcome.DIVERGED:
        return f"{len(alike)} of {runs} diverged."
    if not is_tested:
        still = ", and rising" * (outcome is Outcome.IMPROVING)
        return f"{len(alike)} of {runs} ended with {typical('test_acc')} of all pairs right{still}."
    happened = _WHAT_HAPPENED[outcome].format(train=typical("train_acc"), test=typical("test_acc"))
    if alike.test_acc.median() > _MOST_ACCURACY_BY_ROTE:
        happened = happened.replace("memorised", "fitted")
    if outcome is Outcome.IMPROVING:
        happened = f"{'were' if len(alike) > 1 else 'was'} {happened}"
    return f"{len(alike)} of {runs} {happened}."
