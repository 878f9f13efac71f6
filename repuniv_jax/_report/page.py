"""report.html: findings, figures and tables in one file that works offline."""

import base64
import io
import re
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from repuniv_jax._core.files import write_atomically
from repuniv_jax._report import sentences
from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.figures import TIME_TO_GOAL, TRAINING_CURVES
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.grid_figures import draw_grid, grid_caption
from repuniv_jax._report.reporter import Drawing, Table
from repuniv_jax._report.saved import SavedSweep
from repuniv_jax._report.tables import comparisons_table

_MOST_ARMS_DRAWN = 16
_DOTS_PER_INCH = 120
_INTERVAL = re.compile(r"\(\S+ (to \S+|or more|or less)\)")


def write_report(results: Sweeps, path: Path | str) -> None:
    """Write the HTML report on one sweep, or the comparison of several."""
    sweeps = [results] if isinstance(results, SavedSweep) else list(results)
    write_page(sweeps, Findings.of(sweeps), Path(path))


def write_page(sweeps: Sequence[SavedSweep], findings: Findings, path: Path) -> None:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    write_atomically(path, environment.from_string(source).render(_contents(sweeps, findings)))


def _contents(sweeps: Sequence[SavedSweep], findings: Findings) -> dict[str, Any]:
    tables = [
        x for reporter, own in findings.by_reporter.items() for x in reporter.pooled_tables(own)
    ]
    tables = _shown([*tables, comparisons_table(findings.fair_comparisons)])
    is_small = len(findings.arms) <= sentences.MOST_ARMS_DESCRIBED
    leading = [table for table in tables if table.in_opening and is_small and not findings.grid]
    describes_each_arm = is_small and len(findings.arms) > 1 and not (leading or findings.grid)
    opening = sentences.opening(findings)
    return {
        "title": " and ".join(results.folder.resolve().name for results in sweeps),
        "sweeps": [_provenance(results) for results in sweeps],
        "success": _how_many_succeeded(findings.arms),
        "opening": opening,
        "has_intervals": describes_each_arm or any(map(_INTERVAL.search, opening)),
        "opening_tables": leading,
        "opens_with_each_arm": describes_each_arm,
        "figures": _pictures_across_arms(sweeps, findings),
        "tables": [table for table in tables if table not in leading],
        "most_arms_drawn": _MOST_ARMS_DRAWN,
        "arms": [
            _section(arm, findings, is_drawn=place < _MOST_ARMS_DRAWN)
            for place, arm in enumerate(findings.arms)
        ],
    }


def _how_many_succeeded(arms: Sequence[Arm]) -> str:
    """`all`, `some`, `none` or `unknown`, which sets the colour of the verdict."""
    outcomes = {bool(x) for arm in arms if arm.success for x in arm.success.runs}
    if any(arm.diverged for arm in arms):
        outcomes |= {False} | {True for arm in arms if not arm.success and arm.diverged < len(arm)}
    if len(outcomes) == 1:
        return "all" if True in outcomes else "none"
    return "some" if outcomes else "unknown"


def _pictures_across_arms(sweeps: Sequence[SavedSweep], findings: Findings) -> list[dict[str, str]]:
    pictures, drawings = [], list[Drawing]()
    if grid := findings.grid:
        title = "Phase diagram" if len(grid.axes) == 2 else "Response curves"
        pictures.append(_picture(Drawing(title, draw_grid, grid_caption), grid))
    for reporter, own in findings.by_reporter.items():
        across = [TIME_TO_GOAL, *(x for x in reporter.figures if x.across_arms)]
        drawings += [x for x in across if x not in drawings and any(_fits(x, arm) for arm in own)]
    return pictures + [_picture(x, sweeps) for x in drawings if not x.when or x.when(sweeps)]


def _section(arm: Arm, findings: Findings, *, is_drawn: bool) -> dict[str, Any]:
    drawings = [drawing for drawing in arm.reporter.figures if not drawing.across_arms]
    if TRAINING_CURVES not in drawings:
        drawings.append(TRAINING_CURVES)
    drawings = [x for x in drawings if is_drawn and arm.diverged < len(arm) and _fits(x, arm)]
    return {
        "name": arm.name,
        "success": _how_many_succeeded([arm]),
        "tally": arm.success and f"{len(arm.successful)} of {len(arm)} {arm.success.verb}",
        "findings": sentences.about_arm(arm, findings),
        "figures": [_picture(x, arm) for x in drawings if not x.when or x.when(arm)],
        "tables": _shown(arm.reporter.tables(arm, findings.own[arm])),
    }


def _fits(drawing: Drawing, arm: Arm) -> bool:
    if drawing.shows_mechanism and not (arm := arm.successful):
        return False
    return drawing.needs in arm.analysis and (arm.has_history or not drawing.needs_history)


def _shown(tables: Iterable[Table]) -> list[Table]:
    return [table for table in tables if table.in_report and (table.rows or table.folded)]


def _picture(drawing: Drawing, source: object) -> dict[str, str]:
    caption = drawing.caption(source) if callable(drawing.caption) else drawing.caption
    return {"title": drawing.title, "caption": caption, "png": _as_png(drawing.draw(source))}


def _as_png(figure: Figure) -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    return base64.b64encode(png.getvalue()).decode()


def _provenance(results: SavedSweep) -> dict[str, Any]:
    summary = results.summary
    return {
        "name": results.folder.resolve().name,
        "runs": len(results.runs),
        "step": int(results.runs.final_step.max()),
        "is_finished": summary["finished"],
        "recipe": summary.get("recipe"),
        "differences": summary.get("differences_from_paper", []),
        "device": summary.get("device") or {},
        "precision": summary.get("precision"),
        "versions": summary.get("versions", {}),
    }
