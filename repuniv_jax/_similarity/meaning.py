"""What a network's outputs mean, as far as the right answers tell."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from repuniv_jax._core.batches import as_array
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.numerics import IGNORED


class Meaning(NamedTuple):
    """The outputs for each input have one or more *places*, each a row of classes."""

    has_answer: Bool[np.ndarray, "inputs *places"]
    classes: int  # 1 for a number, or for the one logit that chooses between two classes
    has_logits: bool
    answers: np.ndarray | None = None  # the right class at each place


def meaning_of(shape: tuple[int, ...], given: Any) -> Meaning:
    """`shape` is that of the outputs. In place of answers, `float` says that they are numbers."""
    if len(shape) == 1:
        shape = *shape, 1
    places, classes = shape[:-1], shape[-1]
    everywhere = np.ones(places, bool)
    if given is None or given is float:
        return Meaning(everywhere, classes, has_logits=given is None and classes > 1)
    answers = as_array(given)
    if answers.dtype.kind not in "biuf":
        raise InputError("The answers must be numbers. Number the classes from 0.")
    if answers.shape == (*places, 1):
        answers = answers[..., 0]
    if answers.shape == places and classes > 1:
        return _of_classes(answers, classes)
    if answers.shape == places:
        return _of_single_outputs(answers)
    if answers.shape != shape:
        raise InputError(
            f"The answers have the shape {answers.shape}, which does not fit outputs of shape "
            f"{shape}. Give a class for each row of logits, or a number for each output."
        )
    if (answers >= 0).all() and np.allclose(answers.sum(axis=-1), 1, atol=1e-3):
        return _of_shares(answers)
    return _of_single_outputs(answers)


def _of_classes(answers: np.ndarray, classes: int) -> Meaning:
    has_answer = answers.astype(float) != IGNORED
    is_a_class = np.isin(answers, np.arange(classes)) | ~has_answer
    if not is_a_class.all():
        raise InputError(
            f"The outputs have {classes} classes, but one answer is {answers[~is_a_class][0]:g}. "
            f"Number the classes from 0, and give {IGNORED} where there is no answer. If the "
            "outputs are not logits, give the word float in place of the answers."
        )
    return Meaning(has_answer, classes, True, answers.astype(int))


def _of_shares(answers: np.ndarray) -> Meaning:
    if not np.isin(answers, (0, 1)).all():
        raise InputError(
            "Each row of the answers sums to 1, so they may be soft labels or plain numbers. If "
            "the outputs are logits, give answers.argmax(-1). If they are to be compared as they "
            "are, give the word float in place of the answers."
        )
    return _of_classes(answers.argmax(axis=-1), answers.shape[-1])


def _of_single_outputs(answers: np.ndarray) -> Meaning:
    """Yes or no, as booleans or integers, goes with a logit. All else is a regression."""
    has_answer = answers.astype(float) != IGNORED
    values = set(np.unique(answers[has_answer]).tolist())
    if answers.dtype.kind != "f" and (values <= {0, 1} or values <= {-1, 1}):
        return Meaning(has_answer, 1, True, (answers > 0).astype(int))
    if answers.dtype.kind == "f" or min(values, default=0) < 0:
        has_answer = np.ones_like(has_answer)  # here it is a number like any other
    return Meaning(has_answer, 1, has_logits=False)
