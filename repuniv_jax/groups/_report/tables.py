"""The group study's statistics as small tables of text."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from repuniv_jax.groups._analysis.definitions import KEY_THRESHOLD
from repuniv_jax.groups._report import lottery
from repuniv_jax.groups._report.features import kind_order, used_or_key
from repuniv_jax.groups._report.sentences import as_set, percent
from repuniv_jax.groups._report.statistics import (
    TABLE_COLUMNS,
    GroupStatistics,
    Mechanism,
    table_means,
)
from repuniv_jax.stats import Estimate
from repuniv_jax.study import Arm, Table, frame_table, interval, number_text

_MOST_IRREPS_ALWAYS_LISTED, _MOST_SETS = 12, 10


_PAPERS_COLUMNS = {
    "fve_embed_a": "embedding of a",
    "fve_embed_b": "embedding of b",
    "fve_unembed": "unembedding",
    "fve_hidden": "neurons",
    "fve_hidden_ab": "neurons, part about ab",
    "fve_logits": "logits",
    "test_loss": "test loss",
    "excluded_loss": "loss without the circuit",
    "restricted_loss": "loss of the circuit alone",
}


def left_out(found: GroupStatistics) -> Table:
    rows = [[measures, reason] for measures, reason in found.left_out.items()]
    caption = "These measures do not apply here, so their cells in runs.csv are empty."
    return Table("Left out", ["measures", "why"], rows, caption=caption)


def overview(found: Mapping[Arm, GroupStatistics]) -> Table:
    rows = []
    for arm, own in found.items():
        failures = [f"{n} {x}" for x, n in own.outcomes.items() if not x.is_success]
        step = number_text(own.grokking.median.value if own.grokking else math.nan, ",.0f")
        used = used_or_key(arm.successful).sum(axis=1).mean() if arm.successful else math.nan
        judged = own.among_generalised.mechanisms if own.among_generalised else None
        verdicts = ", ".join(f"{n} {x}" for x, n in (judged or {}).items() if n)
        counts = [f"{own.generalised}/{len(arm)}", verdicts, step, number_text(used, ".1f")]
        rows.append([arm.label, *counts, ", ".join(failures)])
    header = [
        "arm",
        "generalised",
        "mechanism",
        "median grok step",
        "irreps used",
        "the other runs",
    ]
    caption = (
        "Under mechanism, rebuilt and irreps both mean that a run multiplies with irreps, and "
        "rebuilt is the stricter test. Irreps used is a mean over the runs that generalised."
    )
    return Table("The arms", header, rows, in_terminal=True, caption=caption, in_opening=True)


def kinds(found: Mapping[Arm, GroupStatistics]) -> Table:
    cells: dict[str, dict[str, str]] = {}
    for arm, own in found.items():
        if own.among_generalised:
            cells[arm.label] = {
                row["feature"]: f"{row['mean_used']:.1f} of {row['in_group']}"
                for _, row in own.among_generalised.kinds.iterrows()
            }
    names = sorted({kind for own in cells.values() for kind in own}, key=kind_order)
    rows = [[label, *(own.get(kind, "-") for kind in names)] for label, own in cells.items()]
    caption = (
        "A cell says how many of a group's irreps of one kind a run uses, on average. For example, "
        "2-d real stands for 2 x 2 matrices of real numbers. A dash means that the group has none."
    )
    return Table("Irreps used, by kind", ["arm", *names], rows, caption=caption)


def paper_table(arms: list[Arm]) -> Table:
    """A single arm goes down the page, with its intervals. Several have a row each."""
    styles = {name: ".1%" if "fve" in name else ".2g" for name in TABLE_COLUMNS}
    names = [name for name in TABLE_COLUMNS if any(name in arm.analysis for arm in arms)]
    caption = (
        "Each percentage is the share of one part of the network that lies in its key irreps. All "
        "figures are means over the runs that generalised."
    )
    if len(arms) == 1:
        header = ["part", "mean"]
        rows = [[_PAPERS_COLUMNS[x], interval(arms[0].mean(x), styles[x])] for x in names]
    else:
        header = ["arm", *(_PAPERS_COLUMNS[name] for name in names)]
        rows = [
            [arm.label, *(number_text(means[x], styles[x]) for x in names)]
            for arm, (_, means) in zip(arms, table_means(arms).iterrows(), strict=True)
        ]
    return Table(
        "The key irreps' share of each part", header, rows, caption=caption, in_opening=True
    )


def _irreps(found: Mechanism) -> Table:
    key = found.irreps.set_index("feature")
    columns = {
        "key in": key.apply(_count, axis=1),
        "share": key.apply(percent, axis=1),
    }
    is_shown = (key["count"] > 0) | (len(key) <= _MOST_IRREPS_ALWAYS_LISTED)
    caption = f"The counts are of the {found.runs} runs that generalised."
    if found.used_irreps is not None:
        used = found.used_irreps.set_index("feature")
        columns["used in"], is_shown = used.apply(_count, axis=1), is_shown | (used["count"] > 0)
    if found.paper:
        counts = found.paper.irreps.set_index("irrep").paper
        columns["paper"] = counts.astype(str) + f"/{found.paper.runs}"
    cells = pd.DataFrame(columns, index=key.index).reset_index()
    shown, folded = (cells[rows.values].values.tolist() for rows in (is_shown, ~is_shown))
    header = ["irrep", *columns]
    return Table("Each irrep", header, shown, caption=caption, folded=folded)


def _commonest_sets(found: Mechanism) -> Table:
    commonest = found.sets.head(_MOST_SETS).iterrows()
    rows = [[as_set(row["features"]), _count(row), percent(row)] for _, row in commonest]
    caption = "Each row counts the runs that have exactly that set."
    if len(found.sets) > _MOST_SETS:
        caption += f" Another {len(found.sets) - _MOST_SETS} sets occur."
    return Table("The commonest sets", ["key irreps", "runs", "share"], rows, caption=caption)


def of_irreps(found: Mechanism) -> Iterator[Table]:
    yield _irreps(found)
    yield _commonest_sets(found)
    columns = {"size": "key irreps", "count": "runs", "share": ""}
    yield frame_table("How many key irreps a run has", found.n_key_irreps, columns)
    yield frame_table(
        "With other thresholds for a key irrep",
        found.thresholds,
        {
            "threshold": "",
            "mean_size": "key irreps",
            "distinct_sets": "different sets",
            "agreement": "",
        },
        f"The paper calls an irrep key if its strength in the logits is above {KEY_THRESHOLD}. "
        "Agreement is how often two runs have the same set.",
        says_nothing=_like_the_papers(found.thresholds),
    )
    yield frame_table(
        "Irreps that are key together",
        together := found.co_occurrence,
        {
            "first": "irrep",
            "second": "other irrep",
            "both": "runs with both",
            "expected": "by chance",
            "p_holm": "",
        },
        "If the two irreps had nothing to do with each other, the two counts would be about equal.",
        says_nothing=(together.both - together.expected).abs() <= 1,
    )


def of_order(found: Mechanism) -> Iterator[Table]:
    if (order := found.precedence) is not None:
        yield frame_table(
            "Which of two irreps comes first",
            order,
            {
                "first": "irrep",
                "second": "other irrep",
                "first_earlier": "earlier in",
                "second_earlier": "later in",
                "tied": "",
                "p_holm": "",
            },
            "The counts are of the runs that learned both."
            + _about_dimension(found.order_against_dimension),
            says_nothing=(order.first_earlier - order.second_earlier).abs() <= 2,
        )


def of_foresight(found: Mechanism) -> Iterator[Table]:
    if found.prediction is not None:
        yield frame_table(
            "Can a run's irreps be foreseen?",
            found.prediction,
            {
                "irrep": "",
                "predictor": "",
                "step": "",
                "auc": "AUC",
                "chance_high": "luck reaches",
                "p_holm": "",
            },
            "Each row tries to predict whether a run ends with an irrep, from what is known at one "
            "step. An AUC counts only if it is above what luck reaches with this many runs.",
        )
    if found.neuron_prediction is not None:
        yield lottery.prediction_table(found.neuron_prediction)
    if (shares := found.init_against_split) is not None:
        yield frame_table(
            "How much each seed decides",
            shares,
            ["outcome", "factor", "runs", "share", "p_holm"],
            "A share is of the variance between runs. Any value within its interval is possible.",
        )


def _about_dimension(tau: Estimate | None) -> str:
    if not tau or not math.isfinite(tau.value):
        return ""
    return (
        f" On a scale where 1 means that smaller irreps always come first, and 0 that size does "
        f"not matter, the runs are at {interval(tau, '.2f')}."
    )


def _like_the_papers(thresholds: pd.DataFrame) -> pd.Series:
    is_the_papers = thresholds.threshold == KEY_THRESHOLD
    return (thresholds.mean_size == thresholds.mean_size[is_the_papers].item()) & ~is_the_papers


def _count(row: pd.Series) -> str:
    return f"{row['count']:.0f}/{row['runs']:.0f}"
