"""Results for networks that are already trained."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from repuniv_jax._config.registry import find_study, working_studies
from repuniv_jax._config.task_fields import study_fields
from repuniv_jax._config.values import copies_of, label, to_plain
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.labelled import labelled
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import Data, Params, Task, axes_of
from repuniv_jax._core.training_settings import Placement
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._device.mapping import compute
from repuniv_jax._pipeline import finishing
from repuniv_jax._pipeline.display import Say, activity, printer
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Record, Results, index_of
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.trees import write_tree


class _Source(NamedTuple):
    entry: finishing.Entry
    data: Data
    snapshots: dict[int, Callable[[], Params]]


@caching_compilations(True)
def analyse_paths(paths: Sequence[Path], out: Path, verbose: bool) -> Results:
    folder, say = Folder(out), printer(verbose)
    config = {"analysed": [str(path) for path in paths]}
    _check_out(folder, config)
    sources = [source for path in paths for source in _read(path, say, len(paths) == 1)]
    records = [source.entry.record for source in sources]
    ((commonest, count),) = Counter(record.run for record in records).most_common(1)
    if count > 1:
        raise InputError(f"Two of these runs would be named {commonest}. Rename a file or folder.")
    if len(studies := sorted({record.task for record in records})) > 1:
        raise InputError(
            f"These paths mix {' and '.join(studies)} networks. Analyse each kind apart."
        )

    say(f"Analysing {len(sources)} network{'s' * (len(sources) > 1)} into {out}.")
    with folder.writing():
        settings = [_settings_of(source.entry.task, studies[0]) for source in sources]
        tables = copies_of(value for each in settings for value in each.values())
        folder.describe(config | {"task": records[0].task}, index_of(records), tables)
        for record, source in zip(records, sources, strict=True):
            write_tree(folder.data_file(record.run), source.data)
            for step, weights in source.snapshots.items():
                write_tree(folder.weights_file(record.run, step), weights())
        device = jax.devices()[0]
        about = {"device": {"platform": device.platform, "kind": device.device_kind}}
        entries = [source.entry for source in sources]
        with activity(verbose) as show:
            how = finishing.Analysing(Placement(), show)
            finishing.write_results(folder, entries, about | {"precision": "float32"}, how)
        results, findings = finishing.finish(folder)
    say(f"\n{closing_text(findings)}\n\nReport: {folder.report}")
    return results


def _check_out(folder: Folder, config: dict[str, Any]) -> None:
    saved = folder.saved_config()
    if saved is not None and saved.get("analysed") != config["analysed"]:
        raise InputError(f"{folder.path} holds other results, which stay. Choose another out.")


def _read(path: Path, say: Say, is_alone: bool) -> list[_Source]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not Folder(path).summary.exists():
        # Other packages' readers come first, since ours takes any file.
        for name, study in reversed(working_studies().items()):
            if study.read_network and (network := imported(study.read_network)(path)):
                return [_from_network(path, name, *network)]
    results = Results(path)
    if not results.summary["finished"]:
        say(f"{path} is unfinished, so its runs are analysed as of their last snapshots.")
    return list(_from_sweep(results, "" if is_alone else f"{path.resolve().name}_"))


def _from_network(path: Path, study: str, task: Task, params: Params, data: Data) -> _Source:
    name = path.resolve().name if path.is_dir() else path.stem
    measured = jax.tree.map(lambda x: x[None, None], compute(_measure, task, params, data))
    history = labelled(measured, ["run", "step"], {"run": [name], "step": [0], **axes_of(task)})
    settings = {k: to_plain(x) for k, x in _settings_of(task, study).items()}
    swept = _naming(task, study)
    arm = "-".join(map(str, swept.values())) or "all"
    record = Record(name, arm, study, None, None, settings, swept)
    return _Source(finishing.Entry(record, task, history), data, {0: lambda: params})


def _settings_of(task: Task, study: str) -> dict[str, Any]:
    return {name: getattr(task, name) for name in study_fields(study)}


def _naming(task: Task, study: str) -> dict[str, Any]:
    return {name: label(getattr(task, name)) for name in find_study(study).naming}


def _measure(task: Task, params: Params, data: Data) -> Any:
    return task.measure(params, data)


def _from_sweep(results: Results, prefix: str) -> Iterator[_Source]:
    for name in results.runs.run:
        record, task = results._record(name), results.task(name)
        history = results.metrics.sel(run=[name]).dropna("step", how="all")
        history = history.sel(
            {axis: x for axis, x in axes_of(task).items() if axis in history.dims}
        )
        steps = [step for step in results.snapshot_steps(name) if step in history.step]
        history = history.sel(step=slice(steps[-1])).assign_coords(run=[prefix + name])
        naming = _naming(task, record.task)
        record = dataclasses.replace(
            record, run=prefix + name, arm=prefix + record.arm, swept=naming | record.swept
        )
        snapshots = {step: functools.partial(results.params, name, step) for step in steps}
        yield _Source(finishing.Entry(record, task, history), results.data(name), dict(snapshots))
