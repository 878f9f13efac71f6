"""What a report says, and in which order: its opening, then its parts under four questions."""

from collections.abc import Iterator

from repuniv_jax._report import forks, sentences, similarity_text
from repuniv_jax._report.arms import Arm, arms_of
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.formats import time_to_goal
from repuniv_jax._report.grid_figures import draw_grid, endings, grid_caption
from repuniv_jax._report.parts import Drawing, Part, Question
from repuniv_jax._report.tables import comparisons_table
from repuniv_jax._report.training import TIME_TO_GOAL, TRAINING_CURVES

_ENDINGS = Drawing(
    "How the runs ended",
    endings,
    "Each bar is one arm, and its colours show how its runs were doing at their last step. A run "
    "that relapsed had succeeded for a while.",
    across_arms=True,
    when=lambda sweeps: any(arm.success for arm in arms_of(sweeps)),
)


def opening(findings: Findings) -> list[str]:
    """The answer, with which the report and the terminal begin. The first is the headline."""
    if len(findings.arms) == 1 and findings.forks.empty:
        return answer_for(findings.arms[0], findings)
    verdict = [x for reporter, own in findings.by_reporter.items() for x in reporter.verdict(own)]
    return [*verdict[:1], *_answer_across_arms(findings), *verdict[1:]]


def _answer_across_arms(findings: Findings) -> Iterator[str]:
    if len(findings.forks):
        yield from forks.answer(findings.forks, findings.arms)
    elif findings.grid:
        yield from sentences.about_grid(findings.grid, findings.arms)
    else:
        for reporter, own in findings.by_reporter.items():
            yield from reporter.answer(own)
        between = list(similarity_text.between_arms(rows := findings.between_arms))
        yield from between if len(between) == 1 else similarity_text.over_all_arms(rows)
        yield from sentences.clearest_difference(findings.fair_comparisons)


def answer_for(arm: Arm, findings: Findings) -> list[str]:
    own, similarity = {arm: findings.own[arm]}, findings.similarity[arm]
    alike = similarity_text.answer(similarity) if similarity else ()
    verdict = list(arm.reporter.verdict(own))
    return [*verdict[:1], *arm.reporter.answer(own), *alike, *verdict[1:]]


def opening_pictures(findings: Findings) -> Iterator[Drawing]:
    """The best first. The page takes the first that can be drawn."""
    if len(findings.forks):
        yield forks.FORKS
    if findings.grid:
        yield _grid_drawing(findings)
    yield from (x for reporter in findings.by_reporter for x in reporter.pictures)
    if len(findings.between_arms):
        yield similarity_text.ARM_SIMILARITY
    if any(findings.similarity.values()):
        yield similarity_text.RUN_SIMILARITY
    yield from (TRAINING_CURVES, _ENDINGS)


def parts_of_arm(arm: Arm, findings: Findings) -> Iterator[Part]:
    found = findings.own[arm]
    verdict = arm.reporter.verdict({arm: found}) if findings.arms[1:] else ()  # else it is above
    said = [*verdict, *sentences.about_shared_seeds(arm)]
    yield Part(Question.LEARNED, "How training went", said, TRAINING_CURVES)
    if arm in findings.times_to_goal:
        said = [time_to_goal(findings.times_to_goal[arm], str(arm.goal_verb))]
        drawing = TIME_TO_GOAL if len(findings.arms) == 1 else None
        yield Part(Question.LEARNED, "How long it took", said, drawing)
    yield from arm.reporter.parts(arm, found)
    yield from similarity_text.parts(arm, findings.similarity[arm])


def parts_across_arms(findings: Findings) -> Iterator[Part]:
    if findings.grid:
        said = list(sentences.about_responses(findings.grid, findings.arms))
        yield Part(Question.LEARNED, "Along the grid", said, _grid_drawing(findings))
    for reporter, own in findings.by_reporter.items():
        yield from reporter.pooled_parts(own)
    if len(findings.forks):
        yield forks.part(findings.forks, findings.arms)
    if len(findings.arms) == 1:
        return
    yield Part(Question.LEARNED, "How the runs ended", drawing=_ENDINGS)
    yield Part(Question.LEARNED, "How long it took", drawing=TIME_TO_GOAL)
    if len(rows := findings.between_arms):
        said = list(similarity_text.between_arms(rows))
        table = similarity_text.between_arms_table(rows)
        title, drawing = "Do the arms have one mechanism?", similarity_text.ARM_SIMILARITY
        yield Part(Question.SAME, title, said, drawing, [table])
    if len(findings.arms) > sentences.MOST_ARMS_DESCRIBED and not findings.grid:
        yield Part(Question.SAME, "The range over all arms", list(sentences.about_many(findings)))
    said = list(sentences.about_comparisons(findings.fair_comparisons))
    table = comparisons_table(findings.fair_comparisons)
    yield Part(Question.SAME, "Do the arms differ in any measure?", said, tables=[table])


def _grid_drawing(findings: Findings) -> Drawing:
    grid = findings.grid
    assert grid
    title = "Phase diagram" if len(grid.axes) == 2 else "Response curves"
    return Drawing(
        title, lambda _: draw_grid(grid), grid_caption(grid, findings.arms[0]), across_arms=True
    )
