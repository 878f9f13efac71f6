"""The statistics as small tables of text, for the terminal and the report."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from repuniv_jax._findings import groups, subleq
from repuniv_jax._findings.arms import Arm
from repuniv_jax._findings.summary import Statistics
from repuniv_jax._findings.wording import as_set, change, interval

_MOST_ROWS = 30


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def key_irreps(found: Statistics) -> Table:
    """Among many irreps, those that are never key are left out."""
    paper = {row["irrep"]: row["paper"] for row in found.get("paper", {}).get("irreps", [])}
    shown = [row for row in found["irreps"] if row["count"] or len(found["irreps"]) <= 12]
    rows = [
        [row["feature"], _count(row), interval(row, ".0%")]
        + ([f"{paper[row['feature']]}/{found['paper']['runs']}"] if paper else [])
        for row in shown
    ]
    header = ["irrep", "key in", "share (95% Wilson)"] + ["paper"] * bool(paper)
    return Table("How often each irrep is key", header, rows)


def commonest_sets(found: Statistics, most: int) -> Table:
    rows = [[as_set(x["features"]), _count(x), interval(x, ".0%")] for x in found["sets"][:most]]
    return Table("The commonest sets", ["key irreps", "runs", "share (95% Wilson)"], rows)


def paper_table(arms: list[Arm]) -> Table:
    means = groups.paper_table(arms)
    rows = [
        [arm_label(arm), str(len(arm))]
        + [f"{x:.2%}" if "fve" in name else f"{x:.3g}" for name, x in means.loc[arm.name].items()]
        for arm in arms
    ]
    header = [name.removeprefix("fve_").removesuffix("_loss") for name in groups.TABLE_COLUMNS]
    title = "The paper's table: variance explained by the key irreps, then three losses"
    return Table(title, ["arm", "runs", *header], rows)


def subleq_table(arms: list[Arm], found: Statistics) -> Table:
    styles = {"step_acc": ".2%", "programs_passed": ".0f", "k_off": ".2f", "k_off_init": ".2f"}
    styles |= {"s_off": ".2f"}
    unknown = {"value": None}
    rows = [
        [arm_label(arm), str(len(arm))]
        + [_mean(found["arms"][arm.name]["means"].get(k, unknown), k, x) for k, x in styles.items()]
        for arm in arms
    ]
    return Table(
        "Means by arm, with 95% intervals for the geometry", ["arm", "runs", *styles], rows
    )


def comparisons(found: Statistics) -> Table:
    tested = [row for row in found["comparisons"] if row["p_holm"] is not None]
    rows = [
        [x["first"], x["second"], x["outcome"], change(x), x["test"], _p(x)]
        for x in _clearest(tested)
    ]
    header = ["from", "to", "outcome", "change (95%)", "test", "p (Holm)"]
    return Table(_titled("Arms compared", tested), header, rows)


def details(arm: Arm, found: Statistics) -> list[Table]:
    """The tables under an arm's figures."""
    tables = list(_group_details(found)) if arm.task == "group" else []
    if "head_attention" in arm.analysis:
        roles = subleq.role_table(arm, run := arm.runs.run.iloc[0])
        rows = [[f"{x:.2f}" if isinstance(x, float) else str(x) for x in r] for r in roles.values]
        tables.append(
            Table(f"Head roles in {run}", [*roles.columns[:-1], "accuracy without"], rows)
        )
    return [table for table in tables if table.rows]


def arm_label(arm: Arm) -> str:
    if arm.name != "all":
        return arm.name
    return f"{arm.group}-{arm.settings['model']}" if arm.task == "group" else "all runs"


def _group_details(found: Statistics) -> Iterator[Table]:
    yield commonest_sets(found, 10)
    yield _listed("Number of key irreps", found["n_key_irreps"], ["size", "count", "share"])
    columns = ["threshold", "mean_size", "distinct_sets", "agreement"]
    yield _listed("With other thresholds for a key irrep", found["thresholds"], columns)
    columns = ["first", "second", "both", "expected", "p_holm"]
    yield _listed("Irreps that are key together", found["co_occurrence"], columns)
    columns = ["first", "second", "first_earlier", "second_earlier", "tied"]
    columns += ["only_first", "only_second", "neither", "p_holm"]
    yield _listed("Order of learning", found.get("precedence", []), columns)
    columns = ["irrep", "predictor", "step", "auc", "chance_low", "chance_high", "p_holm"]
    yield _listed("Can the outcome be foreseen?", found.get("prediction", []), columns)
    columns = ["outcome", "factor", "share", "p_holm"]
    yield _listed("Variance explained by each seed", found.get("init_against_split", []), columns)

    both = found["same_solution"] | found["means"]
    names = {
        "cka": "CKA of two runs' neurons",
        "barrier_direct": "loss barrier between two runs",
        "barrier_matched": "the same after matching neurons",
        "coset_excess": "variance that cosets explain beyond chance",
    }
    rows = [
        [text, interval(both[name]), interval(both[f"untrained_{name}"])]
        for name, text in names.items()
        if name in both and f"untrained_{name}" in both
    ]
    if (tau := found.get("order_against_dimension", {})).get("value") is not None:
        rows.append(["Kendall's tau of learning step against dimension", interval(tau), ""])
    yield Table("Means with 95% intervals", ["", "trained", "untrained"], rows)


def _listed(title: str, records: list[dict[str, Any]], columns: list[str]) -> Table:
    def cell(record: dict[str, Any], column: str) -> str:
        value = record[column]
        if column in ("share", "p_holm"):
            return interval(record, ".0%") if column == "share" else _p(record)
        return "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)

    header = [column.replace("p_holm", "p (Holm)").replace("_", " ") for column in columns]
    rows = [[cell(record, column) for column in columns] for record in _clearest(records)]
    return Table(_titled(title, records), header, rows)


def _clearest(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if len(records) <= _MOST_ROWS:
        return records
    return sorted(records, key=lambda record: record.get("p", 1))[:_MOST_ROWS]


def _titled(title: str, records: list[dict[str, Any]]) -> str:
    more = f" (the clearest {_MOST_ROWS} of {len(records)}; all are in summary.json)"
    return title + more * (len(records) > _MOST_ROWS)


def _mean(estimate: dict[str, Any], name: str, style: str) -> str:
    if estimate["value"] is None:
        return ""
    return interval(estimate, style) if "off" in name else f"{estimate['value']:{style}}"


def _count(row: dict[str, Any]) -> str:
    return f"{row['count']}/{row['runs']}"


def _p(row: dict[str, Any]) -> str:
    return "< 0.001" if row["p_holm"] < 0.001 else f"{row['p_holm']:.3f}"
