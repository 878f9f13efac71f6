"""Array building blocks that both studies share."""

import functools
import operator
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "square": jnp.square,
}


def cross_entropy(
    logits: Float[Array, "*batch classes"], labels: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Softmax cross-entropy that stays exact in float32 as the loss nears zero.

    It is `softplus(logsumexp over wrong classes of (z_j - z_correct))`. The usual form
    subtracts a probability from 1, and loses the correct class's whole gradient at margin 20.
    """
    is_correct = jax.lax.broadcasted_iota(labels.dtype, logits.shape, labels.ndim)
    is_correct = is_correct == labels[..., None]
    correct = jnp.where(is_correct, logits, 0).sum(-1)
    wrong = jnp.where(is_correct, -jnp.inf, logits)
    top = jax.lax.stop_gradient(wrong.max(-1))
    return jax.nn.softplus(top - correct + jnp.log(jnp.exp(wrong - top[..., None]).sum(-1)))


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def lookup(
    table: Float[Array, "rows width"], index: Int[Array, "*batch"], gradient: str = "auto"
) -> Float[Array, "*batch width"]:
    """`table[index]`, with its gradient by `scatter` or by a one-hot `matmul`.

    Scatter-add is fastest on a CPU. On a GPU it is not deterministic, and slow where indices
    repeat, so `auto` avoids it there.
    """
    if gradient == "scatter" or (gradient == "auto" and on_cpu()):
        return (
            jnp.asarray(table).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
        )
    return _lookup_without_scatter(len(table), table, index)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _lookup_without_scatter(rows: int, table: Array, index: Array) -> Array:
    return lookup(table, index, "scatter")


def _one_hot_product(rows: int, index: Array, cotangent: Array) -> tuple[Array, None]:
    one_hot = jax.nn.one_hot(index.ravel(), rows, dtype=cotangent.dtype, axis=0)
    return one_hot @ cotangent.reshape(index.size, -1), None


_lookup_without_scatter.defvjp(
    lambda rows, table, index: (lookup(table, index, "scatter"), index), _one_hot_product
)


def sum_over_blocks(function: Callable[[Any], PyTree], blocks: PyTree) -> PyTree:
    """The sum of `function` along the leading axis of `blocks`, one block in memory at a time."""
    function = jax.jit(function)  # traced once, for its shapes and for the loop
    shapes = jax.eval_shape(function, jax.tree.map(lambda leaf: leaf[0], blocks))

    def add(total: PyTree, block: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(block)), None

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, shapes), blocks)[0]


def full_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Use true float32 products in `function`. Accelerators round them by default."""

    @functools.wraps(function)
    def exact(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return exact


def map_runs(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a function of one network so that it takes a stack, one network at a time.

    It agrees with `jax.vmap`, and needs only one network's working memory.
    """
    return jax.jit(full_precision(lambda *stacks: jax.lax.map(lambda one: function(*one), stacks)))


def interpolate(start: PyTree, end: PyTree, fraction: Float[Array, ""]) -> PyTree:
    """The weights that lie `fraction` of the way from `start` to `end`."""
    return jax.tree.map(lambda a, b: (1 - fraction) * a + fraction * b, start, end)


def squared_norm(params: PyTree) -> Float[Array, ""]:
    return jnp.stack([jnp.sum(leaf**2) for leaf in jax.tree.leaves(params)]).sum()


def ratio(part: Array, whole: Array) -> Array:
    """`part / whole`, and 0 where the whole is 0."""
    return part / jnp.where(whole == 0, 1, whole)


def unstack(stack: PyTree) -> list[PyTree]:
    runs = len(jax.tree.leaves(stack)[0])
    return [jax.tree.map(operator.itemgetter(run), stack) for run in range(runs)]
