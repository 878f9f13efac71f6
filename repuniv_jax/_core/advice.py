"""Our way to write what people type out of habit from other tools."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from repuniv_jax._core.errors import shorten, suggest

_SYNONYMS = {
    **dict.fromkeys(("epoch", "epochs", "iterations", "iters"), "steps"),
    **dict.fromkeys(("dim", "size"), "d"),
    **dict.fromkeys(("fraction", "pct"), "frac"),
    "training": "train",
    "output": "out",
    "act": "activation",
    "momentum": "beta1",
}
_FILLERS = {"n", "num", "max", "total", "dir", "fn"}
_MOST_LISTED = 10
_GRID = "A comma list makes a grid by itself, as in lr=1e-3,1e-2."


def advice_on_name(name: str, value: object, known: Collection[str]) -> str:
    """A sentence that leads from an unknown setting to the one that was meant."""
    last = name.rpartition(".")[2]
    if last.endswith("seed") and f"{last}s" in known:
        listed = re.sub(r"[\s\[\]]", "", shorten(value))
        return f"Write {last}s=[{listed}]; without brackets, a single number counts the seeds."
    if last == "betas" and "beta1" in known:
        return "Give beta1 and beta2."
    for ours in known:
        is_abbreviation = _initials(last) == ours or _initials(ours) == last
        if is_abbreviation or _meaning(last) == _meaning(ours):
            return f"Write {ours}={shorten(value)}."
    return suggest(last, known)


def advice_on_value(name: str, value: object) -> str | None:
    """How to write a value that was refused, if it is in the notation of Python or Hydra."""
    if isinstance(value, dict) and value:
        inner, inner_value = next(iter(value.items()))
        return f"settings are not nested. Give each its own line, as in '{inner}: {inner_value}'."
    typed = re.sub(r"\s", "", value) if isinstance(value, str) else ""
    if typed.endswith(","):
        return "leave out the last comma. Spaces alone separate settings."
    if choices := re.fullmatch(r"choice\((.+)\)", typed):
        return f"write {name}={shorten(choices[1])}."
    if not (call := re.fullmatch(r"(?:list\()?range\(([^()]*)\)\)?", typed)):
        return None
    if not re.fullmatch(r"[0-9]{1,9}(,[0-9]{1,9}(,[1-9][0-9]{0,8})?)?", call[1]):
        return f"list the values. {_GRID}"
    numbers = range(*map(int, call[1].split(",")))
    if name.endswith("seeds") and numbers == range(len(numbers)):
        return f"write {name}={len(numbers)}, which counts from 0."
    listed = ",".join(map(str, numbers[:_MOST_LISTED])) + ",..." * (len(numbers) > _MOST_LISTED)
    return f"list the values, as in {name}=[{listed}]."


def advice_on_argument(argument: str) -> str | None:
    """How to write an argument that is no `key=value`, unless it may be a name or a path."""
    if argument in ("-m", "--multirun"):
        return f"Leave out {argument}. {_GRID}"
    if _exists(argument):
        return None
    if prefixed := re.fullmatch(r"(?:\++|-+|-*(?:\w+\.)+)([A-Za-z_][\w-]*=.*)", argument):
        return f"A setting takes no prefix. Write {shorten(prefixed[1])}."
    if re.match(r"--|-[A-Za-z]", argument):
        return f"Settings are written key=value, as in {shorten(argument.lstrip('-'))}=VALUE."
    return None


def advice_on_spaces(setting: str, following: Sequence[str]) -> str | None:
    """How to write a `key=value` whose value the shell has split over the following arguments."""
    joined = setting
    for piece in following:
        if "=" in piece or _exists(piece):
            break
        if joined.endswith((",", "=", "[")) or piece.startswith((",", "]")):
            joined += piece
        elif re.fullmatch(r"[0-9.]+([eE]-?[0-9]+)?[,\]]?", piece):
            joined += f",{piece}"
        else:
            break
    if joined == setting:
        return None
    return f"A space ends a setting. Write {shorten(joined, 200)}, without spaces."


def _exists(path: str) -> bool:
    try:
        return Path(path).exists()
    except OSError:
        return False


def _meaning(name: str) -> set[str]:
    """What `frac_train` and `train_fraction` have in common."""
    return {_SYNONYMS.get(word, word) for word in name.lower().split("_")} - _FILLERS


def _initials(name: str) -> str | None:
    words = name.lower().split("_")
    return "".join(word[:1] for word in words) if len(words) > 1 else None
