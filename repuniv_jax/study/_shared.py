"""What our two studies share with the framework, beyond the public names. None is promised."""

# ruff: noqa: F401

from repuniv_jax._report.arms import about_divergence, successful_of
from repuniv_jax._report.figures import (
    curve_with_intervals,
    head_columns,
    heat_map,
    hide_frame,
    mark_levels,
    share_axis,
    successful_with,
    write_above,
)
from repuniv_jax._report.formats import counted, interval_in, what_follows
from repuniv_jax._similarity.networks import Intervention, respond, respond_to_each
from repuniv_jax.stats._similarity import linear_cka
