"""The group study's reporter."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._analysis.outcomes import Outcome
from repuniv_jax.groups._report import (
    circuits,
    drawings,
    lottery,
    mechanisms,
    parts,
    sentences,
    statistics,
    verdict,
)
from repuniv_jax.groups._report.features import (
    can_grok,
    has_generalised,
    has_test_pairs,
    key_table,
    used_by_kind,
    used_or_key,
    used_table,
)
from repuniv_jax.groups._report.glossary import TERMS
from repuniv_jax.groups._report.statistics import GroupStatistics
from repuniv_jax.study import Arm, Part, Reporter, Response, Success

_RANGES = {
    "grok_step": ("The grok step", ",.0f"),
    "n_key_irreps": ("The number of key irreps", ".0f"),
    "fve_hidden": ("The key irreps' share of the neurons' variance", ".0%"),
}


class GroupReporter(Reporter[GroupStatistics]):
    curves = ("train_loss", "test_loss", "test_acc")
    first_columns = (
        *curves,
        "grok_step",
        "key_irreps",
        "n_key_irreps",
        "mechanism",
        "rebuilt_r2",
        "rebuilt_numbers",
    )
    ranges = _RANGES
    pictures = (drawings.HEAT_MAP, drawings.DOSES, drawings.BY_TYPE, drawings.PERIODIC_TABLE)
    glossary = TERMS
    same_mechanism_means = "the same irreps"

    def success(self, arm: Arm) -> Success:
        verb = Outcome.GENERALISED if has_test_pairs(arm) else Outcome.FITTED
        return Success(str(verb), has_generalised(arm))

    def endings(self, arm: Arm) -> Sequence[str]:
        return statistics.outcomes_of(arm)

    def same_mechanism(self, arm: Arm) -> np.ndarray:
        used = used_or_key(arm).to_numpy()
        return (used[:, None] == used).all(axis=-1).astype(float)

    def is_mechanism(self, name: str) -> bool:
        return name not in ("generalised", "grok_step")

    def limits(self, name: str) -> tuple[float, float]:
        if name.endswith("rebuilt_r2"):
            return -math.inf, 1
        is_share = name.startswith(("fve_", "distance_")) or name.endswith(
            ("_in_irreps", "_explained")
        )
        return (0, 1) if is_share else super().limits(name)

    def statistics(self, arm: Arm) -> GroupStatistics:
        return statistics.statistics(arm)

    def verdict(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[str]:
        return verdict.verdict(list(found))

    def answer(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[str]:
        arm, own = next(iter(found.items()))
        if len(found) == 1 and own.among_generalised:
            how = sentences.answer(arm.successful, own.among_generalised)
            return [*how, *sentences.about_wrong_labels(arm)]
        successful = [arm.successful for arm in found if arm.successful]
        choices = sentences.about_choices(successful)
        return [*mechanisms.answer(successful), *choices, *lottery.dose_sentences(list(found))]

    def parts(self, arm: Arm, found: GroupStatistics) -> Iterable[Part]:
        return parts.of_arm(arm, found)

    def pooled_parts(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[Part]:
        return parts.across_arms(found)

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        found = {name: arm.column(name) for name in ("n_key_irreps", "fve_logits")}
        if has_test_pairs(arm):
            found["generalised"] = has_generalised(arm)
        if can_grok(arm):
            found["grok_step"] = arm.column("grok_step")
        if (used := used_table(arm)) is not None:
            found["n_used_irreps"] = used.sum(axis=1).to_numpy(float)
        if np.array_equal(arm.setting("group").table, other.setting("group").table):
            key, other_key = key_table(arm), key_table(other)
            in_either = [x for x in key if x in other_key and (key[x].any() or other_key[x].any())]
            return found | {f"{irrep} is key": key[irrep].to_numpy() for irrep in in_either}
        kinds = used_by_kind(arm)
        return found | {f"{kind} irreps used": kinds[kind].to_numpy(float) for kind in kinds}

    def responses(self, arm: Arm, found: GroupStatistics) -> Iterator[Response]:
        if has_test_pairs(arm):
            yield Response("share that end generalised", arm.share(found.generalised), ".0%")
        if found.grokking and found.grokking.median.value > 0:  # else they had it from the start
            yield Response("median grok step", found.grokking.median, ",.0f")
        counts = used_or_key(arm.successful).sum(axis=1) if arm.successful else []
        yield Response("mean number of irreps used", stats.mean_interval(counts, least=0), ".1f")

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        return {"twins": twins} if len(twins := lottery.twins(arms)) else {}

    def csv_files(self, arm: Arm) -> Mapping[str, pd.DataFrame]:
        return {} if (rows := circuits.circuit_rows(arm)) is None else {"circuits.csv": rows}
