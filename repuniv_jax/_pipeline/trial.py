"""Trying a user's own code before the first step, so that no mistake waits until after training."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from repuniv_jax._config.analyses import check_analyses
from repuniv_jax._core.errors import InputError, blaming
from repuniv_jax._core.numerics import take
from repuniv_jax._core.optional_parts import axes_of, has_part
from repuniv_jax._core.task import Data, Params, is_built_in
from repuniv_jax._core.trees import shapes_of_start
from repuniv_jax._device.mapping import RunMapper, Trained
from repuniv_jax._engine.stacks import Stack
from repuniv_jax._engine.step import Learner, Start
from repuniv_jax._pipeline.analysis import summary_of
from repuniv_jax._similarity import tasks
from repuniv_jax._similarity.aligning import check_permutable
from repuniv_jax._similarity.comparing import NAMES_TAKEN
from repuniv_jax._similarity.networks import trace
from repuniv_jax._similarity.probing import MOST_INPUTS
from repuniv_jax._store.datasets import by_run, labelled

_HOW_TO_DRAW = {
    "init": "Draw all that is random from its two keys, with jax.random.",
    "loss": (
        "Return the whole data set from init, and pick each batch with the key, as in "
        "x[jax.random.randint(key, (64,), 0, len(x))]."
    ),
    "measure": "Return the test set from init, or draw it with a fixed jax.random.key.",
}


def try_own_code(stacks: Sequence[Stack], analyses: tuple[str, ...]) -> None:
    check_analyses(stacks[0].learner.task, analyses)
    try_training(stacks)
    if analyses:
        _try_analysis(stacks)


def try_training(stacks: Sequence[Stack]) -> None:
    """Refuse code that gives something else each time: compiled, it would be run only once."""
    for task in _own_tasks(stacks):
        params, data = shapes_of_start(task).values()
        key, step = jax.eval_shape(jax.random.key, 0), jax.ShapeDtypeStruct((), "int32")
        calls = {"init": (key, key), "loss": (params, data, key, step), "measure": (params, data)}
        for method, arguments in calls.items():
            if _is_ours(task, method):
                continue
            with blaming(f"The task's {method} fails"):
                texts = {_program(getattr(task, method), arguments) for _ in range(2)}
            if len(texts) > 1:
                raise InputError(
                    f"The task's {method} gives something else each time it is called, as it would "
                    "with next(iterator) or NumPy's random numbers. It is compiled, so one such "
                    f"draw would serve every run at every step. {_HOW_TO_DRAW[method]}"
                )


def _try_analysis(stacks: Sequence[Stack]) -> None:
    """Call what the analysis will, on untrained weights."""
    for task, stack in _own_tasks(stacks).items():
        names = []
        if any(_is_users(task, part) for part in ("summarise", "analyse", "compare")):
            names = _try_own_analysis(task, stack)
        if has_part(task, "forward"):
            _try_comparing(task)
            _check_names([*names, *_scalar_measures(stack)])
        if _is_users(task, "permutable"):
            check_permutable(task)


def _own_tasks(stacks: Sequence[Stack]) -> dict[Any, Stack]:
    """Of the stacks that have yet to start."""
    new = [stack for stack in stacks if not stack.measured]
    return {task: stack for stack in new for task in stack.tasks if not is_built_in(task)}


def _is_ours(task: Any, part: str) -> bool:
    owner = next((kind for kind in type(task).__mro__ if part in vars(kind)), type(task))
    return owner.__module__.startswith("repuniv_jax.")


def _is_users(task: Any, part: str) -> bool:
    return has_part(task, part) and not _is_ours(task, part)


def _program(method: Callable, arguments: tuple) -> str:
    anew = jax.jit(lambda *given: method(*given))  # JAX remembers the trace of a known function
    return anew.lower(*arguments).as_text()


def _try_comparing(task: Any) -> None:
    params, model = shapes_of_start(task)["weights"], tasks.model_of(task)
    probe = tasks.probe_of(task, params, MOST_INPUTS)
    tasks.more_probes_of(task, params, MOST_INPUTS)
    with blaming("The task's forward fails on a smaller batch"):
        trace(model, params, probe.first(3).x)
    search = tasks.search_of(task)
    if search and (_is_users(task, "symmetries") or _is_users(task, "best_symmetry")):
        with blaming("The task's symmetries fail"):
            jax.eval_shape(lambda own, x: search(model, own, model, own, x), params, probe.x)


def _try_own_analysis(task: Any, stack: Stack) -> list[str]:
    """Two runs that never move stand in for trained ones. Returns the names of what they get."""
    names, (steps, snapshots) = [run.name for run in stack.runs[:2]], stack.schedule
    starts = take(stack.starts, slice(2))
    params, data, measured = RunMapper()(
        "", _at_the_start, stack.learner, starts, shared=(stack.fixed,)
    )
    curves = {name: np.repeat(x[:, None], len(steps), axis=1) for name, x in measured.items()}
    history = labelled(curves, ["run", "step"], {"run": names, "step": steps} | axes_of(task))
    trained = Trained(params, data, history, snapshots, lambda _: params, RunMapper())
    blame = functools.partial(blaming, advice="With analysis=False it trains without this trial.")
    with warnings.catch_warnings(action="ignore"):
        with blame("The task's summarise fails in a trial on untrained runs"):
            found = summary_of(task, history)
        if has_part(task, "analyse"):
            with blame("The task's analyse fails in a trial on untrained runs"):
                found.update(by_run(task.analyse(trained), "analyse"))
        compared = xr.Dataset()
        if has_part(task, "compare"):
            with blame("The task's compare fails in a trial on untrained runs"):
                compared = by_run(task.compare(params, found, RunMapper()), "compare")
    return list(map(str, [*found.data_vars, *compared.data_vars]))


def _at_the_start(learner: Learner, start: Start, fixed: Any) -> tuple[Params, Data, Any]:
    state = learner.init(start)
    return learner.weights(state), learner.whole_data(state, fixed), learner.measure(state, fixed)


def _scalar_measures(stack: Stack) -> list[str]:
    state = jax.eval_shape(stack.learner.init, stack.first_start)
    shapes = jax.eval_shape(stack.learner.measure, state, stack.fixed)
    return [name for name, shape in shapes.items() if shape.ndim == 0]


def _check_names(names: Iterable[str]) -> None:
    for name in names:
        if NAMES_TAKEN.fullmatch(name):
            raise InputError(
                f"The task records something named {name}, and so does the comparison of runs. "
                f"Rename yours, as in my_{name}."
            )
