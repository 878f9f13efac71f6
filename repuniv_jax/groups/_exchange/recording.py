"""A network in any framework, known only by what it computes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from repuniv_jax.groups._algebra.spec import make_group
from repuniv_jax.groups._exchange.options import ReadingOptions
from repuniv_jax.groups._exchange.reading import Network, network_in
from repuniv_jax.groups._splits import make_train_mask
from repuniv_jax.study import InputError

_PAIRS_AT_ONCE = 4096


def record(
    function: Callable[[np.ndarray, np.ndarray], Any],
    *,
    group: Any,
    train_mask: Any = None,
    operation: str = "product",
) -> Network:
    """Run a network on every pair of elements, and return what `run_analysis` takes.

    Args:
        function: From two NumPy arrays of elements, a and b, to their logits. It may return
            `(logits, neurons)`. Both have a row for each pair, and may be NumPy's, JAX's or
            PyTorch's. It is called on a few thousand pairs at a time.
        group: Whatever `make_group` takes. Its elements must be numbered as the network's are.
        train_mask: An n x n array, or an `.npy` file, that is true for the pairs it was trained on.
            Without it, the report cannot say that the network generalises.
        operation: `product`, or `quotient` if it computes `a b^-1`.

    Example:
        >>> network = record(lambda a, b: np.eye(5)[(a + b) % 5], group="C5")
        >>> network.params["logits"].shape
        (5, 5, 5)
    """
    group = make_group(group)
    n, batches = group.order, []
    for first in range(0, n * n, _PAIRS_AT_ONCE):
        a, b = np.divmod(np.arange(first, min(first + _PAIRS_AT_ONCE, n * n)), n)
        returned = function(a, b)
        parts = [_as_array(x) for x in (returned if isinstance(returned, tuple) else [returned])]
        is_whole = len(parts) in (1, 2) and all(x.ndim == 2 and len(x) == len(a) for x in parts)
        if not is_whole or parts[0].shape[1] != n:
            raise InputError(
                f"For {len(a)} pairs the function gave {', '.join(str(x.shape) for x in parts)}. "
                f"Return logits of shape ({len(a)}, {n}), or (logits, neurons) with a row of each "
                "for every pair. From a transformer, take the last position."
            )
        batches.append(parts)
    tables = (np.concatenate(parts).reshape(n, n, -1) for parts in zip(*batches, strict=True))
    arrays = dict(zip(("logits", "neurons"), tables, strict=False))
    if train_mask is not None:
        arrays["train_mask"] = make_train_mask(train_mask).cells
    return network_in(arrays, ReadingOptions(group=group, operation=operation))


def _as_array(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().float().cpu() if hasattr(tensor, "detach") else tensor, "f4")
