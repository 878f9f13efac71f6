"""Results on disk: labelled arrays as netCDF, and one row per run as CSV."""

import io
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from repuniv_jax._core.atomic import write_atomically
from repuniv_jax._core.errors import InputError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_COUNT_ENDINGS = ("seed", "_step", "_end", "_passed")


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    # Through memory, because HDF5 does not survive a full disk.
    compressed = {name: {"zlib": True} for name, x in dataset.items() if x.dtype.kind == "f"}
    dataset.to_netcdf(buffer := io.BytesIO(), engine="h5netcdf", encoding=compressed)
    write_atomically(path, buffer.getbuffer())


def read_dataset(path: Path) -> xr.Dataset:
    try:
        return xr.load_dataset(io.BytesIO(path.read_bytes()), engine="h5netcdf")
    except FileNotFoundError:
        raise InputError(
            f"{path.parent} has no {path.name} yet. Wait for the sweep's first checkpoint, or run "
            "its command again."
        ) from None
    except (OSError, ValueError, KeyError, RuntimeError):
        raise InputError(
            f"{path} is damaged. Run the sweep's command again to rewrite it."
        ) from None


def runs_table(analysis: xr.Dataset) -> pd.DataFrame:
    """The variables with one value per run. Counts and steps are whole numbers, or missing."""
    table = pd.DataFrame({"run": analysis.run.values})
    for name in analysis.attrs["columns"].split():
        values = analysis[name].to_series().reset_index(drop=True)
        is_count = name.endswith(_COUNT_ENDINGS) and values.dtype.kind == "f"
        table[name] = values.astype("Int64") if is_count and not (values % 1).any() else values
    return table


def write_csv(path: Path, table: pd.DataFrame) -> None:
    safe = table.apply(lambda column: column.map(_as_text) if column.dtype.kind == "O" else column)
    write_atomically(path, safe.to_csv(index=False, lineterminator="\n"))


def _as_text(cell: Any) -> Any:
    """A leading apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
