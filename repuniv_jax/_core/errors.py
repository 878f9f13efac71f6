"""The error that users can mend, and helpers that word it."""

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator

HOW_TO_SAVE_MEMORY = (
    "Use fewer seeds, more devices, or a smaller model, batch or block_rows. memory_gb sets how "
    "much to plan for."
)


class InputError(ValueError):
    """Bad input. The message names the cause and the fix; commands exit with status 2."""


class NoKernel(Exception):
    """A native kernel cannot be had here. The text says why, and what would help."""


def is_out_of_memory(error: Exception) -> bool:
    """XLA has no error class for it, only its wording."""
    wording = "RESOURCE_EXHAUSTED|[Oo]ut of memory|bad_alloc|Cannot allocate memory"
    return isinstance(error, MemoryError) or bool(re.search(wording, str(error)))


@contextlib.contextmanager
def explaining_memory_errors() -> Iterator[None]:
    """Turn running out of memory, on the host or on a device, into a message."""
    try:
        yield
    except (RuntimeError, MemoryError, ValueError) as error:
        if isinstance(error, InputError) or not is_out_of_memory(error):
            raise
        raise InputError(
            f"Out of memory ({shorten(error, 100) or 'on the host'}). What was saved is intact. "
            f"{HOW_TO_SAVE_MEMORY}"
        ) from None


@contextlib.contextmanager
def blaming(what: str, advice: str = "") -> Iterator[None]:
    """Around a call of the user's code: `what` says which part of it failed."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{what}. {error}") from error.__cause__
    except Exception as error:  # their code may raise anything
        if is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {shorten(error, 300)}".rstrip(".")
        raise InputError(f"{what}, with {cause}. {advice}".strip()) from error


def suggest(word: str, known: Iterable[str], most_listed: int = 12) -> str:
    """A sentence offering the near match to `word`, or else the choices."""
    choices = list(known)
    if not choices:
        return "There are none."
    by_lower_case = {choice.lower(): choice for choice in choices}
    if near := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[near[0]]}?"
    more = ", ..." if len(choices) > most_listed else "."
    return f"Choose from: {', '.join(choices[:most_listed])}{more}"


def shorten(value: object, width: int = 60) -> str:
    """`value` as one short line, safe to quote in a message."""
    text = " ".join(str(value).split())
    return text if len(text) <= width else text[: width - 3] + "..."


class Stopped(KeyboardInterrupt):
    """A signal stopped a command. A sweep that was training has saved its state."""

    def __init__(self, signal_number: int, message: str) -> None:
        super().__init__(message)
        self.signal_number = signal_number
