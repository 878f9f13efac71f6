"""Which kinds of irrep the runs use, by dimension and type, so that groups can be compared."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax import stats
from repuniv_jax.groups._report.features import used_or_key
from repuniv_jax.groups._report.statistics import AmongGeneralised
from repuniv_jax.study import (
    Arm,
    Drawing,
    InputError,
    Part,
    Question,
    Sweeps,
    Table,
    arms_with,
    canvas,
    colours,
    error_bars,
    label_ticks,
    legend,
    literal,
)
from repuniv_jax.study._shared_reporting import counted, successful_of

_TYPES = {1: "real", 0: "complex", -1: "quaternionic"}
_MOST_ARMS_NAMED = 4


def _kinds_of(arm: Arm) -> pd.Series:
    """Each irrep's complex dimension and type, which mean the same in any group."""
    irreps = sorted(arm.setting("group").irreps[1:], key=lambda x: (x.degree, -x.indicator))
    return pd.Series({x.name: f"{x.degree}-d {_TYPES[x.indicator]}" for x in irreps})


def _kind_order(kind: str) -> tuple[int, int]:
    degree, name = kind.split("-d ")
    return int(degree), list(_TYPES.values()).index(name)


def used_by_kind(arm: Arm) -> pd.DataFrame:
    """How many irreps of each kind a run uses."""
    kinds = _kinds_of(arm)
    return used_or_key(arm)[kinds.index].T.groupby(kinds, sort=False).sum().T


def frequencies(arm: Arm) -> pd.DataFrame:
    counts, offered = used_by_kind(arm), _kinds_of(arm).value_counts()
    found = stats.frequencies(counts > 0, len(arm.independent))
    return found.assign(in_group=offered[counts.columns].values, mean_used=counts.mean().values)


def are_on_several_groups(arms: Sequence[Arm]) -> bool:
    """Counting only the arms that have a mechanism to show."""
    return len({arm.setting("group") for arm in arms if arm.successful}) > 1


def part(found: Mapping[Arm, AmongGeneralised]) -> Part:
    said = []
    if len(found) <= _MOST_ARMS_NAMED:
        said = [_sentence(arm, own.kinds) for arm, own in found.items()]
    title = "The same kinds of irrep in each group?"
    return Part(Question.SAME, title, said, BY_TYPE, [_table(found)])


def _sentence(arm: Arm, kinds: pd.DataFrame) -> str:
    used, offered = kinds.mean_used.sum(), kinds.in_group.sum()
    return f"In {arm.label}, the average run uses {used:.1f} of its group's {offered} irreps."


def _table(found: Mapping[Arm, AmongGeneralised]) -> Table:
    cells = {
        arm.label: {x.feature: f"{x.mean_used:.1f} of {x.in_group}" for x in own.kinds.itertuples()}
        for arm, own in found.items()
    }
    names = sorted({kind for own in cells.values() for kind in own}, key=_kind_order)
    rows = [[label, *(own.get(kind, "-") for kind in names)] for label, own in cells.items()]
    caption = (
        "A cell says how many of a group's irreps of one kind a run uses, on average. For example, "
        "2-d real stands for 2 x 2 matrices of real numbers. A dash means that the group has none."
    )
    return Table("Irreps used, by kind", ["arm", *names], rows, caption=caption)


def irreps_by_type(results: Sweeps) -> Figure:
    """Draw what share of its irreps of each dimension and type an arm uses, whatever its group."""
    arms = successful_of(arms_with(BY_TYPE.needs, results))
    if not arms:
        raise InputError("No run generalised, so no irreps are used. The report says what to try.")
    kinds = sorted({kind for arm in arms for kind in _kinds_of(arm)}, key=_kind_order)
    figure, axes = canvas(height=3)
    width, palette = 0.8 / len(arms), colours([arm.name for arm in arms])
    for number, arm in enumerate(arms):
        used, offered = used_by_kind(arm), _kinds_of(arm).value_counts()
        estimates = [stats.mean_interval(used[kind] / offered[kind], 0, 1) for kind in used]
        share, low, high = np.transpose(estimates)
        places = used.columns.map(kinds.index) - 0.4 + (number + 0.5) * width
        label = f"{literal(arm.label)} ({counted(len(arm), 'run')})"
        axes.bar(places, share, width, color=palette[arm.name], label=label)
        axes.bar(places, 1, width, color="#EEEEEE", edgecolor="white", zorder=0)
        error_bars(axes, places, low, high)
    label_ticks(axes.xaxis, kinds, upright_up_to=6)
    axes.set(ylim=(0, 1.02), ylabel="irreps used, of the group's")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    legend(figure, axes)
    return figure


BY_TYPE: Drawing = Drawing(
    "Irreps by dimension and type",
    irreps_by_type,
    "Irreps of different groups can be compared by the size of their matrices, and by the kind of "
    "number in them. A bar shows what share of such irreps a run uses. Grey marks the kinds that "
    "a group has.",
    needs="n_key_irreps",
    across_arms=True,
    when=lambda sweeps: are_on_several_groups(arms_with(BY_TYPE.needs, sweeps)),
)
