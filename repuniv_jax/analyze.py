"""Analyse trained networks, and write the same folder of results as a sweep.

usage: python -m repuniv_jax.analyze PATH... out=DIR

A path is a sweep folder, an .npz of one group network, or a run folder as the group paper's
authors released it (cfg.json and model.pt; needs the torch extra).
"""

from dataclasses import dataclass

from repuniv_jax._api import run_analysis
from repuniv_jax._core.command import run_command
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import Settings, optional, setting, text


@dataclass(frozen=True)
class _Options(Settings):
    out: str | None = setting(None, optional(text), "the folder to write")


def _main(paths: list[str], options: _Options) -> None:
    out = options.out
    if out is None:
        raise InputError("Say where the results go, with out=DIR.")
    run_analysis(*paths, out=out)


if __name__ == "__main__":
    run_command(_main, _Options, __doc__)
