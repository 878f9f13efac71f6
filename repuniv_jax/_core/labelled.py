"""From measures with names like `norm[neuron]` to labelled arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from repuniv_jax._core.task import Measures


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
    joined = {
        name: xr.concat([each[name] for each in aligned if name in each], "run").reindex(run=runs)
        for name in names
    }
    return xr.Dataset(joined, coords={"run": runs, **union})
