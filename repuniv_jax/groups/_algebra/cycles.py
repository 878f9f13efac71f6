"""Permutations in cycle notation."""

import re

import numpy as np

from repuniv_jax.study import InputError, shorten

_CYCLE = r"\((?:[0-9]{1,10}|[0-9]{1,3}(?:[ ,]+[0-9]{1,3})+)?\)"
_GENERATORS = re.compile(rf"{_CYCLE}(?:[,;]?{_CYCLE})*")
_RUN_OF_DIGITS = re.compile(r"\(([0-9]{2,})\)")
_MAGMAS_HEADING = re.compile(
    r"(?m)^ *(Permutation group .* acting on a set .*|Order = [0-9 =^*]+)$"
)
_MATHEMATICAS = re.compile(r"Cycles\[\s*\{\s*(?:\{([^][]*)\}\s*)?\}\s*\]")
_WRAPPER = re.compile(
    r"\A(?:\w+\s*:?=\s*)?(?:(?:Permutation)?Group\s*[(\[](?P<call>.*)[)\]]"
    r"|(?:PermutationGroup|sub)\s*<[^|]*\|(?P<angled>.*)>"
    r"|Permutation Group with generators(?P<rest>.*))\Z",
    re.DOTALL,
)
_LONGEST = 100_000


def parse_generators(spec: str) -> list[list[int]]:
    """Permutations in cycle notation, bare or as GAP, Sage, SymPy, Magma or Mathematica print them.

    Each is the image of every point. Text that is anything else gives an empty list.
    """
    spaced = " ".join(_as_plain_cycles(spec.strip()).split())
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


def stated_order(spec: str) -> int | None:
    """Magma prints a group's order above its generators."""
    match = re.search(r"(?m)^\s*Order = ([0-9]{1,9})\b", spec)
    if match:
        return int(match[1])
    return None


def _as_plain_cycles(spec: str) -> str:
    """Cycles alone, with commas between generators."""
    if len(spec) > _LONGEST:
        return ""
    text = _MAGMAS_HEADING.sub("", spec).strip().rstrip(";")
    text = _MATHEMATICAS.sub(lambda x: re.sub(r"\}\s*,\s*\{", ")(", f"({x[1] or ''})"), text)
    if "Permutation" in text and re.search(r"[0-9][ ,]+[0-9]", text):
        text = re.sub(r"\([0-9]+\)", "()", text)  # SymPy names the last point, though it is fixed
    text, is_wrapped = _WRAPPER.subn(lambda x: x["call"] or x["angled"] or x["rest"] or "", text)
    text = re.sub(r"Permutation(?=\()|['\"]", "", text).strip("<>{} \n")
    outermost = re.fullmatch(r"\[((?:[^][]|\[[^][]*\])*)\]", text)
    if outermost:
        text, is_wrapped = outermost[1].strip("{} \n"), True
    # In Sage, an inner list holds the cycles of one generator.
    text = re.sub(r"\[([^][]*)\]", lambda x: re.sub(r"\)\s*,\s*\(", ")(", x[1]), text)

    line_break = r"\)[^\S\n]*\n\s*\("
    if is_wrapped:  # where commas part the generators, a line break only continues one
        return re.sub(line_break, ")(", text)
    if re.search(line_break, text) and re.search(r"\)\s*[,;]\s*\(", text):
        raise InputError(
            "some of these lines end without a comma, so a line could be a generator or go on with "
            "one. Put a comma after each generator, and keep each on one line."
        )
    return re.sub(line_break, "),(", text)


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
