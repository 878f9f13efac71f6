"""Settings as dataclass fields that carry their own parser and help line.

One parser serves the command line, YAML and Python, so all three accept the same spellings.
"""

import dataclasses
import math
import re
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from repuniv_jax._core.errors import InputError, shorten, suggest

Parser = Callable[[Any], Any]
"""From a value as typed to the checked value, or else to an `InputError`."""

# Other tools' words for our settings.
_SYNONYMS = {
    **dict.fromkeys(("epoch", "epochs", "iterations", "iters"), "steps"),
    **dict.fromkeys(("dim", "size"), "d"),
    **dict.fromkeys(("fraction", "pct"), "frac"),
    "learning_rate": "lr",
    "wd": "weight_decay",
    "training": "train",
    "output": "out",
    "act": "activation",
    "momentum": "beta1",
}
_FILLERS = {"n", "num", "max", "total", "dir", "fn"}


def setting(
    default: Any,
    parse: Parser,
    help: str,
    *,
    takes_files: bool = False,
    is_addition: bool = False,
    typed_as: str | None = None,
    why_unused: Callable[[Mapping[str, Any]], str | None] = lambda _: None,
) -> Any:
    """Declare a field of a `Settings` class.

    Args:
        default: Its value if none is given, as it could be typed.
        parse: A function from text, or a value from Python, to the checked value. It raises
            `InputError` with the fix. The folder records `str(value)` unless it is a number.
        help: One line for `--help`.
        takes_files: Whether a value may name a file, which is then looked for beside the recipe
            first. If the parsed value has a method `copy_to_keep()` that returns a path ending in
            `.npy` and an array, or in `.npz` and a dict of them, the folder keeps that copy and
            later gives `parse` its path.
        is_addition: Whether folders were written before it existed. At its default it then leaves
            the name of a sweep's folder as it was, so that those are still found.
        typed_as: Its name in commands and folders, where a method of the task has that name.
        why_unused: A function from one run's settings to None, or to a sentence on why this one
            does nothing there. A sweep refuses a setting that is given and reaches no run.

    Example:
        >>> @dataclasses.dataclass(frozen=True)
        ... class Sizes(Settings):
        ...     width: int = setting(64, integer(1, 1024), "neurons")
        >>> Sizes(width="1e2").width
        100
    """
    metadata = {
        "parse": parse,
        "help": help,
        "takes_files": takes_files,
        "is_addition": is_addition,
        "typed_as": typed_as,
        "why_unused": why_unused,
    }
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen set of settings, each parsed and checked on construction.

    Subclass it as a frozen dataclass whose fields are declared by `setting`.
    """

    def __post_init__(self) -> None:
        for field in fields_of(type(self)).values():
            object.__setattr__(self, field.name, parse_value(field, getattr(self, field.name)))


def fields_of(*classes: type) -> dict[str, dataclasses.Field]:
    """The settings that the classes declare, by name."""
    return {
        name_of(field): field
        for declared in classes
        for field in dataclasses.fields(declared)
        if "parse" in field.metadata
    }


def name_of(field: dataclasses.Field) -> str:
    return field.metadata.get("typed_as") or field.name


def values_of(settings: object, fields: Mapping[str, dataclasses.Field]) -> dict[str, Any]:
    return {name: getattr(settings, field.name) for name, field in fields.items()}


def as_arguments(
    values: Mapping[str, Any], fields: Mapping[str, dataclasses.Field]
) -> dict[str, Any]:
    """Those of `values` that have one of the fields, by the names that its class takes."""
    return {field.name: values[name] for name, field in fields.items() if name in values}


def defaults_of_additions(fields: Mapping[str, dataclasses.Field]) -> dict[str, Any]:
    """What a folder that does not record these settings had for them."""
    return {k: parse_value(x, x.default) for k, x in fields.items() if x.metadata["is_addition"]}


def parse_value(field: dataclasses.Field, value: Any) -> Any:
    try:
        return field.metadata["parse"](value)
    except InputError as error:
        raise InputError(f"{name_of(field)}={shorten(value)}: {error}") from None


def check_names(given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for name, value in given.items():
        if name not in known:
            advice = _advice_on_name(name, value, known)
            raise InputError(f"There is no setting '{shorten(name)}'. {advice}")


def _advice_on_name(name: str, value: object, known: Collection[str]) -> str:
    """A sentence that leads from an unknown setting to the one that was meant."""
    last = re.split("[.+]", name)[-1].strip("_")  # as in Hydra's optimizer.lr and +lr
    if last.endswith("seed") and f"{last}s" in known:
        listed = re.sub(r"[\s\[\]]", "", shorten(value))
        return f"Write {last}s=[{listed}]; without brackets, a single number counts the seeds."
    for ours in known:
        if _meaning(last) == _meaning(ours):
            return f"Write {ours}={shorten(value)}."
    return suggest(last, known)


def _meaning(name: str) -> set[str]:
    """What `frac_train` and `train_fraction` have in common."""
    words = _SYNONYMS.get(name, name).lower().split("_")
    return {_SYNONYMS.get(word, word) for word in words} - _FILLERS


def describe_fields(
    fields: Mapping[str, dataclasses.Field], defaults: Mapping[str, Any] = {}
) -> str:
    """A help line for each setting. `defaults` replace the fields' own."""
    lines = []
    for name, field in fields.items():
        default = defaults.get(name, field.default)
        shown = str(default).lower() if default is None or isinstance(default, bool) else default
        lines.append(f"  {name:<18}{field.metadata['help']} [default: {shown}]")
    return "\n".join(lines)


