"""What a study's task and analyses need."""

from repuniv_jax._core.hooks import Cache, Hook, Replacements, no_hook, run_hooked, within
from repuniv_jax._core.initial_weights import draw_weights, normal_weight
from repuniv_jax._core.labelled import first_step, labelled
from repuniv_jax._core.numerics import (
    ACTIVATIONS,
    cross_entropy,
    full_precision,
    interpolate,
    lookup,
    one_matrix_at_a_time,
    ratio,
    stack,
    sum_of_rows,
    sum_over_blocks,
    take,
    unstack,
)
from repuniv_jax._core.target import compute_capability, on_cpu
from repuniv_jax._core.variants import OneOf, choose, unchecked_replace
from repuniv_jax._device.cuda import CudaKernel
from repuniv_jax._device.mapping import RunMapper, compute
from repuniv_jax._device.native import register_kernel

__all__ = [
    "ACTIVATIONS",
    "Cache",
    "CudaKernel",
    "Hook",
    "OneOf",
    "Replacements",
    "RunMapper",
    "choose",
    "compute",
    "compute_capability",
    "cross_entropy",
    "draw_weights",
    "first_step",
    "full_precision",
    "interpolate",
    "labelled",
    "lookup",
    "no_hook",
    "normal_weight",
    "on_cpu",
    "one_matrix_at_a_time",
    "ratio",
    "register_kernel",
    "run_hooked",
    "stack",
    "sum_of_rows",
    "sum_over_blocks",
    "take",
    "unchecked_replace",
    "unstack",
    "within",
]
