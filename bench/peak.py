"""The matrix peak: the best rate at which any library here multiplies square float32 matrices."""

import importlib.util
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from repuniv_jax._core.numerics import on_cpu


class Products(NamedTuple):
    library: str
    multiply: Callable[[int], Any]  # takes that many rounds on all devices, and waits for them
    operations: float  # in one round


def candidates() -> Iterator[Products]:
    for size in (256, 512, 1024) if on_cpu() else (4096, 8192):
        yield _xla(size)
        if on_cpu():
            yield _numpy(size)
        if importlib.util.find_spec("torch") and size > 256:
            yield _pytorch(size)


def _xla(size: int) -> Products:
    @jax.jit
    def repeat(x: jax.Array, times: int) -> jax.Array:
        return jax.lax.fori_loop(0, times, lambda _, y: jnp.dot(y, x, precision="highest"), x)

    inputs = [jnp.full((size, size), 1 / size, device=device) for device in jax.local_devices()]

    def multiply(times: int) -> None:
        jax.block_until_ready([repeat(x, times) for x in inputs])

    return Products("XLA", multiply, 2.0 * size**3 * len(inputs))


def _numpy(size: int) -> Products:
    """A product of its own on each core, which is how a sweep uses them."""
    x, cores = np.full((size, size), 1 / size, np.float32), jax.local_device_count()

    def repeat(times: int) -> None:
        product = np.empty_like(x)
        for _ in range(times):
            np.matmul(x, x, out=product)

    def multiply(times: int) -> None:
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(cores) as pool:
            list(pool.map(repeat, [times] * cores))

    return Products("NumPy", multiply, 2.0 * size**3 * cores)


def _pytorch(size: int) -> Products:
    import torch

    from bench.pytorch_peers import DEVICE

    x, product = (torch.full((size, size), 1 / size, device=DEVICE) for _ in range(2))

    def multiply(times: int) -> float:
        for _ in range(times):
            torch.matmul(x, x, out=product)
        return product[0, 0].item()  # waits for the device

    return Products("PyTorch", multiply, 2.0 * size**3)
