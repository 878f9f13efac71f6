"""Results for networks that are already trained."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from repuniv_jax._config.table import run_fields
from repuniv_jax._config.values import label, tables_in, to_plain
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._device.mapping import compute
from repuniv_jax._errors import InputError
from repuniv_jax._findings.terminal import closing_tables
from repuniv_jax._labelled import labelled
from repuniv_jax._pipeline import conclude
from repuniv_jax._pipeline.display import Say, activity, printer
from repuniv_jax._results import Record, Results, index_of
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import write_tree
from repuniv_jax._task import Data, Params, Task
from repuniv_jax._training import Placement
from repuniv_jax.groups._exchange import read_network


class _Source(NamedTuple):
    entry: conclude.Entry
    data: Data
    snapshots: dict[int, Callable[[], Params]]


@caching_compilations(True)
def analyse_paths(paths: Sequence[Path], out: Path, verbose: bool) -> Results:
    folder, say = Folder(out), printer(verbose)
    config = {"analysed": [str(path) for path in paths]}
    _check_out(folder, config)
    sources = [source for path in paths for source in _read(path, say, len(paths) == 1)]
    records = [source.entry.record for source in sources]
    for name, count in Counter(record.run for record in records).most_common(1):
        if count > 1:
            raise InputError(f"Two of these runs would be named {name}. Rename a file or folder.")
    if len({record.task for record in records}) > 1:
        raise InputError("These paths mix group and SUBLEQ networks. Analyse each kind apart.")

    say(f"Analysing {len(sources)} network{'s' * (len(sources) > 1)} into {out}.")
    with folder.writing():
        tables = tables_in(getattr(source.entry.task, "group", None) for source in sources)
        folder.describe(config | {"task": records[0].task}, index_of(records), tables)
        for record, source in zip(records, sources, strict=True):
            write_tree(folder.data_file(record.run), source.data)
            for step, weights in source.snapshots.items():
                write_tree(folder.weights_file(record.run, step), weights())
        device = jax.devices()[0]
        about = {"device": {"platform": device.platform, "kind": device.device_kind}}
        entries = [source.entry for source in sources]
        with activity(verbose) as show:
            how = conclude.Analysing(Placement(), show)
            conclude.write_results(folder, entries, about | {"precision": "float32"}, how)
        results = conclude.finish(folder)
    say(f"\n{closing_tables(results)}\n\nReport: {folder.report}")
    return results


def _check_out(folder: Folder, config: dict[str, Any]) -> None:
    saved = folder.saved_config()
    if saved is not None and saved.get("analysed") != config["analysed"]:
        raise InputError(f"{folder.path} holds other results, which stay. Choose another out.")


def _read(path: Path, say: Say, is_alone: bool) -> Iterator[_Source]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir() and not (path / "cfg.json").exists() and not (path / "model.pt").exists():
        results = Results(path)
        if not results.summary["finished"]:
            say(f"{path} is unfinished, so its runs are analysed as of their last snapshots.")
        yield from _from_sweep(results, "" if is_alone else f"{path.resolve().name}_")
        return
    task, params, data = read_network(path)
    name = path.resolve().name if path.is_dir() else path.stem
    measured = jax.tree.map(lambda x: x[None, None], compute(_measure, task, params, data))
    history = labelled(measured, ["run", "step"], {"run": [name], "step": [0], **task.axes})
    settings = {k: to_plain(getattr(task, k)) for k in run_fields("group") if hasattr(task, k)}
    swept = {"group": label(task.group), "model": task.model}
    record = Record(name, f"{task.group}-{task.model}", "group", None, None, settings, swept)
    yield _Source(conclude.Entry(record, task, history), data, {0: lambda: params})


def _measure(task: Task, params: Params, data: Data) -> Any:
    return task.measure(params, data)


def _from_sweep(results: Results, prefix: str) -> Iterator[_Source]:
    for name in results.runs.run:
        record, task = results._record(name), results.task(name)
        history = results.metrics.sel(run=[name]).dropna("step", how="all")
        history = history.sel({axis: x for axis, x in task.axes.items() if axis in history.dims})
        steps = [step for step in results.snapshot_steps(name) if step in history.step]
        history = history.sel(step=slice(steps[-1])).assign_coords(run=[prefix + name])
        naming = {k: label(getattr(task, k)) for k in ("group", "model") if hasattr(task, k)}
        record = dataclasses.replace(
            record, run=prefix + name, arm=prefix + record.arm, swept=naming | record.swept
        )
        snapshots = {step: functools.partial(results.params, name, step) for step in steps}
        yield _Source(conclude.Entry(record, task, history), results.data(name), dict(snapshots))
