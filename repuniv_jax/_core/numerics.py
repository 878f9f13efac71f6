"""Array building blocks that both studies share, and the device that they are traced for."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jaxtyping import Array, Bool, Float, Int, PyTree

from repuniv_jax._core.errors import InputError

AMPERE = 8.0
"""The compute capability of the first cards whose tensor cores have every format that we use."""

# JAX keys its caches on these, so a trace made for one device never serves another.
tracing_for = jax.make_user_context(None)
"""`with tracing_for("gpu"):` takes a GPU's code paths, whatever device is here."""
tracing_for_card = jax.make_user_context(None)
"""Within that, `with tracing_for_card(9.0):` also uses what only such an NVIDIA card can run."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Numbers = TypeVar("Numbers", bound=Any)
Indices = tuple[Int[Array, "*batch"], ...]

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "square": jnp.square,
}
"""The activation functions, by the names that `activation=` takes."""

IGNORED = -100
"""The label that marks a place with no answer, as in PyTorch."""

LOOKUP_SCOPE = "sum_of_rows"
"""Marks a lookup in a trace, so that `precision` can round its gradient."""


def platform() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return tracing_for.value or jax.default_backend()


def on_cpu() -> bool:
    """Whether code should take a CPU's path: it is not being traced for an accelerator."""
    return platform() == "cpu"


def compute_capability() -> float:
    """NVIDIA's number for the card's generation: 8.0 for an A100, and 9.0 for an H100.

    It is 0 where code is being traced for any other kind of device.
    """
    if platform() != "gpu":
        return 0.0
    device = jax.local_devices()[0]
    is_nvidia = "cuda" in device.client.platform_version
    return tracing_for_card.value or (float(device.compute_capability) if is_nvidia else 0.0)


