"""What to change so that networks generalise: before training, and after it has failed.

The numbers are rules of thumb for AdamW at the default widths. docs/settings.md has the evidence.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from repuniv_jax.groups._analysis.outcomes import Outcome
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.groups._splits import coset_subgroup
from repuniv_jax.study import shorten

Settings = Mapping[str, Any]

_GOOD_RATE = {"mlp": 0.03, "transformer": 0.01}
_RUINOUS_RATE = {"mlp": 1.0, "transformer": 0.03}
_NEURONS = {"mlp": "d_hidden", "transformer": "d_mlp"}
# The share of the pairs that a group needs falls as one over the square root of its order.
_LEAST_PAIRS, _AMPLE_PAIRS, _MOST_TRAIN_FRAC = 2.6, 3.6, 0.9
_TRANSFORMERS_TRAIN_FRAC = 0.6
_SMALLEST_RELIABLE_ORDER = 12
# Weight decay sets the pace of grokking, so time is counted as lr x weight_decay x steps.
_LEAST_DECAY, _AMPLE_DECAY = 2, 120


class _Doubt(NamedTuple):
    reason: str
    name: str
    better: float


def describe(settings: Settings) -> str:
    group = settings["group"]
    if settings["split"] != "cosets" or settings["train_mask"]:
        return f"{group} has order {group.order:,}."
    elements = shorten(", ".join(map(str, coset_subgroup(group))))
    return (
        f"{group} has order {group.order:,}. The cosets are those of the subgroup {{{elements}}}."
    )


def cautions(settings: Settings) -> Iterator[str]:
    if _has_unseen_elements(settings):
        yield (
            "These runs cannot generalise to a held-out row or column, since its embedding is "
            "never trained. With embedding=tied, a and b share their embeddings."
        )
    doubts = list(_doubts(settings))
    if doubts and _is_from_scratch(settings):  # else they may be meant to lose the rule
        reasons = "; ".join(doubt.reason for doubt in doubts)
        changes = _as_typed({doubt.name: doubt.better for doubt in doubts})
        yield f"These runs will probably not generalise: {reasons}. Try {changes}."


def remedy(outcome: Outcome, settings: Settings) -> str:
    """Settings to type."""
    if _has_unseen_elements(settings):
        return "embedding=tied, since a held-out row's own embedding is never trained"
    changes = {doubt.name: doubt.better for doubt in _doubts(settings)}
    advice = _as_typed(changes or _next_best(outcome, settings))
    if settings["group"].order < _SMALLEST_RELIABLE_ORDER:
        return f"{advice}, or better a group of order {_SMALLEST_RELIABLE_ORDER} or more"
    return advice


def _has_unseen_elements(settings: Settings) -> bool:
    """Whether some element is never trained on as a, or never as b, and has its own embedding."""
    if (
        settings["model"] != "mlp"
        or settings["embedding"] == "tied"
        or settings["own_neurons"] is not None
    ):
        return False
    mask = settings["train_mask"]
    if mask:
        return not (mask.cells.any(axis=0).all() and mask.cells.any(axis=1).all())
    return settings["split"] == "rows" and settings["train_frac"] < 1


def _doubts(settings: Settings) -> Iterator[_Doubt]:
    group, model, lr = settings["group"], settings["model"], settings["lr"]
    if settings["own_neurons"] is not None:  # the rules of thumb are for our models
        return
    least_share = min(_MOST_TRAIN_FRAC, _LEAST_PAIRS / math.sqrt(group.order))
    if not settings["train_mask"] and settings["train_frac"] < least_share:
        reason = f"{settings['train_frac']:.0%} of the pairs is too few for order {group.order}"
        yield _Doubt(reason, "train_frac", _ample_train_frac(settings))
    if settings["optimizer"] != "adamw" or settings["train_frac"] == 1:
        return
    if lr >= _RUINOUS_RATE[model]:
        yield _Doubt(f"lr={lr:g} is too high for the {model}", "lr", _GOOD_RATE[model])
    if settings["weight_decay"] == 0:
        yield _Doubt("without weight decay they only memorise", "weight_decay", 1)
    elif (
        _is_from_scratch(settings)
        and lr * settings["weight_decay"] * settings["steps"] < _LEAST_DECAY
    ):
        yield _Doubt(f"{settings['steps']:,} steps are too few", "steps", _ample_steps(settings))


def _is_from_scratch(settings: Settings) -> bool:
    return settings.get("init", "fresh") == "fresh"


def _next_best(outcome: Outcome, settings: Settings) -> dict[str, Any]:
    """For a failure that nothing foretold."""
    lr, good_rate = settings["lr"], _GOOD_RATE[settings["model"]]
    if outcome is Outcome.IMPROVING:
        return {"steps": max(2 * settings["steps"], _ample_steps(settings))}
    if outcome is Outcome.DIVERGED:
        return {"lr": min(good_rate, lr / 10)}
    if outcome is Outcome.RELAPSED and settings["schedule"] == "constant":
        return {"schedule": "linear"}
    if settings["optimizer"] != "adamw":
        return {"optimizer": "adamw", "lr": good_rate, "weight_decay": 1}
    if outcome is Outcome.UNFITTED:
        neurons = _NEURONS[settings["model"]]
        if settings[neurons] < getattr(GroupSettings, neurons):
            return {neurons: getattr(GroupSettings, neurons)}
        if settings["weight_decay"] > 1:
            return {"weight_decay": 1}
        if lr == good_rate:
            return {"lr": good_rate / 3}
        return {"lr": good_rate}
    if settings["train_mask"]:
        return {"steps": max(2 * settings["steps"], _ample_steps(settings))}
    if settings["train_frac"] < _ample_train_frac(settings):
        return {"train_frac": _ample_train_frac(settings)}
    if settings["steps"] < _ample_steps(settings):
        return {"steps": _ample_steps(settings)}
    return {"train_frac": round((1 + settings["train_frac"]) / 2, 3)}


def _ample_train_frac(settings: Settings) -> float:
    share = math.ceil(10 * _AMPLE_PAIRS / math.sqrt(settings["group"].order)) / 10
    if settings["model"] == "transformer":
        share = max(_TRANSFORMERS_TRAIN_FRAC, share)
    return min(_MOST_TRAIN_FRAC, share)


def _ample_steps(settings: Settings) -> int:
    decay = settings["lr"] * settings["weight_decay"]
    if decay:
        return int(float(f"{_AMPLE_DECAY / decay:.2g}"))
    return 0


def _as_typed(changes: Mapping[str, Any]) -> str:
    words = {name: f"{x:g}" if isinstance(x, float) else x for name, x in changes.items()}
    return " ".join(f"{name}={word}" for name, word in words.items())
