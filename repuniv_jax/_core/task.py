"""What the engine asks of a problem. Only `Task`'s three methods are required."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

if TYPE_CHECKING:
    import xarray as xr
    from jaxtyping import Array, Float, Int, PRNGKeyArray

    from repuniv_jax._device.mapping import RunMapper

Params = dict[str, Any]
"""One network's weights, or a stack of them: nested dicts of arrays."""
Data = dict[str, Any]
"""What one run is given besides its weights, such as its split: nested dicts of arrays."""
Measures = dict[str, Any]
"""Arrays by name. A name such as `norm[neuron]` also names the array's axes."""
Measure = Callable[[Params, Data], Measures]
"""A JAX function of one network."""

GOAL_STEP = "goal_step"


@runtime_checkable
class Task(Protocol):
    """One network and its problem, as pure functions on a frozen, hashable object.

    A task may also have any of these attributes, each without the others.

    Attributes:
        goal: A `Goal`, for statistics of the time taken to reach it.
        embeddings: A tuple of the names of weights that Muon and SOAP should leave to Adam.
        axes: A dict of the labels along each axis that its measures name.
        summarise: A method from the recorded measures to what they say, both as datasets with a
            `run` axis. It is called during training too, so it should be cheap.
        analyse: A method from `Trained` to a dataset with a `run` axis. From both, variables
            with no other axis become columns of runs.csv.
    """

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """One run's untrained weights and its data, each from its own randomness."""

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """What training minimises. `key` is fresh at every step, and `step` counts from 0."""

    def measure(self, params: Params, data: Data) -> Measures:
        """What to record during training. Scalars become columns of runs.csv."""


@runtime_checkable
class HasKernel(Protocol):
    """A task whose gradient a native kernel can compute. `loss` stays the definition.

    It may also have either of these attributes.

    Attributes:
        kernel_precisions: By platform, the `precision` at which its kernel there computes. The
            default is `{"cpu": "float32"}`.
        kernel_data: A method from a run's data to the form in which `kernel_loss` gets it. It is
            applied once for many steps, and its result is never saved.
    """

    @property
    def fits_kernel(self) -> bool:
        """Whether this device's kernel computes what these settings ask for."""

    def load_kernel(self) -> str | None:
        """Make it ready, or raise `NoKernel`. A build that gets a name is checked only once."""

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, differentiated by the kernel."""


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


# A task may use these names for something else, so each is taken only if it is of the right type.


def goal_of(task: object) -> Goal | None:
    goal = getattr(task, "goal", None)
    is_goal = isinstance(goal, tuple) and len(goal) >= 3 and isinstance(goal[1], str)
    return Goal(*goal) if is_goal and goal else None


def embeddings_of(task: object) -> tuple[str, ...]:
    names = getattr(task, "embeddings", ())
    return tuple(names) if isinstance(names, tuple | list) else ()


def kernel_data_of(task: object, data: Data) -> Data:
    arrange = getattr(task, "kernel_data", None)
    return arrange(data) if callable(arrange) else data


def axes_of(task: object) -> dict[str, Sequence[Any]]:
    axes = getattr(task, "axes", None)
    return dict(axes) if isinstance(axes, Mapping) else {}