def cross_entropy(
    logits: Float[Array, "*batch classes"], labels: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """Softmax cross-entropy that stays exact in float32 as the loss nears zero.

    It is `softplus(logsumexp over wrong classes of (z_j - z_correct))`. The usual form
    subtracts a probability from 1, and loses the correct class's whole gradient at margin 20.

    The label -100 means that there is no answer, and has a loss of 0. Any other label that is no
    class gives NaN.

    Example:
        >>> f"{cross_entropy(jnp.array([25.0, 0.0]), jnp.array(0)):.3g}"
        '1.39e-11'
    """
    if jnp.ndim(labels) != logits.ndim - 1:
        raise InputError(
            f"cross_entropy got labels of shape {jnp.shape(labels)} for logits of shape "
            f"{logits.shape}. Give a class for each row. Of one-hot labels, give labels.argmax(-1)."
        )
    labels = jnp.asarray(labels, jnp.int32)
    classes = jax.lax.broadcasted_iota(labels.dtype, logits.shape, labels.ndim)
    losses = _cross_entropy(logits, classes == labels[..., None])
    is_a_class = (labels >= 0) & (labels < logits.shape[-1])
    return jnp.where(is_a_class, losses, jnp.where(labels == IGNORED, 0, jnp.nan))


@jax.custom_jvp
def _cross_entropy(logits: Array, is_correct: Bool[Array, "*batch classes"]) -> Array:
    correct = jnp.where(is_correct, logits, 0).sum(-1)
    wrong = jnp.where(is_correct, -jnp.inf, logits)
    top = wrong.max(-1)
    return jax.nn.softplus(top - correct + jnp.log(jnp.exp(wrong - top[..., None]).sum(-1)))


@_cross_entropy.defjvp
def _cross_entropy_slope(arguments: tuple, changes: tuple) -> tuple[Array, Array]:
    """One pass, and as exact: the correct class gets minus the sum of the wrong ones."""
    logits, is_correct = arguments
    odds = jnp.exp(logits - jax.lax.stop_gradient(logits.max(-1, keepdims=True)))
    wrong = jnp.where(is_correct, 0, odds).sum(-1, keepdims=True)
    gradient = jnp.where(is_correct, -wrong, odds) / odds.sum(-1, keepdims=True)
    return _cross_entropy(logits, is_correct), jnp.sum(gradient * changes[0], axis=-1)


def lookup(
    table: Float[Array, "rows width"], index: Int[Array, "*batch"], gradient: str = "auto"
) -> Float[Array, "*batch width"]:
    """`table[index]`, with its gradient by `scatter` or by a one-hot `matmul`.

    Scatter-add is fastest on a CPU. On a GPU it is not deterministic, and slow where indices
    repeat, so `auto` avoids it there. The indices must be in range.
    """
    return sum_of_rows(table[None], (index,), gradient)


def sum_of_rows(
    tables: Float[Array, "tables rows width"], indices: Indices, gradient: str = "auto"
) -> Float[Array, "*batch width"]:
    """The sum of each table's `lookup`. By `matmul`, one product gives all their gradients."""
    if gradient == "scatter" or (gradient == "auto" and on_cpu()):
        options: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
        pairs = zip(jnp.unstack(jnp.asarray(tables)), indices, strict=True)
        with jax.named_scope(LOOKUP_SCOPE):
            return functools.reduce(jnp.add, [x.at[index].get(**options) for x, index in pairs])
    return _sum_without_scatter(tables.shape[1], tables, indices)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _sum_without_scatter(rows: int, tables: Array, indices: Indices) -> Array:
    return sum_of_rows(tables, indices, "scatter")


def _one_hot_product(rows: int, indices: Indices, cotangent: Array) -> tuple[Array, None]:
    index = stack([each.ravel() for each in indices])
    one_hot = jax.nn.one_hot(index, rows, dtype=cotangent.dtype, axis=1)
    gradient = one_hot.reshape(-1, index.shape[1]) @ cotangent.reshape(index.shape[1], -1)
    return gradient.reshape(len(indices), rows, -1), None


_sum_without_scatter.defvjp(
    lambda rows, tables, indices: (sum_of_rows(tables, indices, "scatter"), indices),
    _one_hot_product,
)


def one_matrix_at_a_time(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """On a CPU, keep `vmap` from handing LAPACK a batch.

    It would share the batch among the CPU's threads and wait for them. When each is busy with a
    run of its own, that deadlocks.
    """

    @functools.wraps(function)
    def safe(matrix: Array) -> Array:
        return jax.lax.platform_dependent(matrix, cpu=sequential_vmap(function), default=function)

    return safe


def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    """`np.stack` or `jnp.stack`, except that under `vmap` the runs stay the leading axis.

    With `jnp.stack` they do not, and a GPU spends kernels on moving them back.
    """
    library = arrays[0].__array_namespace__()
    return library.concatenate([library.expand_dims(x, axis) for x in arrays], axis)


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


def interpolate(start: PyTree, end: PyTree, fraction: Float[Array, ""] | float) -> PyTree:
    """The weights that lie `fraction` of the way from `start` to `end`."""

    def between(first: Array, last: Array) -> Array:
        if not jnp.issubdtype(jnp.result_type(first), jnp.inexact):  # such as a counter
            return first
        return (1 - fraction) * first + fraction * last

    return jax.tree.map(between, start, end)


def along_line(score: Callable[[PyTree], Any], start: PyTree, end: PyTree, fractions: Any) -> Any:
    """The `score` of the weights at each fraction of the way from `start` to `end`, stacked.

    Fractions in a JAX array make one traced loop. Others are taken in turn on the host, where
    `score` may call a program that is compiled already.
    """

    def score_at(fraction: Float[Array, ""] | float) -> Any:
        return score(interpolate(start, end, fraction))

    if isinstance(fractions, jax.Array):
        return jax.lax.map(score_at, fractions)
    return stack([score_at(fraction) for fraction in fractions])


def ratio(part: Numbers, whole: Any) -> Numbers:
    """`part / whole`, and 0 where the whole is 0, in NumPy or JAX as the arguments are."""
    return part / (whole + (whole == 0))


def take(stack: PyTree, runs: Any) -> PyTree:
    """One run of a stack of arrays, or several."""
    return jax.tree.map(operator.itemgetter(runs), stack)


def unstack(stack: PyTree) -> list[PyTree]:
    """Split a stack into its runs."""
    return [take(stack, run) for run in range(len(jax.tree.leaves(stack)[0]))]
