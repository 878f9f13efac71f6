"""The folded MLP's gradient on an NVIDIA card, from the kernel in `kernel.cu`."""

import math
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from repuniv_jax.groups._model.folded import FoldedMLP
from repuniv_jax.groups._model.loss import Examples
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import CudaKernel, compute_capability, stack

_SOURCE = Path(__file__).with_name("kernel.cu")
_LARGEST_ORDER, _WIDTH, _THREADS = 128, 128, 384  # as in the kernel
# 50 seeds then fill an H100's 132 processors twice. It must not follow the number of seeds, or the
# order of a seed's sums would.
_MOST_STRIPS = 5
_CARDS_WITH_160_KB = (8.0, 9.0, 10.0)  # of shared memory for a block. The others have 99 KB


class Strips(NamedTuple):
    """The training pairs, sorted by the strip of the group that their a lies in, and then by b."""

    pairs: Int[Array, "pairs"]  # a, b and the answer, in a byte each
    starts: Int[Array, "strips+1"]


def covers(settings: GroupSettings) -> bool:
    """Minibatches are left to XLA, since they would need sorting at every step."""
    is_full_batch = isinstance(settings.batch_size, str) or settings.batch_size >= settings.n_train
    is_small = 2 <= settings.group.order <= _LARGEST_ORDER and settings.d_hidden <= _WIDTH
    return (
        compute_capability() >= 8 and settings.activation == "relu" and is_small and is_full_batch
    )


def kernel_for(order: int) -> CudaKernel:
    strip_rows, strips = _strip_rows(order), _strips(order)
    tile_pairs = 128 if compute_capability() in _CARDS_WITH_160_KB else 64
    table, table_by_strip = (order, _WIDTH), (strips, order, _WIDTH)
    return CudaKernel(
        _SOURCE,
        "mlp_gradient",
        macros=(f"ORDER={order}", f"STRIP_ROWS={strip_rows}", f"TILE_PAIRS={tile_pairs}"),
        results=tuple(
            jax.ShapeDtypeStruct(x, jnp.float32) for x in (table, table_by_strip, table_by_strip)
        ),
        blocks=strips,
        threads=_THREADS,
        shared_bytes=2 * _WIDTH * (_LARGEST_ORDER + 4 * tile_pairs),
    )


def in_strips(order: int, examples: Examples) -> Strips:
    a, b, answer = jnp.clip(examples.astype(jnp.int32), 0, order - 1)  # the kernel trusts them
    strip = a // _strip_rows(order)
    pairs = (a | b << 8 | answer << 16)[jnp.argsort(strip << 16 | b << 8 | a)]
    is_before = strip[None] < jnp.arange(_strips(order) + 1)[:, None]
    return Strips(pairs, is_before.sum(axis=1, dtype=jnp.int32))


def gradient(network: FoldedMLP, strips: Strips) -> FoldedMLP:
    order, width = network.unembed.shape

    def widened(x: Array) -> Array:
        return jnp.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, _WIDTH - width)])

    d_from_a, *by_strip = kernel_for(order)(*map(widened, network), *strips)
    # Unlike a reduction, plain additions fuse with what follows, and always keep their order.
    d_from_b, d_unembed = (sum(parts[1:], parts[0]) for parts in by_strip)
    return FoldedMLP(stack([d_from_a, d_from_b])[..., :width], d_unembed[:, :width])


def _strip_rows(order: int) -> int:
    return math.ceil(order / _MOST_STRIPS)


def _strips(order: int) -> int:
    return math.ceil(order / _strip_rows(order))
