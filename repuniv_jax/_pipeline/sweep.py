"""One sweep, from its checked settings to its finished folder."""

import contextlib
import time
from typing import Any

import numpy as np

from repuniv_jax._config.conflicts import check_folder, extends
from repuniv_jax._config.differences import from_source
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._config.values import copies_of
from repuniv_jax._core.errors import InputError, Stopped
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._engine import cluster, hosts, planner
from repuniv_jax._engine.kernels import kernel_names
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline import display, finishing, identity
from repuniv_jax._pipeline.cohorts import to_checkpoint
from repuniv_jax._pipeline.dry_run import describe_dry_run
from repuniv_jax._pipeline.finishing import Analysing
from repuniv_jax._pipeline.loop import train_cohorts
from repuniv_jax._pipeline.resuming import records_of, resume
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Results, index_of
from repuniv_jax._store import checkpoints, succession
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.lock import sole_writer


def carry_out(config: SweepConfig, verbose: bool) -> Results | None:
    """Train what is still to train, and write the results. Only the first process returns them."""
    with caching_compilations(config.invocation.compilation_cache):
        return _carry_out(config, verbose)


def _carry_out(config: SweepConfig, verbose: bool) -> Results | None:
    invocation = config.invocation
    hosts.claim_cores(invocation.devices)
    if invocation.dry_run:
        say = display.printer(verbose)
        say(describe_dry_run(identity.identified(config, say)))
        return None
    is_shared = invocation.coordinator is not None or invocation.detect_cluster
    if is_shared:
        cluster.join(invocation.coordinator, invocation.num_processes, invocation.process_id)
        cluster.share_devices(invocation.devices)
    is_leader = hosts.is_leader()
    with contextlib.ExitStack() as held:
        with hosts.refusing_together():
            config = identity.identified(config, display.printer(verbose and is_leader))
            home, is_replacing = Folder(config.folder), False
            if is_leader:
                held.enter_context(sole_writer(home.path))
                is_replacing = _make_room(config, home)
        folder = home.successor if hosts.leaders_word(is_replacing) else home
        sweep = _Sweep(config, folder, verbose and is_leader)
        stopped_by = sweep.train()
        if is_shared:
            cluster.leave()
        if stopped_by:
            raise Stopped(stopped_by, f"Saved in {folder.path}. Run the same command to resume.")
        return sweep.conclude() if is_leader else None


def _make_room(config: SweepConfig, home: Folder) -> bool:
    """Returns whether the sweep will replace a finished result, and so grows in its successor."""
    if succession.is_due(home):
        succession.take_over(home)
    check_folder(config)  # again, now that nobody else can change it
    saved = home.saved_config()
    if saved is None or not extends(saved, config):
        return False
    if home.successor.saved_config():
        return True
    is_finished = home.summary_if_whole().get("finished", True)
    if is_finished:
        succession.begin(home, with_its_training=True)
    return is_finished


class _Sweep:
    def __init__(self, config: SweepConfig, folder: Folder, verbose: bool) -> None:
        self._config, self._folder, self._home = config, folder, Folder(config.folder)
        self._verbose, self._say = verbose, display.printer(verbose)
        self._resumed = resumed = resume(config, folder)
        self._last_checkpoint = resumed.checkpoint_number
        self._say("\n".join([display.introduce(config, resumed.cohorts), *resumed.notices]))
        earlier = folder.summary_if_whole() if self._last_checkpoint or resumed.histories else {}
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
        active, invocation = self._resumed.still_to_train, self._config.invocation
        if not active:
            return 0
        stacks = [cohort.stack for cohort in active]
        self._say("Compiling.")
        plan = planner.plan(stacks, invocation)
        self._say(display.describe_plan(plan))
        self._about["device"] = hosts.describe_devices(plan.program.mesh)
        self._about["kernel"] = kernel_names(plan.program.learners)
        if hosts.is_leader():
            self._describe_folder()
        self._check_that_hosts_share_it()
        trainer = Trainer(plan, stacks, [cohort.state for cohort in active])
        for cohort in active:
            cohort.state = None
        clock_zero = time.monotonic() - self._about["training_seconds"]

        def save() -> None:
            self._about["training_seconds"] = round(time.monotonic() - clock_zero, 1)
            self._save(trainer)

        with display.progress(active, self._verbose) as show:
            every = invocation.checkpoint_every
            return train_cohorts(trainer, active, self._folder, every, save, show)

    def conclude(self) -> Results:
        folder, resumed = self._folder, self._resumed
        self._describe_folder()
        if not (self._config.invocation.analysis or resumed.has_analysis):
            finishing.write_results(folder, resumed.entries(), self._about, None)
            self._say(
                f"Trained: {folder.runs} and {folder.metrics} are ready. For the analysis and the "
                "report, run the same command without analysis=false."
            )
            return Results(folder.path)
        is_outdated = resumed.still_to_train or identity.has_untraced_parts(self._config)
        if resumed.has_analysis and not is_outdated:
            findings = finishing.complete(folder, resumed.entries, self._about)
        else:
            findings = self._analyse()
        if succession.is_due(self._home):
            succession.take_over(self._home)
        self._say(f"\n{closing_text(findings)}\n\nReport: {self._home.report}")
        return Results(self._home.path)

    def _analyse(self) -> Findings:
        self._say("Analysing the trained networks.")
        with display.activity(self._verbose) as show:
            how = Analysing(self._config.invocation, show)
            finishing.write_results(self._folder, self._resumed.entries(), self._about, how)
            show("statistics and the report")
            return finishing.finish(self._folder, self._home.path)

    def _describe_folder(self) -> None:
        config = self._config
        values = (x for run in config.runs for x in config.recorded_settings(run).values())
        plain = config.to_plain()
        # An earlier release's config.yaml stays as it is, while it says the same.
        unsaid = config.unrecorded_defaults.keys() - (self._folder.saved_config() or plain)
        plain = {k: x for k, x in plain.items() if k not in unsaid}
        self._folder.describe(plain, index_of(records_of(config)), copies_of(values))

    def _check_that_hosts_share_it(self) -> None:
        numbers = hosts.from_every_process(np.int32(self._last_checkpoint))
        with hosts.refusing_together():
            if len(set(numbers)) > 1 or not self._folder.index.exists():
                raise InputError(
                    f"Not every host sees {self._home.path}. Put out on a shared file system."
                )

    def _save(self, trainer: Trainer) -> None:
        cohorts, active = self._resumed.cohorts, self._resumed.still_to_train
        fetched = {id(cohort): trainer.fetch(index) for index, cohort in enumerate(active)}
        if not hosts.is_leader():
            return
        states = [fetched.get(id(cohort), cohort.state) for cohort in cohorts]
        self._last_checkpoint = checkpoints.save(
            self._folder.checkpoints, to_checkpoint(cohorts, states), self._last_checkpoint
        )
        if not self._resumed.has_analysis:  # which stays, while what it lost is trained again
            finishing.write_results(self._folder, self._resumed.entries(), self._about, None)
