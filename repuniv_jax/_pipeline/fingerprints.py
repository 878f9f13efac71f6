"""Telling the user's own tasks, optimisers and measures apart by what they compute.

Their names say little: most of optax's optimisers have the same one. So a folder also records
fingerprints of the programs that they trace to.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.numerics import tracing_for
from repuniv_jax._core.optional_parts import goal_of
from repuniv_jax._core.roles import roles_of
from repuniv_jax._core.task import Params
from repuniv_jax._core.trees import shapes_of_start
from repuniv_jax._device.mapping import forget_programs
from repuniv_jax._engine.fixed_data import fixed_data
from repuniv_jax._engine.program import on_every_device
from repuniv_jax._engine.stacks import Stack, make_stacks, packed_shapes
from repuniv_jax._engine.step import fresh_start, step
from repuniv_jax._pipeline.reconcile import GOAL, as_it_was_begun
from repuniv_jax._similarity.networks import traced_shapes
from repuniv_jax._store.folder import Folder


def with_fingerprints(config: SweepConfig) -> SweepConfig:
    """Without `out`, they also become part of the folder's name."""
    if not config.has_own_code:
        return config
    forget_traces()
    with tracing_for("cpu"):  # so that a sweep can move to another kind of device
        stacks = make_stacks(config)
        by_stack = [_programs(stack) for stack in stacks]
    # Without repeats, since an arm falls into several stacks when some of its runs go further.
    found = {
        name: _digest(dict.fromkeys(text for texts in by_stack for text in texts[name]))
        for name in by_stack[0]
    }
    goals = list(filter(None, map(_goal_that_ends_runs, stacks)))
    if goals:
        found[GOAL] = _digest(dict.fromkeys(goals))
    suffix = f"-{_digest(found.values())[:8]}"
    if not config.invocation.out:
        config = as_it_was_begun(config, Folder(f"{config.with_former_defaults().folder}{suffix}"))
    folder = config.invocation.out or f"{config.folder}{suffix}"
    fingerprints = found | {"traced_by": _tracing_code()}
    return dataclasses.replace(config, fingerprints=fingerprints).with_folder(folder)


def _goal_that_ends_runs(stack: Stack) -> str:
    goal = goal_of(stack.learner.task)
    if goal is None or stack.learner.training.stop_after is None:
        return ""
    return f"{goal.measure} {float(goal.level)} {goal.falling}"


def forget_traces() -> None:
    """In a notebook, a function stays the same object while the names that it reads change."""
    jitted: Any
    for jitted in (step, fresh_start):
        jitted.clear_cache()
    packed_shapes.cache_clear()
    shapes_of_start.cache_clear()
    roles_of.cache_clear()
    traced_shapes.cache_clear()
    fixed_data.cache_clear()
    on_every_device.cache_clear()
    forget_programs()


def _programs(stack: Stack) -> dict[str, list[str]]:
    def text(function: Callable, *arguments: Any) -> str:
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cpu",)).as_text()

    learner, state = stack.learner, packed_shapes(stack.learner)
    fixed = stack.fixed or None  # which goes by the digests that are its keys
    functions = dict.fromkeys(run.settings["init"] for run in stack.runs)
    made = [_what_it_makes(x, stack.weight_shapes) for x in functions if callable(x)]
    return {
        "init": [text(learner.init, stack.first_start), *made],
        "step": [text(functools.partial(step, learner), state, np.int32(0), fixed), *stack.fixed],
        "measure": [text(learner.measure, state, fixed)],
    }


def _what_it_makes(init: Callable[[Params], Params], shapes: Params) -> str:
    """A function of the fresh weights need not be traceable, so it is tried on fixed ones."""
    random = np.random.RandomState(0)  # whose numbers NumPy never changes
    sample = jax.tree.map(lambda x: jax.numpy.asarray(random.randn(*x.shape), x.dtype), shapes)
    return _digest(np.asarray(x).tobytes().hex() for x in jax.tree.leaves(init(sample)))


@functools.cache
def _tracing_code() -> str:
    """A digest of all that has a say in a trace, beside the user's own code."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [metadata.version(library) for library in ("jax", "jaxlib", "flax", "optax")]
    return _digest([*versions, *(path.read_text("utf-8") for path in sources)])


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
