"""What a study's reporter and figures need."""

from repuniv_jax._config.sweep_config import differences_from_source
from repuniv_jax._report.arms import Arm, Sweeps, arms_with, pick_arm, pick_successful
from repuniv_jax._report.figures import TRAINING_CURVES, waiting_caption, waiting_curves
from repuniv_jax._report.formats import (
    SIGNIFICANT,
    change,
    interval,
    listed,
    number_text,
    time_to_goal,
)
from repuniv_jax._report.parts import Drawing, Part, Question, Table
from repuniv_jax._report.reporter import Reporter, Response, Success
from repuniv_jax._report.saved import SavedSweep
from repuniv_jax._report.style import (
    FAILED,
    GREY,
    PALETTE,
    annotate,
    canvas,
    colours,
    error_bars,
    label_ticks,
    legend,
    literal,
    step_axis,
)
from repuniv_jax._report.tables import frame_table
from repuniv_jax._results import Results

__all__ = [
    "FAILED",
    "GREY",
    "PALETTE",
    "SIGNIFICANT",
    "TRAINING_CURVES",
    "Arm",
    "Drawing",
    "Part",
    "Question",
    "Reporter",
    "Response",
    "Results",
    "SavedSweep",
    "Success",
    "Sweeps",
    "Table",
    "annotate",
    "arms_with",
    "canvas",
    "change",
    "colours",
    "differences_from_source",
    "error_bars",
    "frame_table",
    "interval",
    "label_ticks",
    "legend",
    "listed",
    "literal",
    "number_text",
    "pick_arm",
    "pick_successful",
    "step_axis",
    "time_to_goal",
    "waiting_caption",
    "waiting_curves",
]
