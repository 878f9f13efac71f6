"""Rough costs of a function, read from its trace so that nothing need be compiled."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from repuniv_jax._device.memory import size_of


class Footprint(NamedTuple):
    """Bytes in all the arrays of a function. Both are on the high side: a compiler fuses."""

    held: int  # if all were in memory at once
    written: int  # counting every pass of a loop


def footprint(function: Callable, *arguments: Any) -> Footprint:
    held, written = _of_trace(jax.make_jaxpr(function)(*arguments).jaxpr)
    return Footprint(held + size_of(arguments), written + size_of(arguments))


def _of_trace(trace: Jaxpr) -> Footprint:
    held = written = 0
    for operation in trace.eqns:
        results = size_of([x.aval for x in operation.outvars if hasattr(x.aval, "dtype")])
        inner = [_of_trace(each) for each in jaxprs_in_params(operation.params)]
        passes = operation.params.get("length", 1)
        held += results + sum(each.held for each in inner)
        written += passes * sum(each.written for each in inner) if inner else results
    return Footprint(held, written)
