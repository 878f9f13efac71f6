"""What the engine asks of a problem. Only `Task`'s three methods are required."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import numpy as np

from repuniv_jax._core.errors import InputError

if TYPE_CHECKING:  # which would import jax
    from jaxtyping import Array, Int, PRNGKeyArray

Params: TypeAlias = Any
"""One network's weights, or a stack of them: any pytree of arrays. Our own are dicts."""
Data: TypeAlias = Any
"""What one run is given besides its weights, such as its split: any pytree of arrays."""
Measures = dict[str, Any]
"""Arrays by name. A name such as `norm[neuron]` also names the array's axes."""
Measure = Callable[[Params, Data], Measures]
"""A JAX function of one network."""

GOAL_STEP = "goal_step"
_MEASURE_NAME = re.compile(r"(?!(run|step)\b)\w+(\[[\w, ]+\])?")


@runtime_checkable
class Task(Protocol):
    """One network and its problem, as pure functions on a frozen, hashable object.

    A task may also have any of these attributes.

    Attributes:
        defaults: A dict of training settings, such as `{"lr": 1e-3}`, for those that are not given.
        goal: A `Goal`, for statistics of the time taken to reach it.
        embeddings: A tuple of the names of weights that Muon and SOAP should leave to Adam.
        axes: A dict of the labels along each axis that its measures name.
        summarise: A method from the recorded measures to what they say, both as datasets with a
            `run` axis. It is called during training too, so it should be cheap.
        analyse: A method from `Trained` to a dataset with a `run` axis. From both, variables
            with no other axis become columns of runs.csv.
        compare: A method from an arm's final weights, the dataset of their analysis and a
            `RunMapper` to a further dataset, for findings about pairs of runs. It gets only runs
            that have seeds of their own, whatever the steps at which they ended.
        check_data: A method that gets a run's data as NumPy arrays, and may raise an `InputError`.
        inputs: A method from a `key` and a `count` to so many held-out inputs, as an array or a
            dict or list of them. It may return the right answers too, as the tuple `(x, answers)`.
        forward: A method from `(params, x, hook)` to the outputs. It hands its layers to the
            `Hook`. With this and `inputs`, runs are compared with each other.
        compared: A tuple of the names of the layers to compare. By default they all are.
        intervened: The same for the layers to overwrite, by default those that are compared.
        more_inputs: A method like `inputs` that returns a dict of further sets by name. The runs'
            answers are compared on each.
        columns: A method from `x` to a dict of boolean masks by name: the pieces of an input that
            are shuffled and redrawn as wholes.
        scored: A method from `x` to booleans that say which of the outputs count.
        symmetries: A method from `x` to a stack of its versions that pose the same problem.
        best_symmetry: In place of `symmetries`, a method from `(params, other, other_params, x)` to
            the version of `x` on which a network of the task `other` is most like this one on `x`.
        permutable: The axes of the weights that go together, for `align`.
        traceable: A dict of the settings that it reads through `choose`, with their values. Runs
            that differ only in these share a compiled step.
        with_traced: A method from other values for those, each perhaps a `OneOf`, to a task.
        joinable: Like `traceable`, with further settings that are worth tracing only on an
            accelerator. They may add weights, if one value has all of those that the others have.
        fits_kernel: Whether this device's native kernel computes the gradient that these settings
            ask for. It goes with the next two, and `loss` stays the definition.
        load_kernel: A method that makes the kernel ready, or raises `NoKernel`. A build for which
            it returns a name is checked only once.
        kernel_loss: `loss`, differentiated by the kernel.
        kernel_precisions: By platform, the `precision` at which its kernel there computes. The
            default is `{"cpu": "float32"}`.
        kernel_data: A method from a run's data to the form in which `kernel_loss` gets it. It is
            applied once for many steps, and its result is never saved.
    """

    if TYPE_CHECKING:

        def __hash__(self) -> int: ...

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """One run's untrained weights and its data, each from its own randomness."""

    def loss(self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]) -> Any:
        """What training minimises. `key` is fresh at every step, and `step` counts from 0.

        It may return `(loss, updates)`, where `updates` has new values for some arrays of `params`,
        such as running statistics, under the same names. The optimiser leaves those alone.
        """

    def measure(self, params: Params, data: Data) -> Measures:
        """What to record during training. Scalars become columns of runs.csv."""


class Goal(NamedTuple):
    """What it means for a run to have succeeded.

    Attributes:
        verb: What such a run has done, as in "3 of 8 solved it".
        measure: The name of one of the task's scalar measures.
        level: The value that it must reach.
        falling: Whether it gets there from above, as a loss does.
        column: The column of runs.csv for the first step at which it does. Under the default
            name it gets statistics, a sentence and a figure.

    Example:
        >>> Goal("fitted", "train_loss", 0.01, falling=True).is_met(0.002)
        True
    """

    verb: str
    measure: str
    level: float
    falling: bool = False
    column: str = GOAL_STEP

    def is_met(self, values: Any) -> Any:
        """Whether a value of its measure has reached the level, or each of an array has."""
        return values <= self.level if self.falling else values >= self.level


def is_built_in(task: object) -> bool:
    """Whether it is one of our studies' tasks, with no code of the user's."""
    return type(task).__module__.startswith("repuniv_jax.")


def join_measures(found: Iterable[Measures], goal: Goal | None) -> Measures:
    """The results of several measures as one dict, if their names can be recorded."""
    joined: Measures = {}
    for each in found:
        if not isinstance(each, dict) or not all(map(_MEASURE_NAME.fullmatch, each)):
            raise InputError(
                "A measure returns a dict of arrays with plain names, as in "
                "{'norm': x, 'norms[neuron]': y}. The names run and step are taken."
            )
        if taken := joined.keys() & each.keys():
            raise InputError(f"Two measures are named {min(taken)}. Rename yours.")
        joined |= {name: _recordable(value) for name, value in each.items()}
    if goal and np.shape(joined.get(goal.measure, [])) != ():
        raise InputError(f"The goal needs a scalar measure named {goal.measure}. Record one.")
    return joined


def _recordable(value: Any) -> Any:
    """NumPy's files have no bfloat16, or other such types."""
    if hasattr(value, "dtype") and value.dtype.kind == "V":
        return value.astype(np.float32)
    return value
