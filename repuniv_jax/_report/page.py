"""report.html: findings, figures and tables in one file that works offline."""

import base64
import io
from collections.abc import Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from repuniv_jax._core.atomic import write_atomically
from repuniv_jax._report import sentences
from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.figures import TIME_TO_GOAL, TRAINING_CURVES
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.reporter import Drawing, Table
from repuniv_jax._report.tables import comparisons_table
from repuniv_jax._results import Results

_MOST_ARMS_DRAWN = 16
_MOST_ARMS_IN_OPENING = 4
_DOTS_PER_INCH = 120


def write_report(results: Sweeps, path: Path | str) -> None:
    """Write the report on one sweep, or the comparison of several.

    Args:
        results: One sweep's results, or a list of several.
        path: The HTML file to write.

    Returns:
        Nothing.
    """
    sweeps = [results] if isinstance(results, Results) else list(results)
    write_page(sweeps, Findings.of(sweeps), Path(path))


def write_page(sweeps: Sequence[Results], findings: Findings, path: Path) -> None:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    write_atomically(path, environment.from_string(source).render(_contents(sweeps, findings)))


def _contents(sweeps: Sequence[Results], findings: Findings) -> dict[str, Any]:
    drawings, tables = [], list[Table]()
    for reporter, own in findings.by_reporter.items():
        across = [TIME_TO_GOAL, *(x for x in reporter.figures if x.across_arms)]
        drawings += [x for x in across if x not in drawings and any(_fits(x, arm) for arm in own)]
        tables += reporter.pooled_tables(own)
    has_many_arms = len(findings.arms) > _MOST_ARMS_IN_OPENING
    return {
        "title": " and ".join(results.folder.resolve().name for results in sweeps),
        "sweeps": [_provenance(results) for results in sweeps],
        "overview": sentences.about_many(findings) if has_many_arms else [],
        "findings": sentences.across_arms(findings),
        "figures": [_picture(drawing, sweeps) for drawing in drawings],
        "tables": _shown([*tables, comparisons_table(findings.comparisons)]),
        "most_arms_drawn": _MOST_ARMS_DRAWN,
        "arms": [
            _section(arm, findings, is_drawn=place < _MOST_ARMS_DRAWN)
            for place, arm in enumerate(findings.arms)
        ],
    }


def _section(arm: Arm, findings: Findings, *, is_drawn: bool) -> dict[str, Any]:
    drawings = [drawing for drawing in arm.reporter.figures if not drawing.across_arms]
    if TRAINING_CURVES not in drawings:
        drawings.append(TRAINING_CURVES)
    can_draw = is_drawn and arm.diverged < len(arm)
    return {
        "name": arm.name,
        "findings": sentences.about_arm(arm, findings),
        "figures": [_picture(x, arm) for x in drawings if can_draw and _fits(x, arm)],
        "tables": _shown(arm.reporter.tables(arm, findings.own[arm])),
    }


def _fits(drawing: Drawing, arm: Arm) -> bool:
    return drawing.needs in arm.analysis and (arm.has_history or not drawing.needs_history)


def _shown(tables: Iterable[Table]) -> list[Table]:
    return [table for table in tables if table.in_report and table.rows]


def _picture(drawing: Drawing, source: Arm | Sweeps) -> dict[str, str]:
    drawing.draw(source).savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    encoded = base64.b64encode(png.getvalue()).decode()
    return {"title": drawing.title, "caption": drawing.caption, "png": encoded}


def _provenance(results: Results) -> dict[str, Any]:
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
