"""What a study's reporter and figures need."""

from repuniv_jax._config.differences import differences_from_source
from repuniv_jax._report.arms import Arm, Sweeps, arms_with, pick_arm
from repuniv_jax._report.figures import TRAINING_CURVES, waiting_curves
from repuniv_jax._report.formats import SIGNIFICANT, change, interval, time_to_goal
from repuniv_jax._report.reporter import Drawing, Reporter, Table
from repuniv_jax._report.style import (
    PALETTE,
    annotate,
    canvas,
    colours,
    label_ticks,
    legend,
    literal,
    step_axis,
)
from repuniv_jax._report.tables import frame_table
from repuniv_jax._results import Results

__all__ = [
    "PALETTE",
    "SIGNIFICANT",
    "TRAINING_CURVES",
    "Arm",
    "Drawing",
    "Reporter",
    "Results",
    "Sweeps",
    "Table",
    "annotate",
    "arms_with",
    "canvas",
    "change",
    "colours",
    "differences_from_source",
    "frame_table",
    "interval",
    "label_ticks",
    "legend",
    "literal",
    "pick_arm",
    "step_axis",
    "time_to_goal",
    "waiting_curves",
]
