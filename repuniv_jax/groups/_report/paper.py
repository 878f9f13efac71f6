"""Our runs beside those of Chughtai, Chan and Nanda (2023): their irreps, table and formula."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._report.features import irreps_of, key_table, task_of
from repuniv_jax.groups._report.statistics import AgainstPaper
from repuniv_jax.study import (
    FAILED,
    SIGNIFICANT,
    Arm,
    Part,
    Question,
    Sweeps,
    Table,
    canvas,
    differences_from_source,
    frame_table,
    interval,
    listed,
    number_text,
    shorten,
)
from repuniv_jax.study._shared_reporting import head_columns, heat_map, successful_with, write_above

S5_RUNS = 50
S5_KEY_COUNTS = {
    "sign": 49,
    "standard": 49,
    "standard_sign": 17,
    "[2,2,1]": 18,
    "[3,2]": 10,
    "[3,1,1]": 0,
}
"""In how many of the paper's 50 S5 MLPs each irrep is key."""

TABLE_COLUMNS = {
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
_MOST_OF_A_PIZZA, _LEAST_OF_A_CLOCK = 0.4, 0.6
_NEARLY_ALL_LOGITS = 0.99


def is_the_papers_problem(arm: Arm) -> bool:
    """Whether it is S5 and the paper's MLP, for which the paper has 50 seeds."""
    task = task_of(arm)
    is_their_mlp = task.model == "mlp" and task.is_shallow and not task.bias
    is_as_theirs = is_their_mlp and task.embedding == "learned" and task.boost == 1
    data = task.train_mask, task.split, task.label_noise, task.loss_name
    has_their_data = task.has_test_pairs and data == (None, "random", 0, "cross_entropy")
    return is_as_theirs and has_their_data and set(irreps_of(arm)) == set(S5_KEY_COUNTS)


def against_paper(arm: Arm) -> AgainstPaper | None:
    if not is_the_papers_problem(arm):
        return None
    key = key_table(arm.independent)
    rows = []
    for irrep, count in S5_KEY_COUNTS.items():
        theirs = np.arange(S5_RUNS) < count
        comparison = stats.compare_proportions(theirs, key[irrep])
        rows.append((irrep, count, key[irrep].sum(), *comparison))
    table = pd.DataFrame(rows, columns=["irrep", "paper", "ours", *stats.Comparison._fields])
    return AgainstPaper(
        runs=S5_RUNS,
        recipe_differences=differences_from_source(arm.study, [arm.settings]),
        irreps=table.assign(p_holm=stats.holm(table.p)),
        detectable=stats.detectable_difference(theirs, key[irrep], level=SIGNIFICANT / len(rows)),
    )


def about_their_irreps(found: AgainstPaper) -> Iterator[str]:
    theirs = f"in the paper's {found.runs} runs"
    differing = listed(list(found.irreps.irrep[found.irreps.p_holm < SIGNIFICANT]))
    if differing:
        yield f"How often {differing} is key differs significantly from how often it is {theirs}."
    else:
        yield (
            f"No irrep is significantly more or less common than {theirs}, though a gap of under "
            f"{100 * min(1, found.detectable):.0f} percentage points could go unseen."
        )
    if found.recipe_differences:
        yield f"These settings differ from the paper's: {listed(found.recipe_differences)}."


def table_part(arms: Sequence[Arm]) -> Part:
    """A single arm goes down the page, with its intervals. Several have a row each."""
    styles = {
        name: ".1%" if name.startswith("fve") else ".2g"
        for name in TABLE_COLUMNS
        if any(name in arm.analysis for arm in arms)
    }
    title = "The key irreps' share of each part"
    caption = (
        "Each percentage is the share of one part of the network that lies in its key irreps. All "
        "figures are means over the runs that generalised."
    )
    if len(arms) == 1:
        rows = [[TABLE_COLUMNS[x], interval(arms[0].mean(x), style)] for x, style in styles.items()]
        table = Table(title, ["part", "mean"], rows, caption=caption)
    else:
        means = _table_means(arms).assign(arm=[arm.label for arm in arms])
        columns = {"arm": "", **{name: TABLE_COLUMNS[name] for name in styles}}
        table = frame_table(title, means, columns, caption, formats=styles, most_rows=None)
    tables = [table._replace(in_opening=True)]
    return Part(Question.HOW, "The paper's table", tables=tables, is_folded=True)


def paper_table(results: Sweeps) -> Figure:
    """Draw the paper's table, with a row for each arm."""
    arms = successful_with("fve_hidden", results)
    means = _table_means(arms)
    is_share = means.columns.str.startswith("fve")
    styles = np.where(is_share, ".1%", ".3g")
    texts = [list(map(number_text, row, styles)) for row in means.to_numpy()]
    names = [f"{shorten(arm.label, 34)} ({len(arm)})" for arm in arms]
    figure, axes = canvas(height=0.8 + 0.3 * len(arms))
    heat_map(axes, np.where(is_share, means.fillna(0), 0), names, texts, vmax=1.1)
    head_columns(axes, [name.removeprefix("fve_").replace("_", "\n") for name in TABLE_COLUMNS])
    if not arms[0].successful:
        write_above(figure, "no run generalised", color=FAILED)
    return figure


def _table_means(arms: Sequence[Arm]) -> pd.DataFrame:
    return pd.DataFrame([arm.runs.reindex(columns=list(TABLE_COLUMNS)).mean() for arm in arms])


def formula_part(arm: Arm) -> Part:
    said: list[str] = []
    if "fve_equivariant" in arm.analysis:
        said += _about_characters(arm)
    if "distance_irrelevance" in arm.analysis:
        said.append(_about_pizza_and_clock(arm))
    return Part(Question.HOW, "What the paper's formula leaves out", said, is_folded=True)


def _about_characters(arm: Arm) -> Iterator[str]:
    """Characters explain all of a lookup table's logits, so only what lies beyond is evidence."""
    characters, order = arm.column("fve_logits"), arm.setting("group").order
    yield (
        f"The paper's formula, which is made of characters, explains "
        f"{interval(arm.mean('fve_logits'), '.0%')} of the logits. That alone is no evidence, "
        "since it explains all of a lookup table's logits too."
    )
    has_a_rest = characters < _NEARLY_ALL_LOGITS
    if has_a_rest.any() and len(set(arm.setting("group").classes)) < order:
        beyond = arm.column("fve_equivariant") - characters
        excess = beyond[has_a_rest] / (1 - characters[has_a_rest])
        yield (
            f"Of the rest, {interval(stats.mean_interval(excess, 0, 1), '.0%')} follows the wider "
            "pattern that Wu et al. (2024) predict from the circuits. By chance it would be "
            f"{max(order**-2, 1e-4):.2%} or less."
        )


def answer(arms: Sequence[Arm]) -> Iterator[str]:
    """Both kinds multiply with irreps, so the verdict alone would call them one method."""
    measured = [arm for arm in arms if "distance_irrelevance" in arm.analysis]
    values = np.array([x for arm in measured for x in arm.column("distance_irrelevance")])
    pizzas, clocks = values[values < _MOST_OF_A_PIZZA], values[values > _LEAST_OF_A_CLOCK]
    if len(pizzas) and len(clocks):
        yield (
            "They do not all do it the same way. On a scale from 0 for the pizza algorithm of "
            f"Zhong et al. to 1 for their clock, the score is about {np.median(pizzas):.2f} "
            f"for {len(pizzas)} of them, and about {np.median(clocks):.2f} for {len(clocks)}."
        )


def _about_pizza_and_clock(arm: Arm) -> str:
    # Runs may be of both kinds, which a mean would hide.
    values = arm.column("distance_irrelevance")
    spread = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (values.min(), values.max())))
    return (
        "Zhong et al. (2023) describe two ways to add in a cyclic group. In their pizza "
        "algorithm the right answer's logit depends on a - b, and in their clock it does not. "
        f"On a scale from 0 for the pizza to 1 for the clock, these runs are at {spread}."
    )
