"""The group study's findings, arranged under the report's questions."""

from collections.abc import Iterator, Mapping
from functools import partial

from repuniv_jax.groups._report import (
    circuits,
    drawings,
    likeness,
    lottery,
    mechanisms,
    sentences,
    tables,
)
from repuniv_jax.groups._report.features import are_on_several_groups
from repuniv_jax.groups._report.statistics import GroupStatistics, Mechanism
from repuniv_jax.study import Arm, Part, Question

_learned, _how, _same, _when = (partial(Part, question) for question in Question)


def of_arm(arm: Arm, found: GroupStatistics) -> Iterator[Part]:
    yield _learned("When they grokked", list(sentences.about_grokking(arm, found)))
    yield _learned("The wrong labels", list(sentences.about_wrong_labels(arm)), drawings.CORRUPTED)
    if shared := found.among_generalised:
        yield from _how_each_does_it(arm.successful, shared)
        yield from _whether_they_are_the_same(arm.successful, shared)
        yield from _when_it_is_decided(arm.successful, shared)
    if shared or not arm.has_history:
        yield _how("What was not measured", tables=[tables.left_out(found)], is_folded=True)


def across_arms(found: Mapping[Arm, GroupStatistics]) -> Iterator[Part]:
    arms = list(found)
    successful = [arm.successful for arm in arms if arm.successful]
    if len(arms) > 1:
        yield _learned("The arms side by side", tables=[tables.overview(found)])
        yield _how("They multiply with irreps", list(mechanisms.pooled_sentences(arms)))
    yield _learned("The wait for grokking", drawing=drawings.TIME_TO_GROK, is_folded=len(arms) == 1)
    shared = [x.among_generalised for x in found.values() if x.among_generalised]
    fitted = [x.circuits for x in shared if x.circuits is not None]
    said = [*circuits.shared_by(fitted)] if fitted[1:] and not are_on_several_groups(arms) else []
    if len(arms) > 1:
        yield _same("Which circuits occur?", said, drawings.PERIODIC_TABLE)
    if are_on_several_groups(arms):
        said, table = list(sentences.kinds_side_by_side(found)), tables.kinds(found)
        yield _same("The same kinds of irrep in each group?", said, drawings.BY_TYPE, [table])
    yield _how("The paper's table", tables=[tables.paper_table(successful)], is_folded=True)
    yield _when("A head start for one irrep", list(lottery.dose_sentences(arms)), drawings.DOSES)
    yield _when("Twins", list(lottery.twin_sentences(arms)))


def _how_each_does_it(arm: Arm, found: Mechanism) -> Iterator[Part]:
    evidence = [mechanisms.table(found.means)] if mechanisms.has_verdicts(arm) else []
    yield _how("They multiply with irreps", list(mechanisms.sentences(arm)), tables=evidence)
    yield _how("Which irreps each one uses", list(sentences.about_use(found)), drawings.HEAT_MAP)
    yield _how(
        "A few numbers can stand for a network",
        list(mechanisms.about_rebuilding(arm)),
        drawings.REBUILT,
    )
    if found.circuits is not None:
        said, table = list(circuits.sentences(found.circuits)), circuits.table(found.circuits)
        is_alone = arm.results.runs.arm.nunique() == 1
        yield _how(
            "What the neurons detect", said, drawings.PERIODIC_TABLE if is_alone else None, [table]
        )
    yield _how(
        "Do they need those irreps?", list(sentences.about_ablations(arm)), drawings.ABLATIONS
    )
    yield _how("How the neurons are shared out", drawing=drawings.CLUSTERS, is_folded=True)
    yield _how(
        "What the paper's formula leaves out", list(sentences.about_logits(arm)), is_folded=True
    )


def _whether_they_are_the_same(arm: Arm, found: Mechanism) -> Iterator[Part]:
    if found.runs == 1:
        return
    said = list(sentences.about_agreement(found))
    yield _same("The same irreps?", said, drawings.FREQUENCIES, list(tables.of_irreps(found)))
    said = list(likeness.sentences(found.same_solution, found.same_circuits))
    yield _same(
        "The same circuits?", said, tables=[likeness.table(found.same_circuits)], is_folded=True
    )


def _when_it_is_decided(arm: Arm, found: Mechanism) -> Iterator[Part]:
    yield _when("Three phases", list(sentences.about_phases(arm)), drawings.PHASES)
    said, order = list(sentences.about_order(arm)), list(tables.of_order(found))
    yield _when("The order in which irreps appear", said, drawings.OVER_TIME, order)
    said, foreseen = list(sentences.about_foresight(found)), list(tables.of_foresight(found))
    yield _when("Can the outcome be foreseen?", said, tables=foreseen, is_folded=not arm.is_crossed)
