"""The one seam between a problem and the engine that trains it."""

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
"""Arrays by name. A name such as `similarity[irrep]` also names the array's axes."""
Measure = Callable[[Params, Data], Measures]


@runtime_checkable
class Task(Protocol):
    """One network and its problem, as pure functions on a frozen, hashable object."""

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        """The untrained weights, and this run's data."""

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """The training loss. `key` is fresh at every step."""

    def measure(self, params: Params, data: Data) -> Measures:
        """What to record during training."""


@runtime_checkable
class HasKernel(Protocol):
    """A task whose gradient a native kernel can compute on a CPU. `loss` stays the definition."""

    @property
    def fits_kernel(self) -> bool:
        """Whether the kernel computes what these settings ask for."""

    def load_kernel(self) -> None:
        """Make it ready, or raise `NoKernel`."""

    def kernel_loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        """`loss`, differentiated by the kernel."""


class Goal(NamedTuple):
    """A run has `verb` (say, grokked) once `measure` reaches `level`."""

    verb: str
    measure: str
    level: float


@dataclass(frozen=True)
class Trained:
    """The runs of one arm, stacked on a leading axis, as a study analyses them."""

    params: Params
    data: Data
    history: xr.Dataset
    snapshot_steps: Sequence[int]
    snapshot: Callable[[int], Params]
    each_run: RunMapper  # applies a function of one network to them


@runtime_checkable
class Study(Task, Protocol):
    """A task that also interprets its runs. Variables with only a run axis go into runs.csv."""

    @property
    def goal(self) -> Goal: ...

    @property
    def embeddings(self) -> tuple[str, ...]:
        """Names of the weights that matrix optimisers leave to Adam."""

    @property
    def axes(self) -> Mapping[str, Sequence[Any]]:
        """The labels along each axis that its measures name."""

    def summarise(self, history: xr.Dataset) -> xr.Dataset:
        """What the recorded measures say. Cheap, and valid while training goes on."""

    def analyse(self, trained: Trained) -> xr.Dataset:
        """What the final weights and the snapshots say."""


def axes_of(task: Task | None) -> dict[str, Sequence[Any]]:
    return dict(task.axes) if isinstance(task, Study) else {}
