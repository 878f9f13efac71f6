"""Train many seeds at once, analyse them, and write a report.

usage: python -m repuniv_jax.sweep [RECIPE or FILE.yaml] key=value ...

A comma list makes a grid: weight_decay=0.3,1 group=S5,A5. The same command resumes.
"""

from repuniv_jax._api import run_config
from repuniv_jax._config.help import describe_settings
from repuniv_jax._config.recipes import describe_recipes
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core import command
from repuniv_jax._core.errors import InputError


def _main(recipes: list[str], settings: dict[str, str]) -> None:
    if len(recipes) > 1:
        raise InputError(
            f"Give one recipe, not '{' '.join(recipes)}'. Write key=value without spaces."
        )
    run_config(configure(recipes[0] if recipes else None, settings))


def _usage() -> str:
    return f"{__doc__}\nRecipes:\n{describe_recipes()}\n\n{describe_settings()}"


if __name__ == "__main__":
    command.run(_main, _usage)
