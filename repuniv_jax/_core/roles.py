"""Which of a network's arrays the optimiser trains. The others are its *state*, or are frozen."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, Literal
from jaxtyping import Array, Float

from repuniv_jax._core.errors import InputError, blaming, suggest
from repuniv_jax._core.task import Params, is_built_in
from repuniv_jax._core.trees import by_name, shapes_of_start


class Roles(NamedTuple):
    """Arrays by their names. All the rest are trained."""

    state: tuple[str, ...] = ()  # the loss returns their new values, as for running statistics
    frozen: tuple[str, ...] = ()  # they get no gradient

    @property
    def untrained(self) -> tuple[str, ...]:
        return self.state + self.frozen


def value_and_state(returned: Any) -> tuple[Float[Array, ""], dict[str, Array]]:
    """From what a task's loss returns: a number, or that and some arrays' new values."""
    if isinstance(returned, tuple) and len(returned) == 2:
        return returned[0], by_name(returned[1])
    return returned, {}


def split(params: Params, names: tuple[str, ...]) -> tuple[Params, dict[str, Array] | None]:
    """The weights with None in the place of the named arrays, and those arrays."""
    if not names:
        return params, None
    arrays = by_name(params)
    others = [None if name in names else array for name, array in arrays.items()]
    return jax.tree.unflatten(jax.tree.structure(params), others), {x: arrays[x] for x in names}


def joined(like: Params, trained: Params, untrained: dict[str, Array] | None) -> Params:
    """The inverse of `split`."""
    if untrained is None:
        return trained
    arrays = by_name(trained) | untrained
    return jax.tree.unflatten(jax.tree.structure(like), [arrays[name] for name in by_name(like)])


@functools.lru_cache(maxsize=32)
def roles_of(task: Any) -> Roles:
    """They are read off a trace of the loss and its gradient."""
    if is_built_in(task):
        return Roles()
    params, data = shapes_of_start(task).values()
    with blaming("The task's loss fails"):
        state, with_gradient = _traced(task, params, data)
    arrays, statistics = by_name(params), set(_statistics(params))
    forgotten = [x for x in arrays if x in statistics and x not in (*state, *with_gradient)]
    if forgotten:
        raise InputError(
            f"{forgotten[0]} is a running statistic, but the task's loss does not update it. "
            "Return the new ones beside the loss, under the names that they have among the "
            "weights. In linen that is `return loss, updates`."
        )
    trained = [x for x in with_gradient if x not in (*state, *statistics)]
    if with_gradient and not trained:
        raise InputError(
            "The task's loss returns new values for all of its weights, so none would be trained. "
            "Return only the running statistics beside the loss."
        )
    return Roles(state, tuple(name for name in arrays if name not in (*state, *trained)))


def _traced(task: Any, params: Params, data: Any) -> tuple[tuple[str, ...], list[str]]:
    """The arrays that the loss renews, and those that it gives a gradient."""
    fixed = tuple(
        k for k, x in by_name(params).items() if not jnp.issubdtype(x.dtype, jnp.floating)
    )
    renewed: list[str] = []

    def gradient(slope: Array, params: Params, data: Any, key: Array, step: Array) -> Params:
        floats, others = split(params, fixed)

        def loss(floats: Params) -> Float[Array, ""]:
            whole = joined(params, floats, others)
            given = by_name(whole)  # before the loss can change a dict or a variable in place
            value, new = value_and_state(task.loss(whole, data, key, step))
            if jnp.shape(value) != () or not jnp.issubdtype(jnp.result_type(value), jnp.floating):
                raise InputError("It must return one real number, such as the mean over a batch.")
            renewed.extend(_changed(given, new, set(_parameters(params))))
            return jnp.asarray(value, slope.dtype)

        return jax.vjp(loss, floats)[1](slope)[0]

    key = jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32"))
    step = jax.ShapeDtypeStruct((), jnp.int32)
    trace, shapes = jax.make_jaxpr(gradient, return_shape=True)(
        jnp.float32(1), params, data, key, step
    )
    is_reached = depends_on(trace.jaxpr, trace.jaxpr.invars[:1])
    return tuple(renewed), [x for x, does in zip(by_name(shapes), is_reached, strict=True) if does]


def depends_on(trace: Jaxpr, inputs: Any) -> list[bool]:
    """For each output, whether it is computed from any of these inputs."""
    reached = set(inputs)
    for operation in trace.eqns:
        if any(not isinstance(x, Literal) and x in reached for x in operation.invars):
            reached.update(operation.outvars)
    return [not isinstance(x, Literal) and x in reached for x in trace.outvars]


def _changed(given: dict[str, Array], new: dict[str, Array], parameters: set[str]) -> Iterator[str]:
    for name, array in new.items():
        if name not in given:
            raise InputError(
                f"It returns {name} beside its value, but the weights have no such array. Return "
                f"only new values for some of them, under the same names. {suggest(name, given)}"
            )
        if jnp.shape(array) != given[name].shape:
            raise InputError(f"It returns {name} as {jnp.shape(array)}, not {given[name].shape}.")
        if array is not given[name] and name not in parameters:
            yield name


def _statistics(params: Params) -> Iterator[str]:
    """The running statistics, as linen, nnx and equinox mark them."""
    yield from (name for name in by_name(params) if "batch_stats" in name.split("/"))
    yield from _within(params, "flax", "BatchStat")
    yield from _within(params, "equinox", "State")


def _parameters(params: Params) -> Iterator[str]:
    """These are never state, though a loss may hand them back with the rest."""
    yield from (name for name in by_name(params) if name.startswith("params/"))
    yield from _within(params, "flax", "Param")


def _within(params: Params, library: str, kind: str) -> Iterator[str]:
    """The arrays inside nodes of a class, which is known by its name to spare importing it."""

    def is_of_the_kind(node: Any) -> bool:
        classes = type(node).__mro__
        return any(x.__name__ == kind and x.__module__.startswith(library) for x in classes)

    def marked(node: Any) -> Any:
        return jax.tree.map(lambda _: is_of_the_kind(node), node)

    marks = by_name(jax.tree.map(marked, params, is_leaf=is_of_the_kind))
    yield from (name for name, is_inside in marks.items() if is_inside)
