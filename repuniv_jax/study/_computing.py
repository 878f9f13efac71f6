"""What a study's task and analyses need."""

# ruff: noqa: F401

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
