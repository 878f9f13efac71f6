"""One sweep, from its checked settings to its finished folder."""

import contextlib
import time
from typing import Any

import numpy as np

from repuniv_jax._config.differences import check_folder, from_source
from repuniv_jax._config.sweep_config import Run, SweepConfig
from repuniv_jax._config.values import copies_of, to_plain
from repuniv_jax._core.errors import InputError, Stopped
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._engine import cluster, hosts, planner
from repuniv_jax._engine.kernels import kernel_names
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline import display, finishing
from repuniv_jax._pipeline.cohorts import make_cohorts, to_checkpoint
from repuniv_jax._pipeline.dry_run import describe_dry_run
from repuniv_jax._pipeline.finishing import Analysing
from repuniv_jax._pipeline.loop import train_cohorts
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Record, Results, index_of
from repuniv_jax._store import checkpoints
from repuniv_jax._store.folder import Folder


def carry_out(config: SweepConfig, verbose: bool) -> Results | None:
    """Train what is still to train, and write the results. Only the first process returns them."""
    with caching_compilations(config.invocation.compilation_cache):
        return _carry_out(config, verbose)


def _carry_out(config: SweepConfig, verbose: bool) -> Results | None:
    invocation = config.invocation
    hosts.claim_cores(invocation.devices)
    if invocation.dry_run:
        display.printer(verbose)(describe_dry_run(config))
        return None
    is_shared = invocation.coordinator is not None or invocation.detect_cluster
    if is_shared:
        cluster.join(invocation.coordinator, invocation.num_processes, invocation.process_id)
        cluster.share_devices(invocation.devices)
    with contextlib.ExitStack() as held:
        with hosts.refusing_together():
            if hosts.is_leader():
                held.enter_context(Folder(config.folder).writing())
                check_folder(config)  # again, now that nobody else can change it
        sweep = _Sweep(config, verbose and hosts.is_leader())
        stopped_by = sweep.train()
        is_leader = hosts.is_leader()
        if is_shared:
            cluster.leave()
        if stopped_by:
            raise Stopped(stopped_by, f"Saved in {config.folder}. Run the same command to resume.")
        return sweep.conclude() if is_leader else None


class _Sweep:
    def __init__(self, config: SweepConfig, verbose: bool) -> None:
        self._config, self._folder = config, Folder(config.folder)
        self._verbose, self._say = verbose, display.printer(verbose)
        notices: list[str] = []
        self._last_checkpoint, checkpoint = checkpoints.restore(
            self._folder.checkpoints, notices.append
        )
        self._cohorts = make_cohorts(config, checkpoint)
        self._active = [cohort for cohort in self._cohorts if cohort.next_measurement is not None]
        if self._last_checkpoint:
            notices.append(f"Resuming from step {max(cohort.step for cohort in self._cohorts)}.")
        elif notices:
            notices.append("No checkpoint is whole, so training starts again from step 0.")
        self._say("\n".join([display.introduce(config, self._cohorts), *notices]))
        earlier = self._folder.read_summary() if self._last_checkpoint else {}
        self._about: dict[str, Any] = {
            "recipe": config.recipe,
            "differences_from_paper": from_source(config),
            "device": earlier.get("device"),
            "kernel": earlier.get("kernel", "xla"),
            "precision": ",".join(sorted({run.settings["precision"] for run in config.runs})),
            "training_seconds": earlier.get("training_seconds", 0),
        }

    def train(self) -> int:
        """Returns the signal that stopped it, or 0."""
        if not self._active:
            return 0
        stacks, invocation = [cohort.stack for cohort in self._active], self._config.invocation
        self._say("Compiling.")
        plan = planner.plan(stacks, invocation)
        self._say(display.describe_plan(plan))
        self._about["device"] = hosts.describe_devices(plan.program.mesh)
        self._about["kernel"] = kernel_names(plan.program.learners)
        self._describe_folder()
        trainer = Trainer(plan, stacks, [cohort.state for cohort in self._active])
        for cohort in self._active:
            cohort.state = None
        clock_zero = time.monotonic() - self._about["training_seconds"]

        def save() -> None:
            self._about["training_seconds"] = round(time.monotonic() - clock_zero, 1)
            self._save(trainer)

        with display.progress(self._active, self._verbose) as show:
            every = invocation.checkpoint_every
            return train_cohorts(trainer, self._active, self._folder, every, save, show)

    def conclude(self) -> Results:
        results = None if self._active else self._earlier_results()
        if results is None and not self._config.invocation.analysis:
            self._describe_folder(alone=True)
            self._write_results()
            self._say(
                f"Trained: {self._folder.runs} and {self._folder.metrics} are ready. For the "
                "analysis and the report, run the same command without analysis=false."
            )
            return Results(self._folder.path)
        if results is None:
            self._say("Analysing the trained networks.")
            self._describe_folder(alone=True)
            with display.activity(self._verbose) as show:
                self._write_results(Analysing(self._config.invocation, show))
                show("statistics and the report")
                results, findings = finishing.finish(self._folder)
        else:
            findings = Findings.of(results)
        self._say(f"\n{closing_text(findings)}\n\nReport: {self._folder.report}")
        return results

    def _earlier_results(self) -> Results | None:
        with contextlib.suppress(InputError):
            results = Results(self._folder.path)
            is_whole = self._folder.runs.exists() and self._folder.report.exists()
            return results if results.summary["finished"] and is_whole else None
        return None

    def _describe_folder(self, *, alone: bool = False) -> None:
        runs = self._config.runs
        if alone or hosts.is_leader():
            tables = copies_of(
                x for run in runs for x in self._config.recorded_settings(run).values()
            )
            index = index_of([self._record(run) for run in runs])
            self._folder.describe(self._config.to_plain(), index, tables)
        if not alone:
            numbers = hosts.from_every_process(np.int32(self._last_checkpoint))
            with hosts.refusing_together():
                if len(set(numbers)) > 1 or not self._folder.index.exists():
                    raise InputError(
                        f"Not every host sees {self._folder.path}. Put out on a shared file system."
                    )

    def _save(self, trainer: Trainer) -> None:
        fetched = {id(cohort): trainer.fetch(index) for index, cohort in enumerate(self._active)}
        if hosts.is_leader():
            states = [fetched.get(id(cohort), cohort.state) for cohort in self._cohorts]
            self._last_checkpoint = checkpoints.save(
                self._folder.checkpoints,
                to_checkpoint(self._cohorts, states),
                self._last_checkpoint,
            )
            self._write_results()

    def _write_results(self, how: Analysing | None = None) -> None:
        entries = {}
        for cohort in self._cohorts:
            history = cohort.history()
            for row, (run, task) in enumerate(zip(cohort.runs, cohort.tasks, strict=True)):
                own = history.isel(run=[row])
                entries[run.name] = finishing.Entry(self._record(run), task, own)
        ordered = [entries[run.name] for run in self._config.runs]
        finishing.write_results(self._folder, ordered, self._about, how)

    def _record(self, run: Run) -> Record:
        settings = {
            name: to_plain(value) for name, value in self._config.recorded_settings(run).items()
        }
        seeds = run.init_seed, run.split_seed
        return Record(run.name, run.arm, self._config.study, *seeds, settings, dict(run.swept))
