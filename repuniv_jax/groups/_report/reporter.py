"""The group study's reporter: which findings it has, and in which order."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._analysis.applicability import left_out
from repuniv_jax.groups._analysis.outcomes import Outcome
from repuniv_jax.groups._report import (
    circuits,
    foresight,
    irreps,
    kinds,
    learning,
    mechanism,
    order,
    paper,
)
from repuniv_jax.groups._report.features import (
    can_grok,
    has_generalised,
    has_test_pairs,
    key_table,
    task_of,
    used_or_key,
    used_table,
)
from repuniv_jax.groups._report.glossary import TERMS
from repuniv_jax.groups._report.statistics import AmongGeneralised, GroupStatistics
from repuniv_jax.study import Arm, Part, Reporter, Response, Success
from repuniv_jax.study._shared_reporting import successful_of

_RANGES = {
    "grok_step": ("The grok step", ",.0f"),
    "n_key_irreps": ("The number of key irreps", ".0f"),
    "fve_hidden": ("The key irreps' share of the neurons' variance", ".0%"),
}
_AVERAGED = (
    *paper.TABLE_COLUMNS,
    *("coset_excess", "untrained_coset_excess", "fve_equivariant", "distance_irrelevance"),
    *mechanism.AVERAGED,
)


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
    pictures = (irreps.BY_RUN, foresight.DOSES, kinds.BY_TYPE, circuits.PERIODIC_TABLE)
    glossary = TERMS
    same_mechanism_means = "the same irreps"

    def success(self, arm: Arm) -> Success:
        verb = Outcome.GENERALISED if has_test_pairs(arm) else Outcome.FITTED
        return Success(str(verb), has_generalised(arm))

    def endings(self, arm: Arm) -> Sequence[str]:
        return learning.outcomes_of(arm)

    def same_mechanism(self, arm: Arm) -> np.ndarray:
        used = used_or_key(arm).to_numpy()
        return (used[:, None] == used).all(axis=-1).astype(float)

    def is_mechanism(self, name: str) -> bool:
        return name not in ("generalised", "grok_step")

    def limits(self, name: str) -> tuple[float, float]:
        if name.endswith("rebuilt_r2"):
            return -math.inf, 1
        if name.startswith(("fve_", "distance_")) or name.endswith(("_in_irreps", "_explained")):
            return 0, 1
        return super().limits(name)

    def statistics(self, arm: Arm) -> GroupStatistics:
        return GroupStatistics(
            generalised=len(arm.successful),
            outcomes=dict(Counter(learning.outcomes_of(arm))),
            grokking=arm.survival("grok_step") if can_grok(arm) else None,
            among_generalised=_among_generalised(arm.successful),
            left_out=dict(left_out(task_of(arm), "train_acc" in arm.metrics, has_test_pairs(arm))),
        )

    def verdict(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[str]:
        return learning.verdict(list(found))

    def answer(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[str]:
        yield from mechanism.answer(successful_of(found))
        yield from paper.answer(successful_of(found))
        arm, own = next(iter(found.items()))
        if len(found) == 1 and own.among_generalised:
            yield from irreps.answer(own.among_generalised)
            yield from learning.about_wrong_labels(arm)
        else:
            yield from irreps.pooled_answer(successful_of(found))
            yield from foresight.about_doses(list(found))

    def parts(self, arm: Arm, found: GroupStatistics) -> Iterable[Part]:
        yield learning.grokking_part(arm, found.grokking)
        yield learning.wrong_labels_part(arm)
        if found.among_generalised:
            yield from _parts_of_generalised(arm.successful, found.among_generalised)
        if found.among_generalised or not arm.has_history:
            yield learning.left_out_part(found.left_out)

    def pooled_parts(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[Part]:
        arms = list(found)
        generalised = {arm: x.among_generalised for arm, x in found.items() if x.among_generalised}
        if len(arms) > 1:
            yield learning.overview_part(found)
            yield mechanism.pooled_verdicts_part(arms)
            yield circuits.pooled_part(generalised)
        yield learning.waiting_part(arms)
        if kinds.are_on_several_groups(arms):
            yield kinds.part(generalised)
        yield paper.table_part(successful_of(arms))
        yield foresight.doses_part(arms)
        yield foresight.twins_part(arms)

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        found = {name: arm.column(name) for name in ("n_key_irreps", "fve_logits")}
        if has_test_pairs(arm):
            found["generalised"] = has_generalised(arm)
        if can_grok(arm):
            found["grok_step"] = arm.column("grok_step")
        used = used_table(arm)
        if used is not None:
            found["n_used_irreps"] = used.sum(axis=1).to_numpy(float)
        if np.array_equal(arm.setting("group").table, other.setting("group").table):
            key, other_key = key_table(arm), key_table(other)
            in_either = [x for x in key if x in other_key and (key[x].any() or other_key[x].any())]
            return found | {f"{irrep} is key": key[irrep].to_numpy() for irrep in in_either}
        by_kind = kinds.used_by_kind(arm)
        return found | {f"{kind} irreps used": x.to_numpy(float) for kind, x in by_kind.items()}

    def responses(self, arm: Arm, found: GroupStatistics) -> Iterator[Response]:
        if has_test_pairs(arm):
            yield Response("share that end generalised", arm.share(found.generalised), ".0%")
        if found.grokking and found.grokking.median.value > 0:  # else they had it from the start
            yield Response("median grok step", found.grokking.median, ",.0f")
        counts = used_or_key(arm.successful).sum(axis=1) if arm.successful else []
        yield Response("mean number of irreps used", stats.mean_interval(counts, least=0), ".1f")

    def pooled_statistics(self, arms: Sequence[Arm]) -> Mapping[str, Any]:
        twins = foresight.twins(arms)
        if twins.empty:
            return {}
        return {"twins": twins}

    def csv_files(self, arm: Arm) -> Mapping[str, pd.DataFrame]:
        rows = circuits.circuit_rows(arm)
        if rows is None:
            return {}
        return {"circuits.csv": rows}


def _among_generalised(arm: Arm) -> AmongGeneralised | None:
    if not arm:
        return None
    return AmongGeneralised(
        runs=len(arm),
        means={name: arm.mean(name) for name in _AVERAGED if name in arm.runs},
        kinds=kinds.frequencies(arm),
        universality=irreps.agreements(arm) | mechanism.universality(arm),
        mechanisms=mechanism.counts(arm),
        paper=paper.against_paper(arm),
        circuits=circuits.frequencies(arm),
        same_circuits=circuits.same_circuits(arm),
        same_solution=circuits.same_solution(arm),
        **irreps.statistics(arm),
        **order.statistics(arm),
        **foresight.statistics(arm),
    )


def _parts_of_generalised(arm: Arm, found: AmongGeneralised) -> Iterator[Part]:
    yield mechanism.verdicts_part(arm, found.means)
    yield irreps.use_part(found)
    yield mechanism.rebuilding_part(arm)
    if found.circuits is not None:
        yield circuits.neurons_part(arm, found.circuits)
    yield mechanism.ablations_part(arm)
    yield mechanism.NEURONS_PART
    yield paper.formula_part(arm)
    if len(arm) > 1:
        yield irreps.agreement_part(found)
        yield circuits.likeness_part(found)
    yield order.phases_part(arm)
    yield order.irreps_part(arm)
    yield foresight.part(arm, found)
