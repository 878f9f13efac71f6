"""Settings as dataclass fields that carry their own parser and help line.

One parser serves the command line, YAML and Python, so all three accept the same spellings.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

from repuniv_jax._errors import InputError, shorten, suggest

Parser = Callable[[Any], Any]


def setting(default: Any, parse: Parser, help: str) -> Any:
    """Declare a field of a `Settings` class."""
    return dataclasses.field(default=default, metadata={"parse": parse, "help": help})


@dataclasses.dataclass(frozen=True)
class Settings:
    """A frozen set of settings, each parsed and checked on construction."""

    def __post_init__(self) -> None:
        for name, field in fields_of(type(self)).items():
            object.__setattr__(self, name, parse_value(field, getattr(self, name)))


def fields_of(*classes: type) -> dict[str, dataclasses.Field]:
    """The settings that the classes declare, by name."""
    return {
        field.name: field
        for declared in classes
        for field in dataclasses.fields(declared)
        if "parse" in field.metadata
    }


def parse_value(field: dataclasses.Field, value: Any) -> Any:
    try:
        return field.metadata["parse"](value)
    except InputError as error:
        raise InputError(f"{field.name}={shorten(value)}: {error}") from None


def check_names(names: Iterable[str], known: Mapping[str, Any]) -> None:
    for name in names:
        if name not in known:
            raise InputError(f"There is no setting '{shorten(name)}'. {suggest(name, known)}")


def describe(*classes: type) -> str:
    """The help lines of the classes' settings."""
    fields = fields_of(*classes)
    return "\n".join(f"  {name:<18}{field.metadata['help']}" for name, field in fields.items())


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
    def parse_optional(value: Any) -> Any:
        is_unset = str(value).strip().lower() in ("none", "null", "~")
        return None if is_unset else parse(value)

    return parse_optional


def flag(value: Any) -> bool:
    word = choice("true", "false", "yes", "no", "on", "off", "1", "0")(value)
    return word in ("true", "yes", "on", "1")


def text(value: Any) -> str:
    if isinstance(value, list | dict) or not str(value).strip() or "\0" in str(value):
        raise InputError("give one name or path.")
    return str(value)


def split_list(typed: str) -> list[str]:
    """The items of `a,b` or `[a, b]`. Commas in parentheses, as in `PSL(2,7)`, do not split."""
    inner = typed.strip()
    if inner.startswith("[") and inner.endswith("]"):
        inner = inner[1:-1].strip()
    if inner.startswith("("):  # the generators of one permutation group
        return [inner]
    items, depth = [""], 0
    for character in inner:
        depth += (character in "(<") - (character in ")>")
        if character == "," and depth == 0:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]
