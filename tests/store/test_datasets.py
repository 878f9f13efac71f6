"""A dataset comes back from its file as it was, or else the file is called damaged."""

import numpy as np
import pytest
import xarray as xr

from repuniv_jax import InputError
from repuniv_jax._store.datasets import read_dataset, write_dataset

DATASET = xr.Dataset(
    {
        "test_loss": (("run", "step"), np.float32([[2, np.nan], [2, 0.5]])),
        "größe": ("run", [3, 4]),
        "half": ("run", np.float16([0.5, 3])),
        "fourier": ("run", np.complex64([1j, 2])),
        "generalised": ("run", [False, True]),
        "key_irreps": ("run", ["", "χ2 sign"]),
    },
    coords={"step": [0, 10], "run": ["seed0", "群"]},
    attrs={"goal_level": 0.5, "columns": "größe generalised"},
)


def test_a_dataset_comes_back_the_same_and_in_its_order(tmp_path):
    path = tmp_path / "Müller 群" / "analysis.nc"
    write_dataset(path, DATASET)
    read = read_dataset(path)
    xr.testing.assert_identical(read, DATASET)
    assert list(read.variables) == list(DATASET.variables)
    assert read.generalised.dtype == bool


@pytest.mark.parametrize("bytes_left", [0, 3, 100, 3000])
def test_a_file_that_was_cut_short_is_called_damaged(bytes_left, tmp_path):
    path = tmp_path / "analysis.nc"
    write_dataset(path, DATASET)
    path.write_bytes(path.read_bytes()[:bytes_left])
    with pytest.raises(InputError, match="is damaged"):
        read_dataset(path)
