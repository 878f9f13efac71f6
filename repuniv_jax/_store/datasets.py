"""Labelled arrays: made from measures, saved as netCDF, and tabulated as CSV."""

import functools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import write_atomically
from repuniv_jax._core.task import Measures

_ORDER = "variable_order"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")
_COUNT_ENDINGS = ("seed", "fork", "fork_at", "_step", "_end", "_passed")


def labelled(measures: Measures, leading: Sequence[str], axes: Mapping[str, Any]) -> xr.Dataset:
    """A dataset whose variables have the `leading` axes, then those that their names give.

    `axes` has the labels along any of them.

    Example:
        >>> labelled({"norm[neuron]": np.ones((2, 3))}, ["run"], {}).norm.dims
        ('run', 'neuron')
    """
    variables = {}
    for key, values in measures.items():
        array = np.asarray(values)
        name, _, named = key.rstrip("]").partition("[")
        dims = [*leading, *(axis.strip() for axis in named.split(",") if axis)]
        dims += [f"{name}_axis{index}" for index in range(array.ndim - len(dims))]
        variables[name] = (dims, array)
    dataset = xr.Dataset(variables)
    used = {*leading, *dataset.dims}
    return dataset.assign_coords({axis: list(axes[axis]) for axis in axes if axis in used})


def first_step(reached: xr.DataArray) -> xr.DataArray:
    """The first `step` at which `reached` holds, and NaN where it never does."""
    return reached.step.where(reached).min("step")


def join_runs(datasets: Sequence[xr.Dataset]) -> xr.Dataset:
    """Stack datasets along `run`. What one of them lacks is NaN, and names keep their order."""
    axes = {axis for dataset in datasets for axis in dataset.dims} - {"run"}
    numbered = [
        dataset.assign_coords({a: dataset[a].values for a in axes & set(dataset.dims)})
        for dataset in datasets
    ]
    union = {}
    for axis in axes:
        labels = [x for each in numbered if axis in each.dims for x in each[axis].values.tolist()]
        union[axis] = (
            list(dict.fromkeys(labels)) if isinstance(labels[0], str) else sorted({*labels})
        )
    aligned = [each.reindex({a: union[a] for a in axes & set(each.dims)}) for each in numbered]
    names = dict.fromkeys(name for each in aligned for name in each.data_vars)
    runs = [run for each in aligned for run in each.run.values.tolist()]
    joined = {name: _joined([x[name] for x in aligned if name in x], runs) for name in names}
    return xr.Dataset(joined, coords={"run": runs, **union})


def _joined(parts: Sequence[xr.DataArray], runs: Sequence[Any]) -> xr.DataArray | xr.Variable:
    has_every_run = sum(part.sizes["run"] for part in parts) == len(runs)
    if has_every_run and all(x.dims == parts[0].dims and {*x.coords} <= {*x.dims} for x in parts):
        return xr.Variable.concat([part.variable for part in parts], "run")  # far quicker
    return xr.concat(parts, "run").reindex(run=runs)


def write_dataset(path: Path, dataset: xr.Dataset) -> None:
    """Through memory: HDF5 locks files, misreads some paths and does not survive a full disk."""
    encoding = {
        name: {"zlib": True, "dtype": np.promote_types(x.dtype, np.float32)}  # it has no float16
        for name, x in dataset.items()
        if x.dtype.kind == "f"
    }
    # In memory, netCDF sorts the variables by name.
    noted = dataset.assign_attrs({_ORDER: json.dumps(list(dataset.variables))})
    write_atomically(path, noted.to_netcdf(engine="netcdf4", encoding=encoding, auto_complex=True))


def read_dataset(path: Path) -> xr.Dataset:
    try:
        return _parsed(path.read_bytes()).copy(deep=True)
    except FileNotFoundError:
        raise InputError(
            f"{path.parent} has no {path.name} yet. Wait for the sweep's first checkpoint, or run "
            "its command again."
        ) from None
    except (OSError, ValueError, KeyError, RuntimeError):
        raise InputError(
            f"{path} is damaged. Run the sweep's command again to rewrite it."
        ) from None


@functools.lru_cache(maxsize=2)  # each stage of a sweep reads the same two, and parsing is slow
def _parsed(content: bytes) -> xr.Dataset:
    dataset = xr.load_dataset(content, engine="netcdf4", auto_complex=True)
    if _ORDER in dataset.attrs:
        order = json.loads(dataset.attrs.pop(_ORDER))
        return dataset[order]
    return dataset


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


def by_run(found: object, method: str) -> xr.Dataset:
    """What one of a task's methods has returned, if it can be joined with the rest."""
    if not isinstance(found, xr.Dataset) or any("run" not in x.dims for x in found.values()):
        raise InputError(
            f"A task's {method} returns an xarray Dataset whose variables have a run axis. "
            "repuniv_jax.study.labelled makes one from a dict."
        )
    return found
