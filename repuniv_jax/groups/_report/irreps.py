"""Which irreps each run has, and whether all runs have the same ones."""

from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from repuniv_jax import stats
from repuniv_jax.groups._algebra.automorphisms import canonical_set, known_relabellings
from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD
from repuniv_jax.groups._report import paper
from repuniv_jax.groups._report.features import (
    by_irrep,
    has_generalised,
    irreps_of,
    key_table,
    used_or_key,
    used_table,
)
from repuniv_jax.groups._report.statistics import AmongGeneralised
from repuniv_jax.study import (
    FAILED,
    Arm,
    Drawing,
    Part,
    Question,
    Results,
    Table,
    canvas,
    colours,
    error_bars,
    frame_table,
    interval,
    label_ticks,
    legend,
    listed,
    pick_arm,
    pick_successful,
)
from repuniv_jax.study._shared_reporting import counted

_THRESHOLDS = (0.001, 0.002, KEY_THRESHOLD, 0.01, 0.02, 0.05, 0.1)
_NEARLY_ALL = 0.9
_MOST_NAMED = 4
_LONGEST_SET = 10
_MOST_SETS = 10
_MOST_ALWAYS_LISTED = 12
# From a pale blue that still shows against white, so that the weakest cells are the faintest.
_STRENGTHS = ListedColormap(mpl.colormaps["Blues"](np.linspace(0.15, 1, 128)))


def statistics(arm: Arm) -> dict[str, Any]:
    """This finding's fields of `AmongGeneralised`."""
    key, used = key_table(arm), used_table(arm)
    independent = len(arm.independent)
    found = {
        "irreps": stats.frequencies(key, independent),
        "sets": stats.set_frequencies(key, independent),
        "n_key_irreps": stats.size_frequencies(key, independent),
        "median_key_irreps": float(key.sum(axis=1).median()),
        "co_occurrence": stats.co_occurrence(key_table(arm.independent)),
        "thresholds": stats.threshold_sensitivity(by_irrep(arm, "similarity"), _THRESHOLDS),
    }
    if used is not None:
        found["used_irreps"] = stats.frequencies(used, independent).assign(
            only_key=(key & ~used).sum().values, only_used=(used & ~key).sum().values
        )
        found["used_sets"] = stats.set_frequencies(used, independent)
    return found


def agreements(arm: Arm) -> dict[str, stats.Estimate]:
    key, used = key_table(arm.independent), used_table(arm.independent)
    sets = [tuple(key.columns[row]) for row in key.to_numpy(bool)]
    found = {"same_irreps": stats.agreement(sets)}
    relabellings = known_relabellings(arm.setting("group"))
    if relabellings:
        classes = [canonical_set(names, relabellings) for names in sets]
        found["same_up_to_automorphism"] = stats.agreement(classes)
    if used is not None:
        found["same_used_irreps"] = stats.agreement(used.itertuples(index=False, name=None))
    return found


def answer(found: AmongGeneralised) -> Iterator[str]:
    """For the top of a report on one arm."""
    sets = found.sets if found.used_sets is None else found.used_sets
    if not sets.features.map(len).any() or _says_little(found):
        return
    commonest = _as_set(sets.features[0])
    agreement = found.universality.get("same_used_irreps", found.universality["same_irreps"])
    if found.runs == 1:
        yield f"Its irreps are: {commonest}."
    elif len(sets) == 1:
        yield f"All {found.runs} choose the same irreps: {commonest}."
    elif len(sets) == found.runs:
        yield "No two of them choose exactly the same irreps."
    elif np.isfinite(agreement.value):
        yield (
            "They do not all choose the same irreps: two of them pick exactly the same set "
            f"{interval(agreement, '.0%')} of the time."
        )
    else:
        yield "They do not all choose the same irreps."


def pooled_answer(arms: Sequence[Arm]) -> Iterator[str]:
    """For several arms, of runs that all generalised."""
    tables = [used_table(arm) for arm in arms if len(arm) > 1]
    known = [used for used in tables if used is not None]
    differing = sum(len(used.drop_duplicates()) > 1 for used in known)
    if differing:
        yield f"In {differing} of {len(known)} arms, the runs do not all choose the same irreps."


def _says_little(found: AmongGeneralised) -> bool:
    if found.used_irreps is not None:
        shares = found.used_irreps.share
    else:
        shares = found.irreps.share
        if shares.eq(1).all():
            return True
    return bool(shares.mean() > _NEARLY_ALL and len(shares) > _LONGEST_SET)


