"""The sweep command's list of settings."""

from repuniv_jax._config.beginnings import Beginning
from repuniv_jax._config.declared import Invocation, Seeds
from repuniv_jax._config.recipes import load_recipe
from repuniv_jax._config.registry import study_names, working_studies
from repuniv_jax._config.task_fields import study_fields
from repuniv_jax._core.settings import describe_fields, fields_of
from repuniv_jax._core.training_settings import Rates, Training


def describe_settings() -> str:
    """Each setting, with the value that it has if nothing else is said."""
    usual = load_recipe(None, None)
    choosing = (
        f"  {'task':<18}{' or '.join(study_names())}; the recipe sets it\n"
        f"  {'arms':<18}train only these of the recipe's arms"
    )
    sections = {
        "Runs": f"{describe_fields(fields_of(Seeds), usual.settings)}\n{choosing}",
        "Training": describe_fields(fields_of(Rates, Training, Beginning), usual.settings),
    }
    for name in working_studies():
        defaults = load_recipe(None, name).settings
        sections[f"Task {name}"] = describe_fields(study_fields(name), defaults)
    sections["Folder and hardware"] = describe_fields(fields_of(Invocation))
    heading = f"Defaults are those of the recipe {usual.name}, or of a task's own default recipe."
    return "\n\n".join([heading, *(f"{title}:\n{lines}" for title, lines in sections.items())])
