"""Where a sweep stands, going by what its folder holds."""

import contextlib
from dataclasses import dataclass

import xarray as xr

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._config.values import to_plain
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import Task
from repuniv_jax._engine import hosts
from repuniv_jax._pipeline import finishing, recovery
from repuniv_jax._pipeline.cohorts import Cohort, make_cohorts
from repuniv_jax._results import Record
from repuniv_jax._store import checkpoints
from repuniv_jax._store.datasets import read_dataset
from repuniv_jax._store.folder import Folder


@dataclass(frozen=True)
class Resumed:
    records: list[Record]
    cohorts: list[Cohort]
    still_to_train: list[Cohort]
    checkpoint_number: int  # 0 if there is none
    histories: dict[str, xr.Dataset]  # by run, for a trained sweep whose checkpoints are gone
    has_analysis: bool
    notices: list[str]

    def entries(self) -> list[finishing.Entry]:
        """Every run as far as it has come, in the sweep's order."""
        tasks, histories = dict[str, Task](), dict(self.histories)
        for cohort in self.cohorts:
            names = [run.name for run in cohort.runs]
            tasks |= dict(zip(names, cohort.tasks, strict=True))
            if not self.histories:
                history = cohort.history()
                histories |= {name: history.isel(run=[row]) for row, name in enumerate(names)}
        return [finishing.Entry(x, tasks[x.run], histories[x.run]) for x in self.records]


def resume(config: SweepConfig, folder: Folder) -> Resumed:
    """Every process reads the checkpoint. The first also mends what the folder has lost."""
    notices: list[str] = []
    number, checkpoint = checkpoints.restore(folder.checkpoints, notices.append)
    cohorts, records = make_cohorts(config, checkpoint), records_of(config)
    _refuse_steps_already_passed(cohorts, folder)
    histories, has_analysis = {}, False
    if hosts.is_leader() and folder.is_ours:
        notices += recovery.set_aside_damaged(folder)
        has_analysis = finishing.holds_analysis(folder, records)
        histories = {} if number else _finished_histories(folder, cohorts)
        for cohort in cohorts:
            if histories:
                cohort.step = cohort.learner.training.steps
            if not has_analysis:
                recovery.drop_unplanned_snapshots(folder, cohort)
        notices += recovery.mend_networks(folder, [x for x in cohorts if x.state or histories])
    is_trained = hosts.leaders_word(bool(histories))
    to_train = [x for x in cohorts if x.next_measurement is not None and not is_trained]
    notices += _where_it_stands(config, folder, number, cohorts, is_trained)
    return Resumed(records, cohorts, to_train, number, histories, has_analysis, notices)


def records_of(config: SweepConfig) -> list[Record]:
    records = []
    for run in config.runs:
        settings = {name: to_plain(x) for name, x in config.recorded_settings(run).items()}
        seeds = run.init_seed, run.split_seed
        records.append(Record(run.name, run.arm, config.study, *seeds, settings, dict(run.swept)))
    return records


def _refuse_steps_already_passed(cohorts: list[Cohort], folder: Folder) -> None:
    passed = [cohort for cohort in cohorts if cohort.step > cohort.learner.training.steps]
    if passed:
        reached, asked = max(x.step for x in passed), passed[0].learner.training.steps
        raise InputError(
            f"{folder.path} holds a sweep with steps={reached} already trained, which is past "
            f"{asked}. Give at least that many, or choose another out."
        )


def _finished_histories(folder: Folder, cohorts: list[Cohort]) -> dict[str, xr.Dataset]:
    """Each run's measures, if the folder has them and the last weights of all runs."""
    histories = {}
    with contextlib.suppress(InputError, KeyError):
        metrics = read_dataset(folder.metrics)
        for cohort in cohorts:
            steps = cohort.schedule.measurements
            for run, task in zip(cohort.runs, cohort.tasks, strict=True):
                if not recovery.has_weights(folder, run.name, steps[-1]):
                    return {}
                histories[run.name] = recovery.saved_history(metrics, run.name, task, steps)
        return histories
    return {}


def _where_it_stands(
    config: SweepConfig, folder: Folder, checkpoint: int, cohorts: list[Cohort], is_trained: bool
) -> list[str]:
    notices = []
    if checkpoint:
        notices.append(f"Resuming from step {max(cohort.step for cohort in cohorts)}.")
    elif is_trained:
        notices.append(
            "No checkpoint is whole, but the runs are trained. Only extending needs one."
        )
    elif any(folder.checkpoints.glob("*")) or folder.runs.exists() or folder.path != config.folder:
        notices.append("No checkpoint is whole, so training starts again from step 0.")
    if folder.path != config.folder:
        notices.append(f"The finished result stays until the new one in {folder.path} is whole.")
    elif folder.successor.is_ours:
        notices.append(f"An unfinished extension waits in {folder.successor.path}.")
    return notices
