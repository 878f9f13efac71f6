"""What a study's task and analyses need."""

from repuniv_jax._core.networks import (
    Cache,
    Hook,
    Replacements,
    draw_weights,
    no_hook,
    normal_weight,
    run_hooked,
    within,
)
from repuniv_jax._core.numerics import (
    ACTIVATIONS,
    compute_capability,
    cross_entropy,
    full_precision,
    interpolate,
    lookup,
    on_cpu,
    one_matrix_at_a_time,
    ratio,
    stack,
    sum_of_rows,
    sum_over_blocks,
    take,
    unstack,
)
from repuniv_jax._core.variants import OneOf, choose, unchecked_replace
from repuniv_jax._device.mapping import RunMapper, Trained, compute
from repuniv_jax._device.native import CudaKernel, register_kernel
from repuniv_jax._store.datasets import first_step, labelled

__all__ = [
    "ACTIVATIONS",
    "Cache",
    "CudaKernel",
    "Hook",
    "OneOf",
    "Replacements",
    "RunMapper",
    "Trained",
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
