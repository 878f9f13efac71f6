"""Hooks that work anywhere in a forward pass, also inside `vmap`, `scan` and `jit`.

Values cannot leave such a transform, or enter it, through a Python function. So the pass is first
traced with a mark in the place of each hook, and then replayed with the real hook at each mark.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Primitive, jaxprs_in_params
from jax.interpreters import ad, batching
from jaxtyping import Array

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.networks import Hook

_MARK = Primitive("hook")


def _batched(arrays: Sequence[Array], axes: Sequence[int], *, name: str) -> tuple[Array, int]:
    """The outermost `vmap` comes last, so its axis ends up first."""
    return _MARK.bind(jnp.moveaxis(arrays[0], axes[0], 0), name=name), 0


_MARK.def_impl(lambda activation, *, name: activation)
_MARK.def_abstract_eval(lambda activation, *, name: activation)
batching.primitive_batchers[_MARK] = _batched
ad.defjvp(_MARK, lambda slope, _, *, name: slope)


def run_anywhere(forward: Callable[[Hook], Any], hook: Hook) -> Any:
    """`forward(hook)`. A hook in a `scan` is called once for each pass through it."""

    def traced() -> tuple[Any, Any]:
        return jax.make_jaxpr(lambda: forward(_mark), return_shape=True)()

    trace, shapes = traced()
    if any(_marks_within(operation) for operation in trace.jaxpr.eqns):
        with jax.disable_jit():  # which unrolls every scan
            trace, shapes = traced()
    outputs = _replay(trace.jaxpr, trace.consts, hook)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def numbering(hook: Hook) -> Hook:
    """The second use of a name becomes `use2.NAME`, so that it does not overwrite the first."""
    uses = Counter[str]()

    def numbered(name: str, activation: Array) -> Array:
        uses[name] += 1
        if uses[name] > 1:
            name = f"use{uses[name]}.{name}"
        return hook(name, activation)

    return numbered


def _mark(name: str, activation: Array) -> Array:
    if not isinstance(name, str) or not hasattr(activation, "shape"):
        raise InputError("Call the hook with a name and one array, as in hook('neurons', h).")
    return _MARK.bind(jnp.asarray(activation), name=name)


def _marks_within(operation: JaxprEqn) -> list[str]:
    return [name for inner in jaxprs_in_params(operation.params) for name in _marks(inner)]


def _marks(trace: Jaxpr) -> Iterator[str]:
    for operation in trace.eqns:
        if operation.primitive is _MARK:
            yield operation.params["name"]
        yield from _marks_within(operation)


def _replay(trace: Jaxpr, inputs: Sequence[Any], hook: Hook) -> list[Any]:
    values = dict(zip([*trace.constvars, *trace.invars], inputs, strict=True))

    def read(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return variable.val
        return values[variable]

    for operation in trace.eqns:
        results = _results(operation, [read(x) for x in operation.invars], hook)
        values.update(zip(operation.outvars, results, strict=True))
    return [read(x) for x in trace.outvars]


def _results(operation: JaxprEqn, arguments: list[Any], hook: Hook) -> Sequence[Any]:
    primitive, options = operation.primitive, operation.params
    if primitive is _MARK:
        return [hook(options["name"], jnp.asarray(arguments[0]))]
    marks = _marks_within(operation)
    if marks and primitive.name.startswith("remat"):
        return _replay(options["jaxpr"], arguments, hook)
    if marks:
        raise InputError(
            f"The hook '{marks[0]}' is inside a {primitive.name}, where we cannot reach it. Hook "
            "what comes out of that instead. A scan and a vmap may have hooks."
        )
    with operation.ctx.manager:
        results = primitive.bind(*arguments, **primitive.get_bind_params(options))
    if primitive.multiple_results:
        return results
    return [results]
