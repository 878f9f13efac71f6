"""Applying a function of one network to a stack of them."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.dtypes import canonicalize_dtype
from jaxtyping import Bool, Int, PyTree

from repuniv_jax._core.numerics import full_precision, on_cpu, platform, take
from repuniv_jax._core.task import Data, Params
from repuniv_jax._device.compiling import Effort
from repuniv_jax._device.cores import in_threads
from repuniv_jax._device.waves import (
    bytes_needed,
    compile_widest,
    count_operations,
    footprint,
    footprint_of_trace,
    usable_bytes,
    wave_width,
)

Result = TypeVar("Result")

# Compiling costs by the operation, and running by the byte. These are bytes for each operation,
# over all calls, at which the next level of optimisation saves as much time as it takes.
_WORTH_SOME_CARE, _WORTH_FULL_CARE = 2.5e6, 150e6


@dataclass(frozen=True)
class Layout:
    """Slots for runs: `devices` x `waves` x `width`.

    Devices work at the same time, each takes its waves in turn, and a wave is vmapped.
    Runs are dealt out like cards from `first_device` on, so that several small stacks do not
    all land on the same device. Spare slots hold copies.
    """

    runs: int
    width: int
    devices: int = 1
    first_device: int = 0

    @property
    def waves(self) -> int:
        return math.ceil(self.runs / (self.devices * self.width))

    @property
    def run_in_slot(self) -> Int[np.ndarray, "devices waves width"]:
        runs = np.zeros((self.devices, self.waves, self.width), dtype=int)
        runs.flat[self._slot_of_run] = np.arange(self.runs)
        return runs

    @property
    def is_live(self) -> Bool[np.ndarray, "devices waves"]:
        """Whether a wave has more than spares."""
        waves = np.arange(self.devices * self.waves).reshape(self.devices, self.waves)
        return np.isin(waves, self._slot_of_run // self.width)

    def spread(self, by_run: PyTree) -> PyTree:
        """Reorder leading axes from runs to slots."""
        return take(by_run, self.run_in_slot.ravel())

    def mark(self, chosen: Bool[np.ndarray, "runs"]) -> Bool[np.ndarray, "devices waves width"]:
        """The slots that hold the chosen runs. A spare slot is never marked."""
        slots = np.arange(self.run_in_slot.size).reshape(self.run_in_slot.shape)
        return np.isin(slots, self._slot_of_run[chosen])

    def collect(self, by_slot: PyTree) -> PyTree:
        """Reorder leading axes from slots to runs."""
        return take(by_slot, self._slot_of_run)

    @property
    def _slot_of_run(self) -> Int[np.ndarray, "runs"]:
        turn, seat = np.divmod(np.arange(self.runs), self.devices)
        return (seat + self.first_device) % self.devices * self.waves * self.width + turn


def map_runs(function: Callable[..., Result]) -> Callable[..., Result]:
    """Compile a function of one network so that it takes a stack.

    It agrees with `jax.vmap`. A CPU takes one network at a time, which is faster there. An
    accelerator takes as many at once as fit in its memory.
    """

    @full_precision
    def mapped(*stacks: PyTree) -> Result:
        runs = _length(stacks)
        if on_cpu() or runs == 0:
            return jax.lax.map(lambda one: function(*one), stacks)
        need = footprint(function, *_one_run(stacks)).held
        layout = Layout(runs, wave_width(runs, usable_bytes(jax.local_devices()[0]) / need))
        waves = take(stacks, layout.run_in_slot[0])
        found = jax.lax.map(lambda wave: jax.vmap(function)(*wave), waves)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2)[:runs], found)

    return jax.jit(mapped)


def over_wave(function: Callable, width: int, in_axes: Any = 0) -> Callable:
    """`jax.vmap`, but a wave of one stays unbatched: CPUs have faster plain products.

    Only the first argument of `function` is a wave.
    """
    if width > 1:
        return jax.vmap(function, in_axes)

    def alone(wave: PyTree, *shared: PyTree) -> PyTree:
        result = function(jax.tree.map(lambda x: x[0], wave), *shared)
        return jax.tree.map(lambda x: jnp.asarray(x)[None], result)

    return alone


@dataclass(frozen=True)
class RunMapper:
    """Runs an analysis from the host, in waves of runs that all have one width.

    So a function compiles once for each task, however many stacks it meets, of whatever sizes.

    Attributes:
        max_width: the most runs to vmap at once.
        budget: the bytes that a wave may take.
        show: is told, before each wave, what is being computed and for which runs.
        threads: the most waves to have under way at once.
        calls: about how often each program will be called, if that is known. On a CPU it decides
            how carefully they are compiled.
    """

    max_width: int = 1
    budget: float = math.inf
    show: Callable[[str], None] = lambda _: None
    threads: int = 1
    calls: int | None = None

    @property
    def quiet(self) -> "RunMapper":
        """The same, without a progress line."""
        return dataclasses.replace(self, show=lambda _: None)

    def repeated(self, times: int) -> "RunMapper":
        """The same, for functions that are applied so many times to each run."""
        return dataclasses.replace(self, calls=self.calls and self.calls * times)

    def __call__(
        self, what: str, function: Callable, task: Any, *stacks: PyTree, shared: tuple = ()
    ) -> Any:
        """`function(task, *one run's arrays, *shared)` of every run, stacked on the host.

        `function` is a JAX function that is defined once. `task` is hashable, and is not traced.
        `what` names the work in the progress line.
        """
        runs, (leaves, structure) = _length(stacks), jax.tree.flatten((_one_run(stacks), shared))
        shapes = tuple(jax.ShapeDtypeStruct(x.shape, canonicalize_dtype(x.dtype)) for x in leaves)
        budget = self.budget if self.max_width > 1 else math.inf
        program = _program(function, task, shapes, structure, self.max_width, budget, platform())
        width, compiled, size = program.compiled_for(self.calls)

        def of_wave(rows: Int[np.ndarray, "width"]) -> PyTree:
            self.show(f"{what}, run {rows[0] + 1} of {runs}")
            return jax.device_get(compiled(take(stacks, rows), shared))

        threads = int(min(self.threads, self.budget / max(size, 1)))
        found = in_threads(of_wave, Layout(runs, width).run_in_slot[0], threads)
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:runs], *found)


@dataclass(frozen=True)
class Trained:
    """The runs of one arm, as a task's `analyse` gets them. Arrays have a leading axis of runs.

    Attributes:
        params: The final weights.
        data: The runs' data.
        history: The recorded measures, by run and step.
        snapshot_steps: The steps at which all runs' weights were kept.
        snapshot: Gives the weights at one of those steps.
        each_run: Applies a JAX function of one network to all, and shows progress.
    """

    params: Params
    data: Data
    history: xr.Dataset
    snapshot_steps: Sequence[int]
    snapshot: Callable[[int], Params]
    each_run: RunMapper
    _untrained: Callable[[], Params] | None = None

    def untrained(self) -> Params:
        """Weights for a null: each run's own start if that was random, and else a fresh draw."""
        if self._untrained is None:
            return self.snapshot(0)
        return self._untrained()


