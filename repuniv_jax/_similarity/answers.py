"""The first two questions: do networks give the same answers, and from the same inputs?"""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Int
from scipy import special
from scipy.spatial.distance import pdist, squareform

from repuniv_jax._core import batches
from repuniv_jax._core.batches import Sources, unmoved
from repuniv_jax._core.numerics import ratio
from repuniv_jax._device.mapping import RunMapper
from repuniv_jax._similarity.columns import shuffling, taking
from repuniv_jax._similarity.networks import Networks
from repuniv_jax._similarity.probing import (
    PAIR,
    WORK_OF_A_PASS,
    Probe,
    by_fold,
    for_each_wave,
    outputs_of,
    sample,
)

Answers = Float[np.ndarray, "runs rows classes"]
"""The scored outputs, as probabilities if they were logits."""
Matrix = Float[np.ndarray, "runs runs"]

_FEWEST_MISTAKES = 5
_REDRAWS_OF_A_COLUMN, _FEWEST_REDRAWS_TO_REPORT = 128, 16
_LEAST_CONTESTED = 0.25  # of the squared distance between the answers to two random inputs
_ROWS_OF_A_CLEAR_DIFFERENCE = 4
_MOST_CONTESTED_NUMBERS = 2**12
_EXAMPLES = 12
_ENTRIES_OF_AN_EXAMPLE = 40


def compare_answers(
    stacks: Sequence[Networks], probe: Probe, each_run: RunMapper, *, in_depth: bool
) -> xr.Dataset:
    """On the held-out inputs, and on those with each column taken from another input."""
    found, examples = xr.Dataset(), []
    questions = {"function": unmoved(probe.x)}
    if len(probe.columns) > 1:  # else shuffling only reorders the inputs
        questions["inputs"] = shuffling(probe.x, probe.columns)
    for question, sources in questions.items():
        answers = _answers_of_all(stacks, probe, each_run, sources, f"comparing their {question}")
        if in_depth:
            if question == "function":
                found.update(_on_held_out(stacks, answers, probe, each_run))
            contest = _contest(answers)
            found[f"contested_{question}"] = PAIR, _distances_where_contested(answers, contest)
            examples.append(_examples(answers, contest, probe, sources))
        without = [concordance(answers[:, kept]) for kept in probe.without_folds(probe.rows)]
        found.update(by_fold(question, without))
        found[f"same_{question}"] = PAIR, concordance(answers)
    if "inputs" not in questions:
        found["same_inputs"] = np.nan * found.same_function
    if examples:
        found["room_for_inputs"] = "run", np.full(found.sizes["run"], float("inputs" in questions))
        found.update(xr.concat(examples, "question").assign_coords(question=list(questions)))
    return found


def compare_on_more(
    stacks: Sequence[Networks], probes: Mapping[str, Probe], each_run: RunMapper
) -> xr.Dataset:
    """The question of function, on each of some further sets of inputs."""
    alike, accuracies, counts = [], [], []
    for probe in probes.values():
        answers = _answers_of_all(stacks, probe, each_run, unmoved(probe.x), "further inputs")
        mistakes = _mistakes(answers, probe)
        accuracy = np.full(len(answers), np.nan)
        if mistakes is not None:
            accuracy = 1 - mistakes.mean(axis=1)
        accuracies.append(accuracy)
        counts.append(np.full(len(answers), len(probe)))
        alike.append(concordance(answers))
    found = {
        "same_on_more": ((*PAIR, "input_set"), np.stack(alike, axis=-1)),
        "accuracy_on_more": (("run", "input_set"), np.stack(accuracies, axis=-1)),
        "inputs_in_more": (("run", "input_set"), np.stack(counts, axis=-1)),
    }
    return xr.Dataset(found, {"input_set": list(probes)})


def concordance(answers: Answers) -> Matrix:
    """Lin's concordance, `2 cov(p, q) / (var p + var q + |mean p - mean q|^2)`.

    Unlike a share of equal answers it is 0 for unrelated networks, however few the classes are.
    It overwrites `answers`, which may be large.
    """
    first = answers[:, :1].copy()
    answers -= first  # so that a constant output is exactly 0, and not rounding noise
    offsets = answers.mean(axis=1, keepdims=True)
    answers -= offsets
    means = (first + offsets)[:, 0].astype(float)
    flat = answers.reshape(len(answers), -1)
    covariance = flat @ flat.T / answers.shape[1]
    products = means @ means.T
    squares = covariance.diagonal() + products.diagonal()
    return 2 * covariance / (np.add.outer(squares, squares) - 2 * products)


def kappa(mistakes: Bool[np.ndarray, "runs rows"]) -> Matrix:
    """Cohen's kappa: 0 if mistakes fall independently. NaN for a run that makes hardly any."""
    wrong = mistakes.astype(np.float32)
    rate = np.where(wrong.sum(axis=1) >= _FEWEST_MISTAKES, wrong.mean(axis=1), np.nan)
    both, by_chance = wrong @ wrong.T / wrong.shape[1], np.outer(rate, rate)
    return 2 * (both - by_chance) / (np.add.outer(rate, rate) - 2 * by_chance)


def _answers_of_all(
    stacks: Sequence[Networks], probe: Probe, each_run: RunMapper, sources: Sources, what: str
) -> Answers:
    of_wave = functools.partial(_answers, probe=probe, each_run=each_run, sources=sources)
    return np.concatenate(for_each_wave(of_wave, stacks, what, each_run))


def _answers(networks: Networks, probe: Probe, each_run: RunMapper, sources: Sources) -> Answers:
    outputs = outputs_of(networks, probe, each_run.quiet, sources)
    if not probe.has_logits:
        return outputs
    if probe.classes == 1:
        return special.expit(outputs)
    return special.softmax(outputs, axis=-1)


