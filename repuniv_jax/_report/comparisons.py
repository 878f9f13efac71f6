"""Whether arms differ in any measure."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from repuniv_jax import stats
from repuniv_jax._core.task import GOAL_STEP
from repuniv_jax._report.arms import Arm
from repuniv_jax._report.formats import SIGNIFICANT, Row, change, counted, listed, range_over_arms
from repuniv_jax._report.parts import Part, Question, Table, frame_table

_MOST_ARMS_FOR_ALL_PAIRS = 6
_MOST_NAMED = 3
_COLUMNS = ["first", "second", "outcome", *stats.Comparison._fields]
# By whether the first arm, and the second, has runs that never arrived.
_BOUNDS = {(False, True): "lower", (True, False): "upper", (True, True): "neither"}


class _Contrast(NamedTuple):
    """One outcome in two arms. If they are paired, so are the values."""

    one: Arm
    other: Arm
    outcome: str
    before: np.ndarray
    after: np.ndarray
    paired: bool
    horizon: float | None  # for a time

    @property
    def names(self) -> tuple[str, str, str]:
        return self.one.name, self.other.name, self.outcome

    def compared(self) -> stats.Comparison:
        if self.before.dtype == bool:
            return stats.compare_proportions(self.before, self.after, paired=self.paired)
        if self.horizon is not None:
            return stats.compare_times(self.before, self.after, self.horizon, paired=self.paired)
        found = stats.compare_means(self.before, self.after, paired=self.paired)
        if self.outcome not in self.one.runs:
            return found
        reach = np.ptp(self.one.limits(self.outcome))
        return found._replace(low=np.maximum(found.low, -reach), high=np.minimum(found.high, reach))

    def bound(self) -> str:
        if self.horizon is None:
            return ""
        first, second = (not np.all(times <= self.horizon) for times in (self.before, self.after))
        return _BOUNDS.get((first, second), "")

    def detectable(self, level: float) -> float:
        return stats.detectable_difference(
            self.before, self.after, paired=self.paired, level=level, horizon=self.horizon
        )


def compare_fairly(arms: list[Arm]) -> pd.DataFrame:
    """Every outcome, with Holm's correction and each test's power.

    Mechanisms are compared only among the runs that succeeded.
    """
    contrasts: list[_Contrast] = []
    for one, other in _pairs([arm.independent for arm in arms]):
        is_mechanism = one.reporter.is_mechanism
        contrasts += [x for x in _contrasts(one, other) if not is_mechanism(x.outcome)]
        if one.successful and other.successful:
            of_successful = _contrasts(one.successful, other.successful)
            contrasts += [x for x in of_successful if is_mechanism(x.outcome)]
    table = pd.DataFrame([(*x.names, *x.compared()) for x in contrasts], columns=_COLUMNS)
    # What no run differs in is not tested, and so takes no power from the rest.
    is_constant = [len({*x.before, *x.after}) == 1 for x in contrasts]
    table["p"] = np.where(is_constant, np.nan, table.p)
    level = SIGNIFICANT / max(1, table.p.count())  # Holm's strictest step
    return table.assign(
        p_holm=stats.holm(table.p),
        first_runs=[len(x.before) for x in contrasts],
        second_runs=[len(x.after) for x in contrasts],
        is_share=[x.before.dtype == bool for x in contrasts],
        bound=[x.bound() for x in contrasts],
        horizon=[x.horizon for x in contrasts],
        detectable=[x.detectable(level) for x in contrasts],
    )


def _pairs(arms: list[Arm]) -> Iterator[tuple[Arm, Arm]]:
    """Every two arms of a study. Of many, each against the first on the same problem."""
    if len(arms) <= _MOST_ARMS_FOR_ALL_PAIRS:
        yield from ((x, y) for x, y in itertools.combinations(arms, 2) if x.study == y.study)
        return
    firsts: dict[tuple, Arm] = {}
    for arm in arms:
        problem = [arm.settings[name] for name in arm.naming[:1]]
        first = firsts.setdefault((arm.study, *problem), arm)
        if first is not arm:
            yield first, arm


def _contrasts(one: Arm, other: Arm) -> Iterator[_Contrast]:
    if len(one) + len(other) <= 2:
        return
    paired = set(one.seeds) == set(other.seeds) and one.seeds[0][0] is not None
    ours, theirs = _outcomes(one, other), _outcomes(other, one)
    for name, before in ours.items():
        if name not in theirs:
            continue
        after, horizon = theirs[name], None
        if name.endswith("_step") and before.dtype != bool:
            horizon = _horizon([one, other], np.concatenate([before, after]))
        if paired:
            after = after[[other.seeds.index(seeds) for seeds in one.seeds]]
        yield _Contrast(one, other, name, before, after, paired, horizon)


def _horizon(arms: Sequence[Arm], times: Float[np.ndarray, "runs"]) -> float:
    """A run that has arrived need not be watched further, so only the others limit it."""
    ends = np.concatenate([arm.column("final_step") for arm in arms])
    return ends[np.isnan(times)].min(initial=ends.max())


def _outcomes(arm: Arm, other: Arm) -> dict[str, np.ndarray]:
    found = {name: np.asarray(x) for name, x in arm.reporter.outcomes(arm, other).items()}
    if arm.goal_verb and arm.has_history:
        found[GOAL_STEP] = arm.column(GOAL_STEP)
    return found


def clearest_difference(found: pd.DataFrame) -> Iterator[str]:
    """For the top of a report."""
    clear = _significant(found)
    if len(clear):
        sentence = _about_change(clear.iloc[0])
        yield f"Among the arms' other measures, the clearest difference is this. {sentence}"


def part(found: pd.DataFrame) -> Part:
    said = list(_sentences(found.dropna(subset="p_holm")))
    return Part(Question.SAME, "Do the arms differ in any measure?", said, tables=[_table(found)])


def ranges_part(arms: Sequence[Arm]) -> Part:
    """A few sentences in place of each arm's, when there are too many to read."""
    said = [f"There are {sum(map(len, arms))} runs in {len(arms)} arms."]
    for reporter in dict.fromkeys(arm.reporter for arm in arms):
        for name, (subject, style) in reporter.ranges.items():
            own = [arm for arm in arms if arm.reporter is reporter and name in arm.runs]
            if reporter.is_mechanism(name):
                own = [arm.successful for arm in own]
            names = [arm.name for arm in own for _ in range(len(arm))]
            by_arm = pd.Series([x for arm in own for x in arm.column(name)], names, float)
            if by_arm.nunique() > 1:
                said.append(range_over_arms(subject, by_arm, style))
    return Part(Question.SAME, "The range over all arms", said)


