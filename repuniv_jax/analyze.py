"""Analyse trained networks, and write the same folder of results as a sweep.

usage: python -m repuniv_jax.analyze PATH... out=DIR [key=value ...]
       python -m repuniv_jax.analyze FOLDER [analysis=NAMES]

A path is a sweep folder, or a network from elsewhere: an .npz of weights or of logits, a state
dict (.pt, .pth or .safetensors), or a run folder as the group paper's authors released it.
PyTorch's files need the torch extra. The settings say what a network's file does not.

Without out=, a sweep folder gets the analyses that it lacks.
"""

from repuniv_jax._api import run_analysis
from repuniv_jax._config.analyses import ANALYSES
from repuniv_jax._config.registry import reading_options
from repuniv_jax._core import command
from repuniv_jax._core.settings import check_names, describe_fields


def _main(paths: list[str], settings: dict[str, str]) -> None:
    check_names(settings, {"out": None, "analysis": None, **reading_options()})
    run_analysis(*paths, verbose=True, **settings)


def _usage() -> str:
    out = f"  {'out':<18}the folder to write"
    analysis = f"  {'analysis':<18}some of {', '.join(ANALYSES)} [default: all]"
    return "\n".join([str(__doc__), out, analysis, describe_fields(reading_options())])


if __name__ == "__main__":
    command.run(_main, _usage)
