"""The `analyze` command: results for networks that are already trained."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from repuniv_jax._config.analyses import check_analyses
from repuniv_jax._config.declared import Placement
from repuniv_jax._config.registry import (
    CUSTOM,
    find_study,
    imported,
    own_fields,
    study_fields,
    study_of,
    working_studies,
)
from repuniv_jax._config.values import copies_of, label, to_plain
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.optional_parts import axes_of
from repuniv_jax._core.settings import fields_of, values_of
from repuniv_jax._core.task import Data, Params, Task
from repuniv_jax._core.trees import as_dicts
from repuniv_jax._core.weight_files import flatten, read_tree, write_tree
from repuniv_jax._device.compiling import caching_compilations
from repuniv_jax._device.mapping import compute
from repuniv_jax._engine.hosts import claim_cores
from repuniv_jax._pipeline.analysis import Request, holds_analysis, left_out_of, write_tables
from repuniv_jax._pipeline.display import Display, describe_problems
from repuniv_jax._pipeline.reporting import write_report
from repuniv_jax._pipeline.saved_runs import SavedRun
from repuniv_jax._results import Results
from repuniv_jax._store.datasets import labelled
from repuniv_jax._store.folder import Folder, Record
from repuniv_jax._store.writing import begin_replacement, sole_writer

Source = tuple[SavedRun, Data]


@caching_compilations(True)
def analyse_paths(
    given: Sequence[Path | tuple[Task, Params, Data]],
    out: Path,
    verbose: bool,
    analyses: tuple[str, ...],
    options: Mapping[str, Any],
) -> Results:
    claim_cores("auto")  # for any sweep that follows in this process
    home, display = Folder(out), Display(verbose)
    paths = [x for x in given if isinstance(x, Path)]
    networks = [x for x in given if isinstance(x, tuple)]
    config: dict[str, Any] = {"analysed": [str(path) for path in paths]}
    config |= {name: label(value) for name, value in options.items()}
    if "arms" in (home.saved_config() or {}):
        raise InputError(f"{out} holds other results, which stay. Choose another out.")
    sources = [x for path in paths for x in _read(path, display, len(given) == 1, options)]
    sources += [_from_network(f"network{k}", study_of(x[0]), *x) for k, x in enumerate(networks)]
    runs = [run for run, _ in sources]
    if options and all(Folder(path).is_ours for path in paths):
        raise InputError(
            f"A sweep folder or a recorded network knows its own {min(options)}. Leave that out."
        )
    ((commonest, count),) = Counter(run.name for run in runs).most_common(1)
    if count > 1:
        raise InputError(f"Two of these runs would be named {commonest}. Rename a file or folder.")
    studies = sorted({run.record.task for run in runs})
    if len(studies) > 1:
        raise InputError(
            f"These paths mix {' and '.join(studies)} networks. Analyse each kind apart."
        )
    check_analyses(runs[0].task, analyses)

    problems = describe_problems(studies[0], (_settings_of(x.task, studies[0]) for x in runs))
    with sole_writer(out):
        _check_nothing_is_lost(home, runs)
        noun = "networks" if len(runs) > 1 else "network"
        display.say(f"Analysing {len(runs)} {noun} into {out}.{problems}")
        folder = home
        if home.saved_config():
            folder = begin_replacement(home, with_its_training=False)
        _copy_into(folder, config | {"task": studies[0]}, sources)
        with display.activity() as show:
            request = Request(analyses, Placement(), show)
            write_tables(folder, [(x.task, x.history) for x in runs], request)
        own_task = runs[0].task if studies == [CUSTOM] else None
        return write_report(folder, home, display, own_task)


@caching_compilations(True)
def add_analyses(path: Path, verbose: bool, analyses: tuple[str, ...]) -> Results:
    """Run the analyses that a folder lacks, in that folder."""
    claim_cores("auto")
    folder, display = Folder(path), Display(verbose)
    with sole_writer(path):
        results = Results(path)
        has_analysis = holds_analysis(folder, folder.records())
        if not (has_analysis or results.summary.get("trained")):
            raise InputError(
                f"{path} is not trained to the end. Run its sweep's command again, or analyse it "
                "as it stands into another folder, with out=DIR."
            )
        if not has_analysis or left_out_of(folder).intersection(analyses):
            histories = [(run.task, run.history) for run in _saved_runs(results)]
            check_analyses(histories[0][0], analyses)
            display.say("Analysing the trained networks.")
            with display.activity() as show:
                request = Request(analyses, Placement(), show)
                if has_analysis:
                    request = request.adding_to(folder, is_current=True)
                write_tables(folder, histories, request)
        return write_report(folder, folder, display)


def _copy_into(folder: Folder, config: dict[str, Any], sources: Sequence[Source]) -> None:
    settings = [_settings_of(run.task, config["task"]) for run, _ in sources]
    copies = copies_of(value for own in settings for value in own.values())
    device = {"platform": jax.devices()[0].platform, "kind": jax.devices()[0].device_kind}
    about = {"device": device, "precision": "float32"}
    folder.describe(config, [run.record for run, _ in sources], copies, about)
    for run, data in sources:
        write_tree(folder.data_file(run.name), as_dicts(data))
        for step, weights in run.snapshots.items():
            write_tree(folder.weights_file(run.name, step), as_dicts(weights()))


def _check_nothing_is_lost(folder: Folder, runs: Sequence[SavedRun]) -> None:
    """An analysis may be replaced only by one that has all of its networks, weight for weight."""
    saved = folder.saved_config()
    if not saved or not folder.index.exists():
        return
    offered = {(run.name, step): read for run in runs for step, read in run.snapshots.items()}
    for record in folder.records():
        for step in folder.snapshot_steps(record.run)[-1:]:
            try:
                held = flatten(read_tree(folder.weights_file(record.run, step)))
            except InputError:  # they are lost already
                continue
            new = flatten(as_dicts(offered.get((record.run, step), dict)()))
            is_same = all(k in new and new[k].tobytes() == x.tobytes() for k, x in held.items())
            if not is_same or "arms" in saved:
                raise InputError(
                    f"{folder.path} holds other results, such as those of another {record.run}, "
                    "which stay. Choose another out."
                )


def _read(path: Path, display: Display, is_alone: bool, options: Mapping[str, Any]) -> list[Source]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not Folder(path).is_ours:
        # Other packages' readers come first, since ours takes any file.
        for name, study in reversed(working_studies().items()):
            known = fields_of(study.reading_options) if study.reading_options else {}
            own = {key: value for key, value in options.items() if key in known}
            if study.read_network and (network := imported(study.read_network)(path, **own)):
                return [
                    _from_network(
                        path.resolve().name if path.is_dir() else path.stem, name, *network
                    )
                ]
    results = Results(path)
    if not results.summary["finished"]:
        display.say(f"{path} is unfinished, so its runs are analysed as of their last snapshots.")
    return list(_from_sweep(results, "" if is_alone else f"{path.resolve().name}_"))


def _from_network(name: str, study: str, task: Task, params: Params, data: Data) -> Source:
    measured = jax.tree.map(lambda x: x[None, None], compute(_measure, task, params, data))
    history = labelled(measured, ["run", "step"], {"run": [name], "step": [0], **axes_of(task)})
    settings = {k: to_plain(x) for k, x in _settings_of(task, study).items()}
    swept = _naming(task, study)
    arm = "-".join(map(str, swept.values())) or "all"
    record = Record(name, arm, study, None, None, settings, swept)
    return SavedRun(record, task, history, {0: lambda: params}), data


def _settings_of(task: Task, study: str) -> dict[str, Any]:
    if study == CUSTOM:
        return values_of(task, own_fields(task))
    return values_of(task, study_fields(study))


def _naming(task: Task, study: str) -> dict[str, Any]:
    if study == CUSTOM:
        return {}
    return {name: label(_settings_of(task, study)[name]) for name in find_study(study).naming}


def _measure(task: Task, params: Params, data: Data) -> Any:
    return task.measure(params, data)


def _from_sweep(results: Results, prefix: str) -> Iterator[Source]:
    for run in _saved_runs(results):
        name, record = prefix + run.name, run.record
        swept = _naming(run.task, record.task) | record.swept
        record = dataclasses.replace(record, run=name, arm=prefix + record.arm, swept=swept)
        renamed = run._replace(record=record, history=run.history.assign_coords(run=[name]))
        yield renamed, results.data(run.name)


def _saved_runs(results: Results) -> Iterator[SavedRun]:
    for name in results.runs.run:
        task = results.task(name)
        # Other runs' steps and labels leave gaps in a folder's measures.
        history = results.metrics.sel(run=[name]).dropna("step", how="all")
        history = history.sel(
            {axis: x for axis, x in axes_of(task).items() if axis in history.dims}
        )
        steps = [step for step in results.snapshot_steps(name) if step in history.step]
        results.params(name)  # refuses a run whose last weights are lost
        snapshots = {step: functools.partial(results.params, name, step) for step in steps}
        yield SavedRun(results.records[name], task, history.sel(step=slice(steps[-1])), snapshots)