def integer(low: int, high: int) -> Parser:
    """Whole numbers, also written as `1e5` or `250_000`."""

    def parse(value: Any) -> int:
        try:
            exact = Decimal(str(value).strip())
            if low <= exact <= high and exact == exact.to_integral_value():
                return int(exact)
        except InvalidOperation:
            pass
        raise InputError(f"give a whole number from {low:,} to {high:,}.")

    return parse


def number(low: float, high: float, *, above: bool = False, below: bool = False) -> Parser:
    """Numbers from `low` to `high`; `above` and `below` leave that end out."""

    def parse(value: Any) -> float:
        try:
            parsed = float(str(value))
        except ValueError:
            parsed = math.nan
        if low <= parsed <= high and not ((above and parsed == low) or (below and parsed == high)):
            return parsed
        lower, upper = "above" if above else "of at least", "below" if below else "at most"
        raise InputError(f"give a number {lower} {low:g} and {upper} {high:g}.")

    return parse


def choice(*options: str) -> Parser:
    """One of some words in lower case, which may be typed in any case."""

    def parse(value: Any) -> str:
        word = str(value).strip().lower()
        if word not in options:
            raise InputError(f"unknown value. {suggest(word, options)}")
        return word

    return parse


def word_or(words: tuple[str, ...], other: Parser) -> Parser:
    """One of a few words, such as `auto`, or else what `other` accepts."""

    def parse(value: Any) -> Any:
        word = str(value).strip().lower()
        try:
            return word if word in words else other(value)
        except InputError as error:
            raise InputError(f"{error} Or give: {', '.join(words)}.") from None

    return parse


def optional(parse: Parser) -> Parser:
    """`none`, or else what another parser accepts."""

    def parse_optional(value: Any) -> Any:
        is_unset = str(value).strip().lower() in ("none", "null", "~")
        return None if is_unset else parse(value)

    return parse_optional


def flag(value: Any) -> bool:
    """The parser of yes or no, such as `true`, `no` or `1`."""
    word = choice("true", "false", "yes", "no", "on", "off", "1", "0")(value)
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    """The parser of one name or path."""
    if isinstance(value, list | dict) or not str(value).strip() or "\0" in str(value):
        raise InputError("give one name or path.")
    return str(value)


def local_path(value: Any) -> str:
    """The parser of a place to write to."""
    if re.match(r"[A-Za-z][\w+.-]+:/", str(value)):
        raise InputError("only local paths can be written to. Mount it, or copy the result there.")
    return text(value)


def split_list(typed: str) -> list[str]:
    """The items of `a,b` or `[a, b]`. Commas in inner brackets, as in `PSL(2,7)`, do not split."""
    inner = typed.strip()
    if re.match(r"[\[\s'\"]*\(", inner):  # the generators of one permutation group
        return [inner]
    if re.fullmatch(r"\[([^][]|\[[^][]*\])*\]", inner):
        inner = inner[1:-1].strip()
    items, depth = [""], 0
    for character in inner:
        depth += (character in "(<[") - (character in ")>]")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]
