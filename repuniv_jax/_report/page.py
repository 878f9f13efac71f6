"""report.html: findings, figures and tables in one file that works offline."""

import base64
import io
import re
from collections.abc import Callable, Iterable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from repuniv_jax._core.files import write_atomically
from repuniv_jax._report import outline
from repuniv_jax._report.arms import Arm, Sweeps
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.glossary import TERMS, Glossary
from repuniv_jax._report.parts import Drawing, Part, Question
from repuniv_jax._saved import SavedSweep

Keep = Callable[[str, Figure], None]
"""It is handed each figure of a page, with a name for it."""

_MOST_ARMS_DRAWN = 16
_PIXELS_ACROSS = 1200


def write_report(
    results: Sweeps, path: Path | str, *, figures: str | None = None, response: str | None = None
) -> None:
    """Write the HTML report on one sweep, or the comparison of several.

    With a format for `figures`, such as `pdf` or `svg`, each figure is also written as a file of
    its own. Those of `report.html` go into a folder `report-figures` beside it.

    For a grid, `response` is a column of `runs` to follow in place of the usual ones.
    """
    if isinstance(results, SavedSweep):
        results = [results]
    sweeps = list(results)
    path = Path(path)

    def keep(name: str, figure: Figure) -> None:
        if not figures:
            return
        content = io.BytesIO()
        figure.savefig(content, format=figures)
        file = re.sub(r"[^\w=.]+", "-", name.lower())[-200:].strip("-.") + f".{figures}"
        write_atomically(path.with_name(f"{path.stem}-figures") / file, content.getbuffer())

    write_page(sweeps, Findings.of(sweeps, response), path, keep)


def write_page(
    sweeps: Sequence[SavedSweep], findings: Findings, path: Path, keep: Keep | None = None
) -> None:
    _render(_contents(sweeps, findings, _Painter(sweeps, findings.arms, keep)), path)


def write_page_of_parts(
    arm: Arm, opening: list[str], pictures: Sequence[Drawing], parts: Sequence[Part], path: Path
) -> None:
    """For networks of which no training is known."""
    paint = _Painter([arm.results], [arm], None)
    contents = {
        "title": arm.results.folder.resolve().name,
        "sweeps": [_provenance(arm.results)],
        "success": "unknown",
        "opening": opening,
        "about_intervals": outline.about_intervals(opening),
        "figure": next(filter(None, (paint(drawing, arm) for drawing in pictures)), None),
        "sections": _sections(parts, paint, arm),
        "arms": [],
        "glossary": Glossary(TERMS),
    }
    _render(contents, path)


def _render(contents: dict[str, Any], path: Path) -> None:
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    write_atomically(path, environment.from_string(source).render(contents))


class _Painter:
    """It draws what can be drawn, and nothing twice."""

    def __init__(self, sweeps: Sequence[SavedSweep], arms: list[Arm], keep: Keep | None) -> None:
        self._sweeps, self._arms, self._keep = sweeps, arms, keep
        self._drawn = set[tuple[Arm | None, str]]()

    def __call__(self, drawing: Drawing | None, arm: Arm | None) -> dict[str, str] | None:
        if drawing is None:
            return None
        source: Arm | Sequence[SavedSweep]
        if drawing.across_arms:
            arm, arms, source = None, self._arms, self._sweeps
        elif arm:
            arms, source = [arm], arm
        else:
            return None
        if (arm, drawing.title) in self._drawn or not any(_fits(drawing, x) for x in arms):
            return None
        if drawing.when and not drawing.when(source):
            return None
        self._drawn.add((arm, drawing.title))
        caption = drawing.caption(source) if callable(drawing.caption) else drawing.caption
        figure = drawing.draw(source)
        if self._keep:
            self._keep(self._name(drawing, arm), figure)
        return {"title": drawing.title, "caption": caption, "png": _as_png(figure)}

    def _name(self, drawing: Drawing, arm: Arm | None) -> str:
        if arm is None or len(self._arms) == 1:
            return drawing.title
        return f"{self._arms.index(arm) + 1} {arm.name} {drawing.title}"