def _as_set(names: Sequence[str]) -> str:
    return listed(names, most=_LONGEST_SET) or "none"


def use_part(found: AmongGeneralised) -> Part:
    return Part(Question.HOW, "Which irreps each one uses", list(_about_use(found)), BY_RUN)


def _about_use(found: AmongGeneralised) -> Iterator[str]:
    if found.used_irreps is None:
        return
    used = found.used_irreps.set_index("feature")
    yield (
        "An irrep counts as used if some neurons work in it, and removing it clearly raises the "
        "loss. An irrep can be key without being used."
    )
    if not (used.only_key.any() or used.only_used.any()):
        yield "Here the key irreps are exactly the ones that are used."
    if used.only_key.any():
        yield f"These are key, but not shown to be used: {_with_counts(used.only_key)}."
    if used.only_used.any():
        yield f"These are used, but too faint to be key: {_with_counts(used.only_used)}."


def _with_counts(runs_by_irrep: pd.Series) -> str:
    counts = runs_by_irrep[runs_by_irrep > 0].sort_values(ascending=False, kind="stable")
    named = [f"{irrep} in {counted(runs, 'run')}" for irrep, runs in counts.items()]
    return listed(named, most=_MOST_NAMED)


def irrep_heatmap(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw each run's final logit similarity with each irrep."""
    chosen = pick_arm(results, arm, needs=BY_RUN.needs)
    key, failed = key_table(chosen), ~has_generalised(chosen)
    order = np.lexsort([*~key.to_numpy().T[::-1], failed])
    values = by_irrep(chosen, "similarity").where(key).iloc[order]
    row_height = 0.25 if len(key.columns) < 24 else 0.12
    figure, axes = canvas(height=min(11, 1.6 + len(key.columns) * row_height), of=chosen)
    norm = LogNorm(KEY_THRESHOLD, 1)
    image = axes.imshow(values.T, _STRENGTHS, norm, aspect="auto", interpolation="nearest")
    generalised = values.index[: np.sum(~failed)]
    _mark_disagreements(axes, key.loc[generalised], used_or_key(chosen).loc[generalised])
    names = [chosen.short_names[run].removeprefix("seed") for run in values.index]
    are_short = max(map(len, names)) < 3
    label_ticks(axes.xaxis, names, upright_up_to=24 if are_short else 5)
    axes.set(xlabel="run", ylabel="irrep")
    label_ticks(axes.yaxis, irreps_of(chosen))
    if failed.any():
        veil = {"facecolor": (1, 1, 1, 0.55), "edgecolor": FAILED, "hatch": "//", "lw": 0}
        axes.axvspan(len(generalised) - 0.5, len(key) - 0.5, **veil)
        axes.set_title("did not learn", loc="right", size="medium", color=FAILED)
    figure.colorbar(image, label="strength", pad=0.02, ticks=[0.01, 0.1, 1], format="{x:g}")
    return figure


def _mark_disagreements(axes: Axes, key: pd.DataFrame, used: pd.DataFrame) -> None:
    for marker, cells in (("x", key & ~used), ("o", used & ~key)):
        axes.plot(*np.nonzero(cells.to_numpy()), marker, color="black", ms=5, mfc="none")


def _by_run_caption(arm: Arm) -> str:
    caption = (
        "Each column is one run, numbered by its seed, and each row is one irrep. A cell is blue "
        "if that irrep shows in that network's answers, and darker means more strongly."
    )
    key, used = key_table(arm.successful), used_or_key(arm.successful)
    if (key & ~used).any(axis=None):
        caption += " A cross means that it shows, but the network does not need it."
    if (used & ~key).any(axis=None):
        caption += " A ring means that the network needs it, though it hardly shows."
    if len(arm.successful) < len(arm):
        caption += " The hatched runs have not generalised."
    return caption


BY_RUN = Drawing(
    "Irreps by run", irrep_heatmap, _by_run_caption, needs="n_key_irreps", shows_mechanism=True
)


def agreement_part(found: AmongGeneralised) -> Part:
    said = list(_about_agreement(found))
    if found.paper:
        said += paper.about_their_irreps(found.paper)
    tables = [_irreps_table(found), _sets_table(found.sets)]
    return Part(Question.SAME, "The same irreps?", said, _FREQUENCIES, tables)


def _about_agreement(found: AmongGeneralised) -> Iterator[str]:
    if _says_little(found):
        yield "Nearly every irrep is key in every run, as in a lookup table, so that says little."
        return
    chance = found.universality["same_irreps"]
    if np.isfinite(chance.value):
        yield f"Two runs have exactly the same key irreps {interval(chance, '.0%')} of the time."
    renamed = found.universality.get("same_up_to_automorphism", chance)
    if renamed.value > chance.value:
        yield (
            "Some irreps turn into each other when the group's elements are renamed. If those "
            f"count as the same, it is {interval(renamed, '.0%')}."
        )
    commonest = found.sets.iloc[0]
    if 1 < commonest["count"] < found.runs:
        yield (
            f"There are {len(found.sets)} different sets. The commonest is "
            f"{_as_set(commonest['features'])}, in {commonest['count']} of the {found.runs} runs."
        )


def _irreps_table(found: AmongGeneralised) -> Table:
    frame = found.irreps.assign(key_in=_out_of_runs(found.irreps))
    columns = {"feature": "irrep", "key_in": "", "share": ""}
    is_shown = (frame["count"] > 0) | (len(frame) <= _MOST_ALWAYS_LISTED)
    if found.used_irreps is not None:
        frame["used_in"] = _out_of_runs(found.used_irreps)
        columns["used_in"] = ""
        is_shown |= found.used_irreps["count"] > 0
    if found.paper:
        frame["paper"] = [f"{paper.S5_KEY_COUNTS[x]}/{paper.S5_RUNS}" for x in frame.feature]
        columns["paper"] = ""
    caption = f"The counts are of the {found.runs} runs that generalised."
    return frame_table("Each irrep", frame, columns, caption, ~is_shown, most_rows=None)


def _sets_table(sets: pd.DataFrame) -> Table:
    frame = sets.assign(key_irreps=sets.features.map(_as_set), runs=_out_of_runs(sets))
    caption = "Each row counts the runs that have exactly that set."
    if len(sets) > _MOST_SETS:
        caption += f" Another {len(sets) - _MOST_SETS} sets occur."
    columns = ["key_irreps", "runs", "share"]
    return frame_table("The commonest sets", frame.head(_MOST_SETS), columns, caption)


def _out_of_runs(frequencies: pd.DataFrame) -> pd.Series:
    return frequencies["count"].astype(str) + "/" + frequencies.runs.astype(str)


def irrep_frequencies(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw how often each irrep is key."""
    chosen = pick_successful(results, arm, needs=_FREQUENCIES.needs)
    irreps = irreps_of(chosen)
    ours = stats.frequencies(key_table(chosen), len(chosen.independent))
    figure, axes = canvas(of=chosen)
    has_paper = paper.is_the_papers_problem(chosen)
    shift, width = (0.2, 0.38) if has_paper else (0, 0.7)
    places = np.arange(len(irreps)) - shift
    axes.bar(places, ours.share, width, color=list(colours(irreps).values()))
    error_bars(axes, places, ours.low, ours.high)
    used = used_or_key(chosen).mean().to_numpy()
    differs = used != ours.share.to_numpy()
    if chosen.successful and differs.any():
        diamonds = {"color": "white", "mec": "black", "ms": 6, "zorder": 3, "clip_on": False}
        axes.plot(places[differs], used[differs], "D", label="used", **diamonds)
    if has_paper:
        theirs = [stats.wilson(paper.S5_KEY_COUNTS[irrep], paper.S5_RUNS) for irrep in irreps]
        share, low, high = np.transpose(theirs)
        axes.bar(places + 2 * shift, share, width, color="#CCCCCC", label="the paper's 50 seeds")
        error_bars(axes, places + 2 * shift, low, high)
    legend(figure, axes)
    label_ticks(axes.xaxis, irreps)
    axes.set(ylim=(0, 1.02), ylabel="runs in which it is key")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.margins(x=0.01)
    return figure


def _frequencies_caption(arm: Arm) -> str:
    caption = "A bar shows the share of runs in which an irrep is key, and its line the interval."
    if not key_table(arm.successful).equals(used_or_key(arm.successful)):
        caption += " Where fewer or more runs really use it, a diamond marks how many do."
    if paper.is_the_papers_problem(arm):
        caption += " The paper's 50 runs are in grey."
    return caption


_FREQUENCIES = Drawing(
    "How often each irrep is key",
    irrep_frequencies,
    _frequencies_caption,
    needs="n_key_irreps",
    shows_mechanism=True,
)