def compute(function: Callable, constant: Any, *arrays: PyTree) -> Any:
    """`function(constant, *arrays)`, compiled as an analysis is: once, and quickly."""
    stacks = jax.tree.map(lambda x: np.asarray(x)[None], arrays)
    return jax.tree.map(lambda x: x[0], RunMapper()("", function, constant, *stacks))


class _Program:
    """A function of one run, which is compiled by the first thread that needs it."""

    def __init__(
        self,
        function: Callable,
        task: Hashable,
        shapes: tuple[jax.ShapeDtypeStruct, ...],
        structure: Any,
        max_width: int,
        budget: float,
        _platform: str,
    ) -> None:
        self._name, self._max_width, self._budget = function.__name__, max_width, budget
        self._function = full_precision(lambda own, shared: function(task, *own, *shared))
        self._own, self._shared = jax.tree.unflatten(structure, shapes)
        self._calls: dict[int, tuple[Any, ...]] = {}
        self._compiled: dict[Effort, tuple[int, Any, int]] = {}
        self._lock = threading.Lock()

    def compiled_for(self, calls: int | None) -> tuple[int, Any, int]:
        """Its width, its executable, and the bytes that a wave takes."""
        with self._lock:
            effort = self._effort_for(calls)
            if effort not in self._compiled:
                width, compiled = compile_widest(self._call, self._max_width, self._budget, effort)
                self._compiled[effort] = width, compiled, bytes_needed(compiled)
            return self._compiled[effort]

    def _effort_for(self, calls: int | None) -> Effort:
        if calls is None or not on_cpu():
            return Effort.ONCE
        work = calls * self._bytes_per_operation
        if work < _WORTH_SOME_CARE:
            return Effort.LEAST
        if work < _WORTH_FULL_CARE:
            return Effort.ONCE
        return Effort.PLAIN

    @functools.cached_property
    def _bytes_per_operation(self) -> float:
        jitted, *arguments = self._call(self._max_width)
        trace = jitted.trace(*arguments).jaxpr.jaxpr
        return footprint_of_trace(trace).written / self._max_width / max(count_operations(trace), 1)

    def _call(self, width: int) -> tuple[Any, ...]:
        if width not in self._calls:  # a function that is jitted anew would be traced anew
            program = over_wave(self._function, width, (0, None))
            program.__name__ = self._name.lstrip("_")
            wave = jax.tree.map(lambda x: x.update(shape=(width, *x.shape)), self._own)
            self._calls[width] = jax.jit(program), wave, self._shared
        return self._calls[width]


_program = functools.lru_cache(maxsize=256)(_Program)


def forget_programs() -> None:
    _program.cache_clear()


def _length(stacks: PyTree) -> int:
    return next(map(len, jax.tree.leaves(stacks)), 1)


def _one_run(stacks: PyTree) -> PyTree:
    def shape_of(stack: Any) -> jax.ShapeDtypeStruct:
        # NumPy's 64 bits become JAX's 32 here, since JAX would warn of it later.
        return jax.ShapeDtypeStruct(stack.shape[1:], jax.typeof(stack).dtype)

    return jax.tree.map(shape_of, stacks)
