"""The group study's reporter."""

from collections.abc import Iterable, Mapping

import numpy as np

from repuniv_jax.groups._report import sentences, statistics, tables
from repuniv_jax.groups._report.drawings import DRAWINGS
from repuniv_jax.groups._report.statistics import GroupStatistics, irreps_of, key_table
from repuniv_jax.study import Arm, Reporter, Table

_RANGES = {
    "grok_step": ("The grok step", ",.0f"),
    "n_key_irreps": ("The number of key irreps", ".0f"),
    "fve_hidden": ("The key irreps' share of the neurons' variance", ".0%"),
}


class GroupReporter(Reporter[GroupStatistics]):
    curves = ("train_loss", "test_loss", "test_acc")
    first_columns = (*curves, "grok_step", "key_irreps", "n_key_irreps")
    ranges = _RANGES
    figures = DRAWINGS

    def statistics(self, arm: Arm) -> GroupStatistics:
        return statistics.statistics(arm)

    def sentences(self, arm: Arm, found: GroupStatistics) -> Iterable[str]:
        return sentences.about_arm(arm, found)

    def tables(self, arm: Arm, found: GroupStatistics) -> Iterable[Table]:
        return tables.of_arm(arm, found)

    def outcomes(self, arm: Arm, other: Arm) -> Mapping[str, np.ndarray]:
        found = {name: arm.column(name) for name in ("n_key_irreps", "fve_logits")}
        found["generalised"] = statistics.has_generalised(arm)
        if arm.has_history:
            found["grok_step"] = arm.column("grok_step")
        if irreps_of(arm) == irreps_of(other):
            key, other_key = key_table(arm), key_table(other)
            in_either = key.columns[key.any() | other_key.any()]
            found |= {f"{irrep} is key": key[irrep].to_numpy() for irrep in in_either}
        return found

    def pooled_sentences(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[str]:
        generalised, runs = sum(x.generalised for x in found.values()), sum(map(len, found))
        return [f"{generalised} of {runs} group networks end {sentences.ACCURATE}."]

    def pooled_tables(self, found: Mapping[Arm, GroupStatistics]) -> Iterable[Table]:
        return [tables.paper_table(list(found))]
