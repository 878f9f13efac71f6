"""What a study's reporter and figures need."""

# ruff: noqa: F401

from repuniv_jax._config.sweep_config import differences_from_source
from repuniv_jax._report.arms import Arm, Reporter, Response, Success, Sweeps
from repuniv_jax._report.figures import (
    FAILED,
    GREY,
    PALETTE,
    annotate,
    arms_with,
    canvas,
    colours,
    error_bars,
    label_ticks,
    legend,
    literal,
    pick_arm,
    pick_successful,
    step_axis,
)
from repuniv_jax._report.formats import SIGNIFICANT, change, interval, listed, number_text
from repuniv_jax._report.parts import Drawing, Part, Question, Table, frame_table
from repuniv_jax._report.training import (
    TRAINING_CURVES,
    time_to_goal,
    waiting_caption,
    waiting_curves,
)
from repuniv_jax._results import Results
from repuniv_jax._saved import SavedSweep