def _contents(sweeps: Sequence[SavedSweep], findings: Findings, paint: _Painter) -> dict[str, Any]:
    arms, opening = findings.arms, outline.opening(findings)
    only = arms[0] if len(arms) == 1 else None
    pictures = (paint(drawing, only) for drawing in outline.opening_pictures(findings))
    figure = next(filter(None, pictures), None)
    parts = list(outline.parts_across_arms(findings))
    if only:
        parts = [*outline.parts_of_arm(only, findings), *parts]
    terms = {term: x for reporter in findings.by_reporter for term, x in reporter.glossary.items()}
    return {
        "title": " and ".join(results.folder.resolve().name for results in sweeps),
        "sweeps": [_provenance(results) for results in sweeps],
        "success": _how_many_succeeded(arms),
        "opening": opening,
        "about_intervals": outline.about_intervals(opening),
        "figure": figure,
        "sections": _sections(parts, paint, only),
        "arms": [_of_arm(arm, findings, paint) for arm in arms if arm is not only],
        "most_arms_drawn": _MOST_ARMS_DRAWN,
        "glossary": Glossary(TERMS | terms),
    }


def _of_arm(arm: Arm, findings: Findings, paint: _Painter) -> dict[str, Any]:
    parts = list(outline.parts_of_arm(arm, findings))
    if arm not in findings.arms[:_MOST_ARMS_DRAWN]:
        parts = [part._replace(drawing=None) for part in parts]
    return {
        "name": arm.name,
        "success": _how_many_succeeded([arm]),
        "tally": arm.success and f"{len(arm.successful)} of {len(arm)} {arm.success.verb}",
        "sections": _sections(parts, paint, arm),
    }


def _sections(
    parts: Iterable[Part], paint: _Painter, arm: Arm | None
) -> dict[Question, list[dict[str, Any]]]:
    """By question, the parts that have something to show. Those that are folded come last."""
    sections: dict[Question, list[dict[str, Any]]] = {question: [] for question in Question}
    for part in sorted(parts, key=lambda part: part.is_folded):
        tables = [x for x in part.tables if x.in_report and x.rows]
        figure = paint(part.drawing, arm)
        if figure or tables or part.sentences:
            sections[part.question].append(part._asdict() | {"figure": figure, "tables": tables})
    return {question: own for question, own in sections.items() if own}


def _how_many_succeeded(arms: Sequence[Arm]) -> str:
    """`all`, `some`, `none` or `unknown`, which sets the colour of the verdict."""
    outcomes = {bool(x) for arm in arms if arm.success for x in arm.success.runs}
    if any(arm.diverged for arm in arms):
        outcomes |= {False} | {True for arm in arms if not arm.success and arm.diverged < len(arm)}
    if not outcomes:
        return "unknown"
    if all(outcomes):
        return "all"
    if any(outcomes):
        return "some"
    return "none"


def _fits(drawing: Drawing, arm: Arm) -> bool:
    if arm.diverged == len(arm) and not drawing.across_arms:
        return False
    if drawing.shows_mechanism:
        arm = arm.successful
    if not arm:
        return False
    return drawing.needs in arm.analysis and (arm.has_history or not drawing.needs_history)


def _as_png(figure: Figure) -> str:
    png = io.BytesIO()
    figure.set_dpi(_PIXELS_ACROSS / figure.get_figwidth())
    FigureCanvasAgg(figure).print_png(png)  # `savefig` would draw it twice
    return base64.b64encode(png.getvalue()).decode()


def _provenance(results: SavedSweep) -> dict[str, Any]:
    summary = results.summary
    return {
        "name": results.folder.resolve().name,
        "runs": len(results.runs),
        "step": int(results.runs.final_step.max()),
        "is_finished": summary["finished"],
        "recipe": summary.get("recipe"),
        "rates": summary.get("rates"),
        "differences": summary.get("differences_from_paper", []),
        "device": summary.get("device") or {},
        "precision": summary.get("precision"),
        "versions": summary.get("versions", {}),
    }
