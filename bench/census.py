"""Counting what each loop of a compiled GPU program does, from the program's optimised text."""

import math
import re
from typing import NamedTuple

_KERNELS = {"fusion", "custom-call", "copy", "sort"}


class Loop(NamedTuple):
    """One pass of a loop, without the loops and branches inside it."""

    kernels: int
    native_launches: int  # those among them that are our own CUDA
    bytes: int  # of the kernels' operands and results, each counted whole
    has_fixed_length: bool
    makes_host_wait: bool  # it holds a branch, or a loop of unknown length
    is_step: bool  # it is the loop over training steps


class _Operation(NamedTuple):
    name: str
    shape: str
    kind: str
    rest: str


def loops(text: str) -> list[Loop]:
    """Every loop, the one that moves most bytes first."""
    computations = _computations(text)
    found = []
    for operation in (x for body in computations.values() for x in body if x.kind == "while"):
        body = _body(operation, computations)
        shapes = {x.name: x.shape for x in body}
        kernels = [x for x in body if x.kind in _KERNELS]
        touched = [shapes.get(name, "") for x in kernels for name in (x.name, *_operands(x))]
        found.append(
            Loop(
                kernels=len(kernels),
                native_launches=sum('target="__gpu$xla.gpu.ptx"' in x.rest for x in kernels),
                bytes=sum(map(_bytes, touched)),
                has_fixed_length="known_trip_count" in operation.rest,
                makes_host_wait=_waits(body, computations),
                is_step=bool(re.search(r'op_name="[^"]*/burst/while"', operation.rest)),
            )
        )
    return sorted(found, key=lambda loop: -loop.bytes)


def _computations(text: str) -> dict[str, list[_Operation]]:
    computations: dict[str, list[_Operation]] = {}
    current: list[_Operation] = []
    for line in text.splitlines():
        if header := re.match(r"(?:ENTRY )?%([\w.\-]+) \(.*\{$", line):
            current = computations.setdefault(header[1], [])
        elif operation := re.match(r"\s+(?:ROOT )?%([\w.\-]+) = (.*?) ([a-z][\w\-]*)\((.*)", line):
            current.append(_Operation(*operation.groups()))
    return computations


def _body(loop: _Operation, computations: dict[str, list[_Operation]]) -> list[_Operation]:
    return computations[re.findall(r"body=%([\w.\-]+)", loop.rest)[0]]


def _waits(body: list[_Operation], computations: dict[str, list[_Operation]]) -> bool:
    inner = [x for x in body if x.kind == "while"]
    return any(x.kind == "conditional" for x in body) or any(
        "known_trip_count" not in x.rest or _waits(_body(x, computations), computations)
        for x in inner
    )


def _operands(operation: _Operation) -> list[str]:
    return re.findall(r"%([\w.\-]+)", operation.rest.split("), ")[0])


def _bytes(shape: str) -> int:
    arrays = re.findall(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for bits, sizes in arrays
    )
