"""Permutations in cycle notation."""

import re

import numpy as np

from repuniv_jax.study import InputError, shorten

_CYCLE = r"\((?:[0-9]{1,10}|[0-9]{1,3}(?:[ ,]+[0-9]{1,3})+)?\)"
_GENERATORS = re.compile(rf"{_CYCLE}(?:[,;]?{_CYCLE})*")
_RUN_OF_DIGITS = re.compile(r"\(([0-9]{2,})\)")


def parse_generators(spec: str) -> list[list[int]]:
    """Permutations from cycle notation, bare or wrapped as `<...>` or GAP's `Group(...)`.

    Each is the image of every point. Text that is anything else gives an empty list.
    """
    spaced = " ".join(re.sub(r"^Group\((.*)\)$", r"\1", spec).strip("<>[] ").split())
    inner = re.sub(r" ?([(),;]) ?", r"\1", spaced)
    if not _GENERATORS.fullmatch(inner):
        return []
    inner = _with_commas(inner)
    generators = re.split(r"(?<=\))[,;]", inner)
    written_points = _points(inner)
    if len(generators) == 1 and ") (" in spaced and len(set(written_points)) < len(written_points):
        raise InputError(
            f"these cycles overlap, and could be several generators or one product. Write "
            f"{shorten(inner.replace(')(', '),('))} for the first, {shorten(inner)} for the second."
        )
    points = sorted(set(written_points) or {0})
    return [_images(generator, points) for generator in generators]


def _with_commas(cycles: str) -> str:
    """`(12)` swaps 1 and 2 in textbooks, and is the fixed point 12 in sympy."""
    spelled_out = _RUN_OF_DIGITS.sub(lambda run: f"({','.join(run[1])})", cycles)
    if not re.search("[0-9][ ,]", cycles):  # as fixed points, they would generate nothing
        return spelled_out
    for digits in _RUN_OF_DIGITS.findall(cycles):
        if len(set(digits)) == len(digits):
            raise InputError(
                f"({digits}) could be the cycle ({','.join(digits)}) or the fixed point {digits}. "
                f"Put commas in every cycle, as in {shorten(spelled_out, 200)}, and leave out "
                "fixed points."
            )
    return cycles


def _images(generator: str, points: list[int]) -> list[int]:
    images = np.arange(len(points))
    for written in re.findall(_CYCLE, generator):
        cycle = [points.index(point) for point in _points(written)]
        if len(set(cycle)) < len(cycle):
            raise InputError(f"the cycle {written} repeats a point. Name each point once.")
        step = np.arange(len(points))
        step[cycle] = np.roll(cycle, -1)
        images = step[images]
    return images.tolist()


def _points(cycles: str) -> list[int]:
    return [int(point) for point in re.findall("[0-9]+", cycles)]
