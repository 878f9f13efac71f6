"""report.html: findings, figures and tables in one file that works offline."""

import base64
import inspect
import io
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from matplotlib.figure import Figure

from repuniv_jax._atomic import write_atomically
from repuniv_jax._findings import tables, wording
from repuniv_jax._findings.arms import Arm, Sweeps, arms_of
from repuniv_jax._findings.summary import Statistics, statistics
from repuniv_jax._results import Results
from repuniv_jax.figures import _circuit, _irreps, _subleq, _training

_MOST_ARMS_DRAWN = 16
_MOST_ARMS_IN_OPENING = 4
_DOTS_PER_INCH = 120


class _Drawing(NamedTuple):
    title: str
    draw: Callable[..., Figure]
    needs: str  # the analysis variable without which it is left out
    needs_history: bool = False

    def fits(self, arm: Arm) -> bool:
        return self.needs in arm.analysis and (arm.has_history or not self.needs_history)


_ACROSS_ARMS = (
    _Drawing("Time to grok", _training.survival_curves, "n_key_irreps", needs_history=True),
    _Drawing("The paper's table", _circuit.paper_table, "fve_hidden"),
    _Drawing("k_off by network", _subleq.k_off_by_network, "k_off_of"),
    _Drawing("Quadratic fit against k_off", _subleq.fit_against_k_off, "k_off_of"),
    _Drawing("Programs", _subleq.program_table, "kind_passed"),
)
_WITHIN_AN_ARM = (
    _Drawing("How often each irrep is key", _irreps.irrep_frequencies, "n_key_irreps"),
    _Drawing("Irreps by run", _irreps.irrep_heatmap, "n_key_irreps"),
    _Drawing("Training curves", _training.loss_curves, "final_step", needs_history=True),
    _Drawing("Irreps over time", _irreps.similarity_over_time, "n_key_irreps", needs_history=True),
    _Drawing("Phases", _circuit.progress_measures, "progress_restricted_loss", needs_history=True),
    _Drawing("Ablations", _circuit.ablations, "ablated_loss"),
    _Drawing("Neuron clusters", _circuit.neuron_clusters, "cluster_size"),
    _Drawing("Are two runs the same?", _irreps.run_similarity, "cka"),
    _Drawing("Key overlaps", _subleq.key_overlaps, "overlap"),
    _Drawing("Score against offset", _subleq.score_offsets, "offset_score"),
    _Drawing("Interpolation", _subleq.interpolation_curves, "path_acc"),
    _Drawing("Head roles", _subleq.head_roles, "head_attention"),
)


def write_report(results: Sweeps, path: Path | str) -> None:
    """Write the report on one sweep, or the comparison of several."""
    sweeps = [results] if isinstance(results, Results) else list(results)
    saved = sweeps[0].summary.get("statistics") if sweeps[0].summary["finished"] else None
    found = saved if saved and len(sweeps) == 1 else statistics(sweeps)
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        source
    )
    write_atomically(Path(path), template.render(_contents(sweeps, found)))


def _contents(sweeps: Sequence[Results], found: Statistics) -> dict[str, Any]:
    arms = arms_of(sweeps)
    across_tables = [tables.comparisons(found)]
    if computers := [arm for arm in arms if arm.task == "subleq"]:
        across_tables.insert(0, tables.subleq_table(computers, found))
    across = [drawing for drawing in _ACROSS_ARMS if any(map(drawing.fits, arms))]
    return {
        "title": " and ".join(results.folder.resolve().name for results in sweeps),
        "sweeps": [_provenance(results) for results in sweeps],
        "overview": wording.about_many(arms, found) if len(arms) > _MOST_ARMS_IN_OPENING else [],
        "findings": wording.about_all(found),
        "figures": [_picture(drawing, sweeps) for drawing in across],
        "tables": [table for table in across_tables if table.rows],
        "most_arms_drawn": _MOST_ARMS_DRAWN,
        "arms": [
            _section(arm, found["arms"][arm.name], is_drawn=place < _MOST_ARMS_DRAWN)
            for place, arm in enumerate(arms)
        ],
    }


def _section(arm: Arm, found: Statistics, *, is_drawn: bool) -> dict[str, Any]:
    can_draw = is_drawn and found["diverged"] < len(arm)
    return {
        "name": arm.name,
        "findings": wording.about_arm(arm, found),
        "figures": [_picture(x, arm) for x in _WITHIN_AN_ARM if can_draw and x.fits(arm)],
        "tables": tables.details(arm, found),
    }


def _picture(drawing: _Drawing, source: Arm | Sweeps) -> dict[str, str]:
    """A figure as an inline image. Its caption is its function's docstring."""
    drawing.draw(source).savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    caption = " ".join((inspect.getdoc(drawing.draw) or "").split())
    return {
        "title": drawing.title,
        "caption": caption,
        "png": base64.b64encode(png.getvalue()).decode(),
    }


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
