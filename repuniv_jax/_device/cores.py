"""Sharing work among a CPU's cores. XLA and NumPy let go of Python's lock, so threads will do."""

import contextlib
import contextvars
import functools
import importlib
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

import jax
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_abandoned = contextvars.ContextVar[threading.Event | None]("abandoned", default=None)
"""Within a thread of ours, it is set once nobody waits for the result any more."""


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> list[Result]:
    """`list(map(function, items))`. Of nested calls, the first with several items gets threads."""
    items, abandoned = list(items), _abandoned.get()
    if abandoned and abandoned.is_set():
        raise CancelledError
    if abandoned or min(threads, len(items)) < 2:
        return list(map(function, items))
    abandoned, context = threading.Event(), contextvars.copy_context()
    context.run(_abandoned.set, abandoned)
    has_x64 = jax.config.values["jax_enable_x64"]  # which a thread does not inherit

    def work_on(item: Item) -> Result:
        with jax.enable_x64(has_x64):
            return context.copy().run(function, item)

    with one_thread_for_blas(), ThreadPoolExecutor(threads) as pool:
        try:
            return list(pool.map(work_on, items))
        finally:  # so that Ctrl-C, or an error, need not wait for long work to end
            abandoned.set()


def one_thread_for_blas() -> contextlib.AbstractContextManager:
    """Where every core has work already, or matrices are small, its own threads only spin."""
    return _thread_pools().limit(limits=1, user_api="blas")


@functools.cache
def _thread_pools() -> ThreadpoolController:
    importlib.import_module("scipy.linalg")  # loads the LAPACK that JAX will use
    return ThreadpoolController()
