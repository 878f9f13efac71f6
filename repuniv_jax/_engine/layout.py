"""How a stack's runs are spread over devices, and over waves on each device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Bool, Int, PyTree


@dataclass(frozen=True)
class Layout:
    """Slots for runs: `devices` x `waves` x `width`.

    Devices work at the same time, each takes its waves in turn, and a wave is vmapped.
    Runs are dealt out like cards from `first_device` on, so that several small stacks do not
    all land on the same device. Spare slots hold copies, and a wave of spares is skipped.
    """

    runs: int
    devices: int
    max_width: int
    first_device: int = 0

    @property
    def waves(self) -> int:
        return math.ceil(self.runs / (self.devices * self.max_width))

    @property
    def width(self) -> int:
        return math.ceil(self.runs / (self.devices * self.waves))

    @property
    def slots(self) -> int:
        return self.devices * self.waves * self.width

    @property
    def is_live(self) -> Bool[np.ndarray, "slots"]:
        return np.isin(np.arange(self.slots), self._slot_of_run)

    def spread(self, by_run: PyTree) -> PyTree:
        """Reorder leading axes from runs to slots."""
        run_in_slot = np.zeros(self.slots, dtype=int)
        run_in_slot[self._slot_of_run] = np.arange(self.runs)
        return jax.tree.map(lambda leaf: leaf[run_in_slot], by_run)

    def collect(self, by_slot: PyTree) -> PyTree:
        """Reorder leading axes from slots to runs."""
        return jax.tree.map(lambda leaf: leaf[self._slot_of_run], by_slot)

    @property
    def _slot_of_run(self) -> Int[np.ndarray, "runs"]:
        turn, seat = np.divmod(np.arange(self.runs), self.devices)
        return (seat + self.first_device) % self.devices * self.waves * self.width + turn


def lay_out(sizes: Sequence[int], devices: int, max_width: int) -> tuple[Layout, ...]:
    """One layout per stack, each dealing on from where the one before stopped."""
    return tuple(
        Layout(size, devices, max_width, sum(sizes[:index]) % devices)
        for index, size in enumerate(sizes)
    )
