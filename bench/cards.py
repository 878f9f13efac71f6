"""Assemble the fused kernel for each kind of card, without one, and show what it takes.

usage: python -m bench.cards
"""

import re
import subprocess
import tempfile
from pathlib import Path

from bench import h100
from repuniv_jax._core import command

_CARDS = {"A100": 8.0, "RTX 4090": 8.9, "H100": 9.0}
_ORDERS = (2, 113, 120, 128)
_MOST_SPILLED_BYTES = 128


def _main(_: list[str], __: dict[str, str]) -> int:
    h100.load_compiler()
    from repuniv_jax._core.numerics import tracing_for, tracing_for_card
    from repuniv_jax._device.native import compile_to_ptx
    from repuniv_jax.groups._model.gpu_kernel import kernel_for

    most_spilled = 0
    print(f"{'Card':<10}{'Order':>6}{'Registers':>11}{'Bytes spilled':>15}{'Shared KB':>11}")
    for card, capability in _CARDS.items():
        for order in _ORDERS:
            with tracing_for("gpu"), tracing_for_card(capability):
                kernel = kernel_for(order)
            registers, spilled = _assemble(compile_to_ptx(kernel), capability)
            print(
                f"{card:<10}{order:>6}{registers:>11}{spilled:>15}{kernel.shared_bytes >> 10:>11}"
            )
            most_spilled = max(most_spilled, spilled)
    if most_spilled > _MOST_SPILLED_BYTES:
        print(f"FAILED: a thread spills more than {_MOST_SPILLED_BYTES} bytes.")
    return int(most_spilled > _MOST_SPILLED_BYTES)


def _assemble(ptx: str, capability: float) -> tuple[int, int]:
    """A thread's registers, and the bytes that did not fit in them."""
    with tempfile.TemporaryDirectory() as scratch:
        (source := Path(scratch) / "kernel.ptx").write_text(ptx)
        words = [h100.assembler(), "-v", f"-arch=sm_{10 * capability:.0f}", source.name]
        said = subprocess.run(words, cwd=scratch, capture_output=True, text=True, check=True).stderr
    registers, spilled = (re.findall(x, said)[0] for x in (r"(\d+) reg", r"(\d+) bytes spill st"))
    return int(registers), int(spilled)


if __name__ == "__main__":
    command.run(_main, lambda: __doc__)
