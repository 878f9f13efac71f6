"""Results for networks that are already trained."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from repuniv_jax._config.registry import find_study, working_studies
from repuniv_jax._config.task_fields import study_fields
from repuniv_jax._config.values import copies_of, label, to_plain
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.labelled import labelled
from repuniv_jax._core.settings import fields_of
from repuniv_jax._core.study import imported
from repuniv_jax._core.task import Data, Params, Task, axes_of
from repuniv_jax._core.training_settings import Placement
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._device.mapping import compute
from repuniv_jax._pipeline import finishing
from repuniv_jax._pipeline.display import Say, activity, printer
from repuniv_jax._pipeline.recovery import saved_history
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Record, Results, index_of
from repuniv_jax._store import succession
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.lock import sole_writer
from repuniv_jax._store.trees import write_tree


class _Source(NamedTuple):
    entry: finishing.Entry
    data: Data
    snapshots: dict[int, Callable[[], Params]]


@caching_compilations(True)
def analyse_paths(
    paths: Sequence[Path], out: Path, verbose: bool, options: Mapping[str, Any]
) -> Results:
    home, say = Folder(out), printer(verbose)
    config: dict[str, Any] = {"analysed": [str(path) for path in paths]}
    config |= {name: label(value) for name, value in options.items()}
    _check_out(home, config)
    sources = [source for path in paths for source in _read(path, say, len(paths) == 1, options)]
    if options and all(Folder(path).is_ours for path in paths):
        raise InputError(f"A sweep folder knows its own {min(options)}. Leave that out.")
    records = [source.entry.record for source in sources]
    ((commonest, count),) = Counter(record.run for record in records).most_common(1)
    if count > 1:
        raise InputError(f"Two of these runs would be named {commonest}. Rename a file or folder.")
    if len(studies := sorted({record.task for record in records})) > 1:
        raise InputError(
            f"These paths mix {' and '.join(studies)} networks. Analyse each kind apart."
        )

    say(f"Analysing {len(sources)} network{'s' * (len(sources) > 1)} into {out}.")
    with sole_writer(out):
        if succession.is_due(home):
            succession.take_over(home)
        _check_out(home, config)  # again, now that nobody else can change it
        if home.saved_config() is None:
            findings = _write(home, out, config, sources, verbose)
        else:
            successor = succession.begin(home, with_its_training=False)
            findings = _write(successor, out, config, sources, verbose)
            succession.take_over(home)
    say(f"\n{closing_text(findings)}\n\nReport: {home.report}")
    return Results(out)


def _write(
    folder: Folder, out: Path, config: dict[str, Any], sources: Sequence[_Source], verbose: bool
) -> Findings:
    entries = [source.entry for source in sources]
    records, study = [entry.record for entry in entries], entries[0].record.task
    tables = copies_of(x for entry in entries for x in _settings_of(entry.task, study).values())
    folder.describe(config | {"task": study}, index_of(records), tables)
    for record, source in zip(records, sources, strict=True):
        write_tree(folder.data_file(record.run), source.data)
        for step, weights in source.snapshots.items():
            write_tree(folder.weights_file(record.run, step), weights())
    device = jax.devices()[0]
    about = {"device": {"platform": device.platform, "kind": device.device_kind}}
    with activity(verbose) as show:
        how = finishing.Analysing(Placement(), show)
        finishing.write_results(folder, entries, about | {"precision": "float32"}, how)
    return finishing.finish(folder, out)


def _check_out(folder: Folder, config: dict[str, Any]) -> None:
    saved = folder.saved_config()
    if saved is not None and saved.get("analysed") != config["analysed"]:
        raise InputError(f"{folder.path} holds other results, which stay. Choose another out.")


def _read(path: Path, say: Say, is_alone: bool, options: Mapping[str, Any]) -> list[_Source]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not Folder(path).is_ours:
        # Other packages' readers come first, since ours takes any file.
        for name, study in reversed(working_studies().items()):
            known = fields_of(study.reading_options) if study.reading_options else {}
            own = {key: value for key, value in options.items() if key in known}
            if study.read_network and (network := imported(study.read_network)(path, **own)):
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
        history = saved_history(results.metrics, name, task)
        steps = [step for step in results.snapshot_steps(name) if step in history.step]
        results.params(name)  # refuses a run whose last weights are lost
        history = history.sel(step=slice(steps[-1])).assign_coords(run=[prefix + name])
        naming = _naming(task, record.task)
        record = dataclasses.replace(
            record, run=prefix + name, arm=prefix + record.arm, swept=naming | record.swept
        )
        snapshots = {step: functools.partial(results.params, name, step) for step in steps}
        yield _Source(finishing.Entry(record, task, history), results.data(name), dict(snapshots))
