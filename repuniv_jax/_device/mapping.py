"""Applying a function of one network to a stack of them."""

import functools
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from repuniv_jax._core.errors import is_out_of_memory
from repuniv_jax._core.numerics import full_precision, take
from repuniv_jax._core.target import on_cpu, platform
from repuniv_jax._device import compiler
from repuniv_jax._device.compiler import Effort
from repuniv_jax._device.footprint import footprint
from repuniv_jax._device.memory import usable_bytes

Result = TypeVar("Result")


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
        width = _even_width(runs, usable_bytes(jax.local_devices()[0]) / need)
        waves = take(stacks, _rows_of_waves(runs, width))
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
    """

    max_width: int = 1
    budget: float = math.inf
    show: Callable[[str], None] = lambda _: None

    def __call__(
        self, what: str, function: Callable, task: Any, *stacks: PyTree, shared: tuple = ()
    ) -> Any:
        """`function(task, *one run's arrays, *shared)` of every run, stacked on the host."""
        runs, shapes = _length(stacks), _Shapes.of((_one_run(stacks), shared))
        analysis = _analysis(function, task, shapes, platform())
        width, program = analysis.fitted(self.max_width, self.budget)
        found = []
        for rows in _rows_of_waves(runs, width):
            self.show(f"{what}, run {rows[0] + 1} of {runs}")
            found.append(jax.device_get(program(take(stacks, rows), shared)))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:runs], *found)


def compute(function: Callable, constant: Any, *arrays: PyTree) -> Any:
    """`function(constant, *arrays)`, compiled as an analysis is: once, and quickly."""
    stacks = jax.tree.map(lambda x: np.asarray(x)[None], arrays)
    return jax.tree.map(lambda x: x[0], RunMapper()("", function, constant, *stacks))


@dataclass(frozen=True)
class _Shapes:
    """The shapes of some arrays, in a form that can key a cache."""

    leaves: tuple[jax.ShapeDtypeStruct, ...]
    structure: Any

    @classmethod
    def of(cls, arrays: PyTree) -> "_Shapes":
        leaves, structure = jax.tree.flatten(arrays)
        return cls(tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves), structure)


class _Analysis:
    """One function of one run, and its programs by width. None marks a width that did not fit."""

    def __init__(self, function: Callable, task: Hashable, shapes: _Shapes, _platform: str) -> None:
        def of_one_run(own: tuple, shared: tuple) -> PyTree:
            return function(task, *own, *shared)

        self._name, self._of_one_run = (
            function.__name__.lstrip("_"),
            jax.jit(full_precision(of_one_run)),
        )
        self._own, self._shared = jax.tree.unflatten(shapes.structure, shapes.leaves)
        self._programs: dict[int, Callable | None] = {}

    def fitted(self, max_width: int, budget: float) -> tuple[int, Callable]:
        """The widest wave that fits, and the program for it."""
        width = _even_width(max_width, budget / self._bytes_per_run) if max_width > 1 else 1
        while True:
            if width not in self._programs:
                self._programs[width] = self._compile(width)
            if program := self._programs[width]:
                return width, program
            width //= 2

    @functools.cached_property
    def _bytes_per_run(self) -> int:
        return footprint(self._of_one_run, self._own, self._shared).held

    def _compile(self, width: int) -> Callable | None:
        wave = jax.tree.map(lambda x: x.update(shape=(width, *x.shape)), self._own)
        program = over_wave(self._of_one_run, width, (0, None))
        program.__name__ = self._name
        try:
            return compiler.build(jax.jit(program), wave, self._shared, effort=Effort.ONCE)
        except (RuntimeError, MemoryError) as error:
            if width == 1 or not is_out_of_memory(error):
                raise
            return None


_analysis = functools.lru_cache(maxsize=256)(_Analysis)


def forget_programs() -> None:
    _analysis.cache_clear()


def _even_width(runs: int, most: float) -> int:
    """The width of the fewest equal waves that hold the runs."""
    return math.ceil(runs / math.ceil(runs / int(np.clip(most, 1, runs))))


def _rows_of_waves(runs: int, width: int) -> np.ndarray:
    """Which run goes where. Copies of the last one fill the last wave."""
    return np.minimum(np.arange(math.ceil(runs / width) * width), runs - 1).reshape(-1, width)


def _length(stacks: PyTree) -> int:
    return next(map(len, jax.tree.leaves(stacks)), 1)


def _one_run(stacks: PyTree) -> PyTree:
    def shape_of(stack: Any) -> jax.ShapeDtypeStruct:
        # NumPy's 64 bits become JAX's 32 here, since JAX would warn of it later.
        return jax.ShapeDtypeStruct(stack.shape[1:], jax.typeof(stack).dtype)

    return jax.tree.map(shape_of, stacks)
