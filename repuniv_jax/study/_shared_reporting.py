"""What the reports of our two studies share, beyond the public names. None is promised."""

# ruff: noqa: F401

from repuniv_jax._report.arms import about_divergence, successful_of
from repuniv_jax._report.figures import (
    curve_with_intervals,
    drop_crowded_ticks,
    head_columns,
    heat_map,
    hide_frame,
    mark_levels,
    share_axis,
    successful_with,
    write_above,
)
from repuniv_jax._report.formats import counted, interval_in, what_follows
