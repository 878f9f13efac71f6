"""Train many seeds at once, analyse them, and write a report.

usage: python -m repuniv_jax.sweep [RECIPE or FILE.yaml] key=value ...

A comma list makes a grid: weight_decay=0.3,1 group=S5,A5. The same command resumes.
"""

from repuniv_jax._config.declared import (
    USUAL_FORK_NOISE,
    Beginning,
    Forking,
    Invocation,
    Rates,
    Seeds,
    Training,
)
from repuniv_jax._config.recipes import describe_recipes, load_recipe
from repuniv_jax._config.registry import study_fields, study_names, working_studies
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core import command
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.settings import describe_fields, fields_of
from repuniv_jax._pipeline.reconcile import work_for


def _main(recipes: list[str], settings: dict[str, str]) -> None:
    if len(recipes) > 1:
        raise InputError(
            f"Give one recipe, not '{' '.join(recipes)}'. Write key=value without spaces."
        )
    config = work_for(configure(recipes[0] if recipes else None, settings)).config
    from repuniv_jax._pipeline.sweep import carry_out  # only now, since it imports jax

    carry_out(config, verbose=True)


def _usage() -> str:
    return f"{__doc__}\nRecipes:\n{describe_recipes()}\n\n{_describe_settings()}"


def _describe_settings() -> str:
    """Each setting, with the value that it has if nothing else is said."""
    usual = load_recipe(None, None)
    training = usual.settings | {"fork_noise": USUAL_FORK_NOISE}
    choosing = (
        f"  {'task':<18}{' or '.join(study_names())}; the recipe sets it\n"
        f"  {'arms':<18}train only these of the recipe's arms"
    )
    sections = {
        "Runs": f"{describe_fields(fields_of(Seeds), usual.settings)}\n{choosing}",
        "Training": describe_fields(fields_of(Rates, Training, Beginning, Forking), training),
    }
    for name in working_studies():
        defaults = load_recipe(None, name).settings
        sections[f"Task {name}"] = describe_fields(study_fields(name), defaults)
    sections["Folder and hardware"] = describe_fields(fields_of(Invocation))
    heading = f"Defaults are those of the recipe {usual.name}, or of a task's own default recipe."
    return "\n\n".join([heading, *(f"{title}:\n{lines}" for title, lines in sections.items())])


if __name__ == "__main__":
    command.run(_main, _usage)
