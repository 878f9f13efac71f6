"""The record by which a package offers a study."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Study:
    """A task with all that the commands need to serve it. Only `task` is required.

    A package registers one under the entry point group `repuniv_jax.studies`, and the entry's name
    is what `task=` takes. A class or function may be given as text, `"module:name"`, so that it is
    imported only when it is needed.

    Attributes:
        task: The `Task` class: a frozen dataclass. Fields declared by `setting` are its settings,
            and so are plain ones whose default is a number, a bool or text.
        settings: A class that declares the same settings, if `task` is slow to import.
        reporter: A `Reporter` class, for findings and figures of its own.
        recipes: A folder of YAML recipes, which the commands then know by name.
        default_recipe: The recipe when none is named. Without one, the task is trained with the
            training settings of `fast`.
        source_recipes: Recipes with a paper's settings, from which sweeps report how they differ.
        naming: The settings that say which problem a run is on, the most important first. Where
            all of a recipe's arms set one, typing it picks arms.
        bookkeeping: Settings that do not count as differences from the paper.
        cautions: A function from one arm's settings to sentences about what will probably go wrong,
            which are printed before training.
        read_network: For `analyze`, a function from a path to `(task, params, data)`, or to None
            if the path is not this study's.
        reading_options: A `Settings` class. Those of its settings that `analyze` is given are
            passed on to `read_network` as keywords.
        starting_weights: For `init=`, a function from a task and a file's arrays to the weights.
            Without it, the arrays must have the weights' own names.
        export_state_dict: For `Results.export` to PyTorch, a function from `(task, params, data)`
            to a flat dict of arrays and a dict of plain values, which may include a `config`.
        export_network: For `Results.export`, a function from `(task, params, data)` to the arrays
            of an `.npz` file.
        named_weights: Pairs of a word that `init=` takes, and a function from a task to those
            weights.
        source: Whose settings `source_recipes` are.

    Example:
        >>> Study(task="my_package.parity:Parity").naming
        ()
    """

    task: type | str
    settings: type | None = None
    reporter: type | str | None = None
    recipes: Path | None = None
    default_recipe: str | None = None
    source_recipes: tuple[str, ...] = ()
    naming: tuple[str, ...] = ()
    bookkeeping: tuple[str, ...] = ()
    cautions: Callable | str | None = None
    read_network: Callable | str | None = None
    export_network: Callable | str | None = None
    reading_options: type | None = None
    starting_weights: Callable | str | None = None
    export_state_dict: Callable | str | None = None
    named_weights: tuple[tuple[str, Callable | str], ...] = ()
    source: str = "paper"


def imported(part: object) -> Any:
    """A part of a study itself, whether it was given as such or by name."""
    return pkgutil.resolve_name(part) if isinstance(part, str) else part