def _chosen(answers: Answers, probe: Probe) -> Float[np.ndarray, "runs rows"]:
    """Each network's class, or its number."""
    if not probe.has_logits:
        return answers[..., 0]
    if probe.classes == 1:
        return answers[..., 0] > 0.5
    return answers.argmax(axis=-1)


def _mistakes(answers: Answers, probe: Probe) -> Bool[np.ndarray, "runs rows"] | None:
    if probe.answers is None:
        return None
    return _chosen(answers, probe) != probe.answers.ravel()[probe.rows]


def _on_held_out(
    stacks: Sequence[Networks], answers: Answers, probe: Probe, each_run: RunMapper
) -> xr.Dataset:
    found = xr.Dataset()
    mistakes = _mistakes(answers, probe)
    if mistakes is not None:
        found["same_mistakes"] = PAIR, kappa(mistakes)
    reliance = _reliance(stacks, answers, probe, each_run)
    found["reliance"] = ("run", "column"), reliance
    redraws = _turns(probe) * len(probe) / len(probe.columns)
    if len(probe.columns) > 1 and redraws >= _FEWEST_REDRAWS_TO_REPORT:
        found["same_reliance"] = PAIR, [np.minimum(own, reliance).sum(axis=1) for own in reliance]
    return found.assign_coords(column=list(probe.columns))


def _reliance(
    stacks: Sequence[Networks], answers: Answers, probe: Probe, each_run: RunMapper
) -> Float[np.ndarray, "runs columns"]:
    """Each column's share in how much the answers change when it alone is redrawn."""
    count, own = len(probe.columns), np.arange(len(probe))
    if count == 1:
        return np.ones((len(answers), 1))
    changes, tries = np.zeros((len(answers), count)), np.zeros(count)
    for turn in range(_turns(probe)):
        redrawn = (own + turn) % count
        donors = [np.where(redrawn == k, np.roll(own, 1), own) for k in range(count)]
        sources = taking(probe.x, probe.columns, dict(zip(probe.columns, donors, strict=True)))
        moved = _answers_of_all(stacks, probe, each_run, sources, "redrawing columns")
        moved -= answers
        by_row = np.einsum("nrc,nrc->nr", moved, moved)
        changes += by_row @ np.eye(count)[redrawn[probe.rows // probe.places]]
        tries += np.bincount(redrawn, minlength=count)
    means = ratio(changes, tries)
    return means / means.sum(axis=1, keepdims=True)


def _turns(probe: Probe) -> int:
    """In a turn, each input has one of its columns redrawn."""
    columns, affordable = len(probe.columns), WORK_OF_A_PASS / (probe.work * len(probe))
    return math.ceil(min(columns, columns * _REDRAWS_OF_A_COLUMN / len(probe), affordable))


def _contest(answers: Answers) -> Float[np.ndarray, "rows"]:
    """How far the runs lie apart on each row. About 1 means wholly different answers."""
    spread = np.fmax.reduce(answers) - np.fmin.reduce(answers)
    return np.nan_to_num(np.square(spread).sum(axis=-1) / _usual_distance(answers))


def _usual_distance(answers: Answers) -> float:
    """The squared distance between one network's answers to two random inputs."""
    variances = np.array([own.var(axis=0).sum() for own in answers])
    variances = variances[np.isfinite(variances)]
    return 2 * float(np.median(variances)) if len(variances) else np.nan


def _distances_where_contested(answers: Answers, contest: np.ndarray) -> Matrix:
    """A mean hides a difference that is rare. Here 1 is the least that counts as a clear one."""
    rows = np.flatnonzero(contest > _LEAST_CONTESTED)
    numbers = np.clip(256 * answers.shape[-1], _MOST_CONTESTED_NUMBERS, 2**22)
    rows = rows[sample(len(rows), numbers // answers.shape[-1])]
    distances = squareform(pdist(answers[:, rows].reshape(len(answers), -1), "sqeuclidean"))
    return distances / (_ROWS_OF_A_CLEAR_DIFFERENCE * _usual_distance(answers))


def _examples(answers: Answers, contest: np.ndarray, probe: Probe, sources: Sources) -> xr.Dataset:
    """Some inputs that divide the runs most evenly, and each run's answer to them."""
    rows = np.flatnonzero(contest > _LEAST_CONTESTED)
    rows = rows[sample(len(rows), _MOST_CONTESTED_NUMBERS)]
    division = np.nan_to_num(answers[:, rows]).var(axis=0).sum(axis=-1)
    rows = _distinct(rows[np.argsort(-division, kind="stable")], probe, sources)
    inputs, places = np.divmod(probe.rows[rows], probe.places)
    entries = batches.flat(probe.x).ravel()[sources[inputs, :_ENTRIES_OF_AN_EXAMPLE]].astype("f4")
    found = xr.Dataset(
        {
            "example_input": (("example", "entry"), entries),
            "example_place": ("example", np.where(probe.places > 1, places, np.nan)),
        },
        {"example": np.arange(len(rows)), "entry": np.arange(entries.shape[1])},
    )
    # Runs on other problems have other examples, so each run keeps its own copy.
    found = found.expand_dims(run=len(answers))
    found["example_answer"] = ("run", "example"), _chosen(answers[:, rows], probe).astype("f4")
    return found.reindex(example=np.arange(_EXAMPLES))


def _distinct(rows: np.ndarray, probe: Probe, sources: Sources) -> Int[np.ndarray, "examples"]:
    first_with: dict[bytes, int] = {}
    entries = batches.flat(probe.x).ravel()
    for row in rows:
        first_with.setdefault(entries[sources[probe.rows[row] // probe.places]].tobytes(), row)
        if len(first_with) == _EXAMPLES:
            break
    return np.array(list(first_with.values()), int)
