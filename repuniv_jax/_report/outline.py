"""What a report says, and in which order: its opening, then its parts under four questions."""

import re
import shlex
from collections.abc import Iterator, Sequence

from repuniv_jax._config.analyses import LEFT_OUT
from repuniv_jax._config.registry import CUSTOM
from repuniv_jax._report import comparisons, forks, grids, training
from repuniv_jax._report.arms import Arm
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.parts import Drawing, Part, Question
from repuniv_jax._report.sameness import across_arms, ladder, pictures, trees

MOST_ARMS_DESCRIBED = 4
_INTERVAL = re.compile(r"\([^()]+ (to [^()]+|or more|or less)\)")


def opening(findings: Findings) -> list[str]:
    """The answer, with which the report and the terminal begin. The first is the headline."""
    if len(findings.arms) == 1 and findings.forks.empty:
        said = answer_for(findings.arms[0], findings)
    else:
        by_reporter = findings.by_reporter.items()
        verdict = [x for reporter, own in by_reporter for x in reporter.verdict(own)]
        said = [*verdict[:1], *_answer_across_arms(findings), *verdict[1:]]
    arms = findings.arms
    return [*said[:1], *training.about_copies(arms), *said[1:], *_about_what_is_left_out(arms)]


def _about_what_is_left_out(arms: Sequence[Arm]) -> Iterator[str]:
    for results in dict.fromkeys(arm.results for arm in arms):
        names = results.analysis.attrs.get(LEFT_OUT, "").split()
        if not names:
            continue
        how = f"run: python -m repuniv_jax.analyze {shlex.quote(str(results.folder))}"
        if arms[0].study == CUSTOM:
            how = "call run_sweep again without analysis=."
        yield f"These analyses were not asked for: {', '.join(names)}. To add them, {how}"


def _answer_across_arms(findings: Findings) -> Iterator[str]:
    if len(findings.forks):
        yield from forks.answer(findings.forks, findings.arms)
    elif findings.grid:
        yield from grids.answer(findings.grid)
        yield from across_arms.about_trends(findings.trends)
        yield from across_arms.answer(findings.between_arms)
    else:
        for reporter, own in findings.by_reporter.items():
            yield from reporter.answer(own)
        yield from across_arms.answer(findings.between_arms)
        yield from across_arms.clear_trends(findings.trends)
        yield from comparisons.clearest_difference(findings.fair_comparisons)


def answer_for(arm: Arm, findings: Findings) -> list[str]:
    own = {arm: findings.own[arm]}
    verdict = list(arm.reporter.verdict(own))
    how = list(arm.reporter.answer(own))
    similarity = findings.similarity[arm]
    if similarity:
        how += ladder.answer(similarity)
    return [*verdict[:1], *how, *verdict[1:]]


def about_intervals(sentences: Sequence[str]) -> str:
    """What a reader must know if any of the sentences has an interval."""
    if not any(map(_INTERVAL.search, sentences)):
        return ""
    return (
        "A range in parentheses says how sure a figure is: 95% of such ranges hold the true value."
    )


def opening_pictures(findings: Findings) -> Iterator[Drawing]:
    """The best first. The page takes the first that can be drawn."""
    if len(findings.forks):
        yield forks.FORKS
    if findings.grid:
        yield grids.drawing(findings.grid)
    for reporter in findings.by_reporter:
        yield from reporter.pictures
    if across_arms.differ_in_steps(findings.between_arms):
        yield trees.STEPS_OF_ARMS
    if any(
        own and own.split and "steps" in own.split.rungs for own in findings.similarity.values()
    ):
        yield trees.STEPS
    if len(findings.between_arms):
        yield pictures.ARM_SIMILARITY
    if any(findings.similarity.values()):
        yield pictures.RUN_SIMILARITY
    yield training.TRAINING_CURVES
    yield training.ENDINGS


def parts_of_arm(arm: Arm, findings: Findings) -> Iterator[Part]:
    found = findings.own[arm]
    is_alone = len(findings.arms) == 1
    said = list(training.about_shared_seeds(arm))
    if not is_alone:  # else the opening has its verdict
        said = [*arm.reporter.verdict({arm: found}), *said]
    yield Part(Question.LEARNED, "How training went", said, training.TRAINING_CURVES)
    if arm in findings.times_to_goal:
        said = [training.time_to_goal(findings.times_to_goal[arm], str(arm.goal_verb))]
        drawing = training.TIME_TO_GOAL if is_alone else None
        yield Part(Question.LEARNED, "How long it took", said, drawing)
    yield from arm.reporter.parts(arm, found)
    yield from ladder.parts(arm, findings.similarity[arm])


def parts_across_arms(findings: Findings) -> Iterator[Part]:
    if findings.grid:
        yield grids.part(findings.grid)
    for reporter, own in findings.by_reporter.items():
        yield from reporter.pooled_parts(own)
    if len(findings.forks):
        yield forks.part(findings.forks, findings.arms)
    if len(findings.arms) == 1:
        return
    yield Part(Question.LEARNED, "How the runs ended", drawing=training.ENDINGS)
    yield Part(Question.LEARNED, "How long it took", drawing=training.TIME_TO_GOAL)
    yield from across_arms.parts(findings.between_arms, findings.arms)
    if findings.along and len(findings.trends):
        yield across_arms.trends_part(findings.trends, findings.along, findings.similarity)
    if len(findings.arms) > MOST_ARMS_DESCRIBED and not findings.grid:
        yield comparisons.ranges_part(findings.arms)
    yield comparisons.part(findings.fair_comparisons)
