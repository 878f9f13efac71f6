"""One-instruction machines, described without jax."""

import re
from dataclasses import dataclass
from typing import Any

from repuniv_jax.study import InputError, shorten

INSTRUCTIONS = ("subleq", "subneg", "subzero", "addleq", "subleq-wrap", "reverse")
_NAMED = {"8bit": (32, 8), "16bit": (416, 16)}
_MIN_CELLS, MAX_CELLS, MAX_BITS = 8, 2048, 16


@dataclass(frozen=True)
class Machine:
    """`cells` of memory that hold signed `bits`-bit values. A state is the pc, then the cells.

    `instruction` is `subleq`, or a variant: `subneg` branches on a negative result, `subzero`
    on zero, `addleq` adds, and `subleq-wrap` wraps where the others saturate. `reverse` is
    the outside control: it only reverses the state.

    Attributes:
        cells: The size of the memory.
        bits: The width of a value.
        instruction: The instruction set.
    """

    cells: int = 32
    bits: int = 8
    instruction: str = "subleq"

    def __post_init__(self) -> None:
        if self.instruction not in INSTRUCTIONS:
            raise InputError(f"the instruction must be one of {', '.join(INSTRUCTIONS)}.")
        if not (_MIN_CELLS <= self.cells <= MAX_CELLS and 2 <= self.bits <= MAX_BITS):
            raise InputError(f"give {_MIN_CELLS} to {MAX_CELLS} cells, of up to {MAX_BITS} bits.")
        if self.cells > self.highest:
            raise InputError(f"{self.bits} bits cannot address {self.cells} cells. Add bits.")

    def __str__(self) -> str:
        names = {size: name for name, size in _NAMED.items()}
        return names.get((self.cells, self.bits), f"{self.cells}x{self.bits}bit")

    @property
    def lowest(self) -> int:
        return -(2 ** (self.bits - 1))

    @property
    def highest(self) -> int:
        return 2 ** (self.bits - 1) - 1

    @property
    def values(self) -> int:
        return 2**self.bits

    @property
    def positions(self) -> int:
        return self.cells + 1

    @property
    def code_cells(self) -> int:
        """By convention code comes first: all but a quarter of the cells, or but 32."""
        return (self.cells - min(self.cells // 4, 32)) // 3 * 3


def make_machine(source: Any) -> Machine:
    """The machine named `8bit`, `16bit`, or by its cells and bits, as in `16x6bit`.

    Example:
        >>> make_machine("16x6bit").highest
        31
    """
    if isinstance(source, Machine):
        return source
    name = re.sub(r"[\s_-]", "", str(source).lower())
    if name in _NAMED:
        return Machine(*_NAMED[name])
    match = re.fullmatch("([0-9]{1,6})x([0-9]{1,3})bit", name)
    if match:
        return Machine(int(match[1]), int(match[2]))
    raise InputError(f"'{shorten(source)}' is no machine. Give 8bit, 16bit, or say 16x6bit.")
