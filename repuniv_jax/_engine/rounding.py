"""What `precision=` means, for any task and on any device.

Each product's two factors are rounded, and all else stays in float32, its sums included. JAX's own
setting cannot do that: a CPU ignores it, and it treats the forward and the backward pass alike. So
we trace the gradient, and replace the products in the trace.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, jaxpr_as_fun, jaxprs_in_params
from jax.lax import DotAlgorithmPreset, Precision
from jaxtyping import Array

from repuniv_jax._core.numerics import AMPERE, LOOKUP_SCOPE, compute_capability, platform


class _Format(NamedTuple):
    """A factor becomes the sum of `parts` numbers, each rounded to the nearest in the format."""

    nearest: Callable[[Array], Array]
    in_hardware: DotAlgorithmPreset
    is_on_tpu: bool = False
    parts: int = 1


def _nearest_float16(x: Array) -> Array:
    # A compiler may drop a cast there and back, and `reduce_precision` has no subnormal numbers.
    subnormal = jnp.round(x * 2.0**24) * 2.0**-24
    return jnp.where(abs(x) < 2.0**-14, subnormal, jax.lax.reduce_precision(x, 5, 10))


_FLOAT16 = _Format(_nearest_float16, DotAlgorithmPreset.F16_F16_F32)
_TF32 = _Format(lambda x: jax.lax.reduce_precision(x, 8, 10), DotAlgorithmPreset.TF32_TF32_F32)
_BFLOAT16 = _Format(
    lambda x: jax.lax.reduce_precision(x, 8, 7), DotAlgorithmPreset.BF16_BF16_F32, is_on_tpu=True
)
_BFLOAT16_X6 = _BFLOAT16._replace(in_hardware=DotAlgorithmPreset.BF16_BF16_F32_X6, parts=3)

# The formats of the forward and of the backward pass.
_FORMATS = {
    "mixed": (_FLOAT16, _BFLOAT16),  # errors reach 1e-12, which float16 cannot hold
    "bfloat16x6": (_BFLOAT16_X6, _BFLOAT16_X6),
    "tf32": (_TF32, _TF32),
    "bfloat16": (_BFLOAT16, _BFLOAT16),
}
_PRODUCTS = (jax.lax.dot_general_p, jax.lax.conv_general_dilated_p)


def value_and_gradient(
    loss: Callable, params: Any, precision: str, *, has_aux: bool = False
) -> tuple[Any, Any]:
    """`jax.value_and_grad(loss)(params)`. A product that names its own precision keeps it."""
    differentiated = jax.value_and_grad(loss, has_aux=has_aux)
    with jax.default_matmul_precision("highest" if precision == "float32" else "default"):
        if precision == "float32":
            return differentiated(params)
        trace, shapes = jax.make_jaxpr(differentiated, return_shape=True)(params)
    results = jaxpr_as_fun(_rounded(trace, *_FORMATS[precision]))(*jax.tree.leaves(params))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _rounded(trace: Any, forward: _Format, backward: _Format) -> Any:
    if not isinstance(trace, Jaxpr):  # a trace together with its constants
        return trace.replace(jaxpr=_rounded(trace.jaxpr, forward, backward))
    return trace.replace(eqns=[_rounded_operation(x, forward, backward) for x in trace.eqns])


def _rounded_operation(operation: JaxprEqn, forward: _Format, backward: _Format) -> JaxprEqn:
    scopes = str(operation.source_info.name_stack)
    own = backward if "transpose(" in scopes else forward  # JAX's name for the backward pass
    if operation.primitive in _PRODUCTS and _has_default_precision(operation):
        return _replaced(operation, functools.partial(_product, operation, own))
    if operation.primitive is jax.lax.scatter_add_p and LOOKUP_SCOPE in scopes:
        return _replaced(operation, functools.partial(_sum_into_rows, operation, own))
    inner = {  # the bodies of loops, branches and jitted functions
        name: jax.tree.map(lambda trace: _rounded(trace, own, backward), value)
        for name, value in operation.params.items()
        if any(True for _ in jaxprs_in_params({name: value}))
    }
    return operation.replace(params=operation.params | inner)


def _has_default_precision(product: JaxprEqn) -> bool:
    return product.params["precision"] in (None, (Precision.DEFAULT, Precision.DEFAULT))


def _replaced(operation: JaxprEqn, function: Callable) -> JaxprEqn:
    shapes = [x.aval for x in operation.invars]
    (call,) = jax.make_jaxpr(jax.jit(function))(*shapes).eqns
    return call.replace(invars=operation.invars, outvars=operation.outvars)


def _product(operation: JaxprEqn, form: _Format, left: Array, right: Array) -> Array:
    def multiply(x: Array, y: Array, precision: Any = (Precision.HIGHEST,) * 2) -> Array:
        return operation.primitive.bind(x, y, **operation.params | {"precision": precision})

    if not left.dtype == right.dtype == jnp.float32:  # a type that the task chose for itself
        return multiply(left, right)
    has_hardware = compute_capability() >= AMPERE or (platform() == "tpu" and form.is_on_tpu)
    if has_hardware and operation.primitive is jax.lax.dot_general_p:
        return multiply(left, right, form.in_hardware)
    # Of the nine products of three parts by three, the hardware leaves out the smallest three.
    lefts, rights = _parts(left, form), _parts(right, form)
    terms = [multiply(x, y) for i, x in enumerate(lefts) for y in rights[: form.parts - i]]
    return functools.reduce(jnp.add, reversed(terms))


def _sum_into_rows(
    operation: JaxprEqn, form: _Format, table: Array, rows: Array, addends: Array
) -> Array:
    """A lookup's gradient is a product on an accelerator, so it must round like one on a CPU."""
    rounded = functools.reduce(jnp.add, _parts(addends, form))
    return operation.primitive.bind(table, rows, rounded, **operation.params)


def _parts(x: Array, form: _Format) -> list[Array]:
    parts = []
    for _ in range(form.parts):
        parts.append(form.nearest(x))
        x -= parts[-1]
    return parts
