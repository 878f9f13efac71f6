"""The arrays that the statistics take. One that would be misread is refused."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from repuniv_jax._core.errors import InputError


def as_pairs(given: ArrayLike) -> Float[np.ndarray, "runs runs"]:
    matrix = np.array(given, dtype=float)
    is_square = matrix.ndim == 2 and len(matrix) == matrix.shape[1]
    if not (is_square and np.allclose(matrix, matrix.T, 1e-3, 1e-3, equal_nan=True)):
        raise InputError(
            f"Give a symmetric matrix with a row and a column for each run. This one has the shape "
            f"{matrix.shape}. If you have one triangle, mirror it."
        )
    return matrix


def as_activations(given: ArrayLike) -> Float[np.ndarray, "inputs neurons"]:
    array = np.asarray(given)
    if array.ndim != 2 or array.dtype.kind == "c":
        raise InputError(
            f"Give real activations by input and neuron, not an array of {array.dtype} with the "
            f"shape {array.shape}. Reshape it, as in x.reshape(len(x), -1)."
        )
    if array.dtype in (np.float32, np.float64):
        return array
    return array.astype(float)


def as_yes_or_no(given: ArrayLike) -> Bool[np.ndarray, "..."]:
    values = np.asarray(given)
    if values.dtype.kind in "SU" or pd.isna(values).any() or not np.isin(values, (0, 1)).all():
        raise InputError("Give booleans, or only 0 and 1. Leave out runs that have neither.")
    return values.astype(bool)


def as_presence(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(as_yes_or_no(table), table.index, table.columns)


def check_as_many(what: str, *arrays: ArrayLike) -> None:
    lengths = [np.shape(array)[:1] for array in arrays]
    if len(set(lengths)) > 1:
        found = " and ".join(
            str(length[0]) if length else "none" for length in dict.fromkeys(lengths)
        )
        raise InputError(f"These arrays have {found} rows. Give each a row for every {what}.")
