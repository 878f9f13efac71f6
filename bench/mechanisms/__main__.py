"""Score the five questions, plain CKA and stitching on networks whose mechanism is known.

usage: python -m bench.mechanisms [POPULATION ...] [draw=0]

`draw` is the seed of the disguises. It fails if the five questions get a population wrong.
"""

import tempfile
from pathlib import Path

from bench.mechanisms import judging, planted
from bench.mechanisms.populations import BUILDERS, population
from repuniv_jax._core import command
from repuniv_jax._core.errors import InputError, suggest


def _main(names: list[str], settings: dict[str, str]) -> int:
    for name in names:
        if name not in BUILDERS:
            raise InputError(f"There is no population '{name}'. {suggest(name, BUILDERS)}")
    draw = settings.pop("draw", "0")
    if settings or not draw.isdecimal():
        raise InputError("The only setting is draw, which takes a whole number.")
    _print_row("Population", "The five questions", "CKA", "Stitching")
    rows = []
    for name in names or BUILDERS:
        rows.append(_judgements(name, int(draw)))
        _print_row(name, *rows[-1])
    by_method = list(zip(*rows, strict=True))
    for verdict in (judging.RIGHT, judging.FALSELY_SAME):
        _print_row(verdict, *(f"{own.count(verdict)} of {len(own)}" for own in by_method))
    return int(set(by_method[0]) != {judging.RIGHT})


def _judgements(name: str, draw: int) -> list[str]:
    built = population(name, draw)
    with tempfile.TemporaryDirectory() as scratch:
        results = planted.sweep(planted.Planted(name, draw), Path(scratch) / name)
    said = (
        judging.by_the_ladder(results.summary),
        judging.by_cka(built),
        judging.by_stitching(built),
    )
    return [judging.judge(each, built.truth) for each in said]


def _print_row(first: str, *cells: str) -> None:
    print(f"{first:<28}" + "".join(f"{cell:<20}" for cell in cells).rstrip(), flush=True)


if __name__ == "__main__":
    command.run(_main, lambda: __doc__)