def _significant(found: pd.DataFrame) -> pd.DataFrame:
    """The clearest first."""
    return found[found.p_holm < SIGNIFICANT].sort_values("p_holm", kind="stable")


def _sentences(tested: pd.DataFrame) -> Iterator[str]:
    if tested.empty:
        return
    clear = _significant(tested)
    verb = "are" if len(clear) > 1 else "is"
    yield (
        f"Of {counted(len(tested), 'comparison')} between arms, {len(clear) or 'none'} {verb} "
        "significant."
    )
    yield from map(_about_change, clear.head(_MOST_NAMED).to_dict("records"))
    if len(clear) < len(tested):
        yield from _about_power(tested.drop(clear.index), "The others" if len(clear) else "They")


def _about_change(row: Row) -> str:
    return (
        f"From {row['first']} to {row['second']}, {row['outcome']} changes by "
        f"{bounded_change(row)}."
    )


def _about_power(unclear: pd.DataFrame, subject: str) -> Iterator[str]:
    sizes = unclear.groupby("outcome", sort=False).detectable.min().dropna()
    shares = set(unclear.outcome[unclear.is_share])
    finite = sizes[np.isfinite(sizes)].head(_MOST_NAMED)
    if len(finite):
        gaps = [f"{_size_text(size, name in shares)} in {name}" for name, size in finite.items()]
        yield f"{subject} would probably miss a difference of less than {listed(gaps)}."
    hopeless = sizes.index[np.isinf(sizes)]
    if len(hopeless):
        named = ", ".join(hopeless[:_MOST_NAMED])
        if len(hopeless) > _MOST_NAMED:
            named += " and others"
        yield f"With so few runs, no difference in {named} could be significant. Raise seeds."


def _table(found: pd.DataFrame) -> Table:
    columns = {"first": "from", "second": "to", "outcome": "", "first_runs": "runs"}
    columns |= {"difference": "", "test": "", "p_holm": "", "detectable": "could find"}
    return frame_table(
        "Arms compared",
        found,
        columns,
        "Each change is the second arm minus the first. The last column is the smallest real "
        "difference that this many runs would find, four times in five.",
        says_nothing=found.p_holm.isna(),
        formats={
            "first_runs": lambda row: f"{row['first_runs']}, {row['second_runs']}",
            "difference": bounded_change,
            "detectable": lambda row: _size_text(row["detectable"], row["is_share"]),
        },
    )


def bounded_change(row: Row) -> str:
    """Where runs had not arrived, a difference in time is a bound."""
    text = change((row["difference"], row["low"], row["high"]))
    value, _, limits = text.removesuffix(")").partition(" (")
    low, _, high = limits.partition(" to ")
    match row["bound"]:
        case "lower" if limits:
            return f"at least {value} ({low} or more)"
        case "lower":
            return f"at least {value}"
        case "upper" if limits:
            return f"at most {value} ({high} or less)"
        case "upper":
            return f"at most {value}"
        case "neither":
            return f"an unknown amount: {text} if waiting ends at step {row['horizon']:,.0f}"
    return text


def _size_text(size: float, is_share: bool) -> str:
    """The size of a difference that could be found, to two digits."""
    if size == math.inf:
        return "none: too few runs"
    if not size > 0:
        return "-"
    if is_share:
        return f"{100 * size:.0f} points"
    decimals = 1 - math.floor(math.log10(size))
    return f"{round(size, decimals):,.{max(0, decimals)}f}"
