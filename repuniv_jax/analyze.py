"""Analyse trained networks, and write the same folder of results as a sweep.

usage: python -m repuniv_jax.analyze PATH... out=DIR [key=value ...]

A path is a sweep folder, or a network from elsewhere: an .npz of weights or of logits, a state
dict (.pt, .pth or .safetensors), or a run folder as the group paper's authors released it.
PyTorch's files need the torch extra. The settings say what a network's file does not.
"""

from repuniv_jax._api import run_analysis
from repuniv_jax._config.registry import reading_options
from repuniv_jax._core import command
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import check_names, describe_fields


def _main(paths: list[str], settings: dict[str, str]) -> None:
    check_names(settings, {"out": None, **reading_options()})
    if not (out := settings.pop("out", "")).strip():
        raise InputError("Say where the results go, with out=DIR.")
    run_analysis(*paths, out=out, verbose=True, **settings)


def _usage() -> str:
    return f"{__doc__}\n  {'out':<18}the folder to write\n{describe_fields(reading_options())}"


if __name__ == "__main__":
    command.run(_main, _usage)
