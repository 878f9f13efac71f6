"""A recipe's arms, and choosing among them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import Field
from pathlib import Path
from typing import Any

from repuniv_jax._config.layers import Layer, parse_layer
from repuniv_jax._config.values import bare
from repuniv_jax._core.errors import InputError, shorten, suggest
from repuniv_jax._core.settings import split_list

Arms = dict[str, Layer]


def parse_arms(fields: Mapping[str, Field], raw: Any, folder: Path) -> Arms:
    if not isinstance(raw, Mapping) or not all(isinstance(x or {}, Mapping) for x in raw.values()):
        raise InputError("Under arms, give each a name and its settings, as in 'slow: {lr: 1e-3}'.")
    for name in raw:
        if not re.fullmatch(r"\w[\w.-]{0,39}", name):
            raise InputError(f"Name the arm '{shorten(name)}' with up to 40 letters and digits.")
    return {name: parse_layer(fields, layer or {}, folder) for name, layer in raw.items()}


def arms_by_name(arms: Arms, wanted: str | Sequence[str]) -> Arms:
    names = split_list(wanted) if isinstance(wanted, str) else list(wanted)
    if unknown := [name for name in names if name not in arms]:
        hint = suggest(unknown[0], arms) if arms else "It has none."
        raise InputError(f"This recipe has no arm '{shorten(unknown[0])}'. {hint}")
    return {name: layer for name, layer in arms.items() if name in names}


def apply_typed(arms: Arms, typed: Layer, naming: Sequence[str]) -> tuple[Arms, Layer]:
    """Typed settings override the arms'. But one in `naming` that every arm sets picks arms.

    Returns the arms, and the typed settings that remain to be applied.
    """
    picking = [x for x in naming if arms and x in typed and all(x in own for own in arms.values())]
    for name in picking:
        offered = sorted({str(own[name][0]) for own in arms.values()})
        if unknown := [str(value) for value in typed[name] if str(value) not in offered]:
            raise InputError(f"No arm has {name}={unknown[0]}. {suggest(unknown[0], offered)}")
        arms = {arm: own for arm, own in arms.items() if bare(own[name][0]) in typed[name]}
    overriding = {name: values for name, values in typed.items() if name not in picking}
    kept = {arm: {k: x for k, x in own.items() if k not in overriding} for arm, own in arms.items()}
    return kept, overriding
