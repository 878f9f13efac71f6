"""What a study's record and settings need. None of it imports jax."""

# ruff: noqa: F401

from repuniv_jax._config.declared import unless_drawn
from repuniv_jax._config.registry import Study
from repuniv_jax._core.command import run_command
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.files import is_file, read_arrays, read_text
from repuniv_jax._core.settings import (
    Parser,
    Settings,
    choice,
    flag,
    integer,
    number,
    optional,
    setting,
    split_list,
    text,
    word_or,
)
from repuniv_jax._core.task import Data, Goal, Measures, Params, Task
from repuniv_jax._core.weight_files import read_weights
