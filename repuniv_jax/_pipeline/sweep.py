"""One sweep, as its stages in order."""

import contextlib
from collections.abc import Iterator

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.errors import explaining_memory_errors
from repuniv_jax._device.compiling import caching_compilations
from repuniv_jax._engine import hosts
from repuniv_jax._pipeline.analysis import analyse
from repuniv_jax._pipeline.display import Display
from repuniv_jax._pipeline.dry_run import describe_dry_run
from repuniv_jax._pipeline.fingerprints import with_fingerprints
from repuniv_jax._pipeline.reconcile import work_for
from repuniv_jax._pipeline.reporting import write_report
from repuniv_jax._pipeline.restore import restore
from repuniv_jax._pipeline.training import train
from repuniv_jax._results import Results
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.writing import begin_replacement, sole_writer


@explaining_memory_errors()
def carry_out(config: SweepConfig, verbose: bool) -> Results | None:
    """Do what is still to be done. Of several processes, only the first returns the results."""
    with caching_compilations(config.invocation.compilation_cache):
        hosts.join(config.invocation)
        display = Display(verbose and hosts.is_leader())
        config = with_fingerprints(config)
        if config.invocation.dry_run:
            display.say(describe_dry_run(work_for(config).config))
            return None

        with _open_for_writing(config) as (config, folder):  # which refuses a conflict
            stacks = restore(config, folder, display)
            has_trained = train(stacks, config, folder, display)
            hosts.leave(config.invocation)
            if not hosts.is_leader():
                return None
            analyse(stacks, config, folder, display, anew=has_trained)
            return write_report(folder, Folder(config.folder), display, config.custom_task)


@contextlib.contextmanager
def _open_for_writing(config: SweepConfig) -> Iterator[tuple[SweepConfig, Folder]]:
    """Lock the folder, and reconcile again now that nobody else can change it."""
    home, replaces = Folder(config.folder), False
    with contextlib.ExitStack() as held:
        with hosts.refusing_together():
            if hosts.is_leader():
                held.enter_context(sole_writer(home.path))
                config, replaces = work_for(config)
                if replaces and not home.in_progress.saved_config():
                    begin_replacement(home, with_its_training=True)
        yield config, home.in_progress if hosts.on_any_host(replaces) else home
