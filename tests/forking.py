"""Real processes that start at once, as forks of a server that has already imported everything.

A new interpreter spends seconds on imports, which is more than most tests compute.
"""

import atexit
import multiprocessing
import os
import runpy
import signal
import sys

import jax

from repuniv_jax._report import page

# Importing these must not start JAX's backend, whose threads would not survive a fork.
_PRELOADED = [
    "repuniv_jax._pipeline.sweep",
    "repuniv_jax._pipeline.imported",
    "repuniv_jax.figures",
    "repuniv_jax.groups._task",
    "repuniv_jax.subleq._task",
    "netCDF4",
    "matplotlib.backends.backend_agg",
]
_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(_PRELOADED)

# JAX read these from the environment when the server imported it, and they may have changed since.
_JAX_OPTIONS = {
    "jax_compilation_cache_dir": lambda text: text,
    "jax_persistent_cache_min_compile_time_secs": lambda text: float(text or 1),
    "jax_disable_most_optimizations": lambda text: text == "True",
}


def no_pixels(_):
    """Stands in for `page._as_png`, here and in a fork."""
    return ""


class Fork:
    """Runs what `python *arguments` would, with the part of `subprocess.Popen` that tests use.

    Its output waits in pipes until it ends, so it must stay under 64 kB.
    """

    def __init__(self, arguments, cwd=None, env=None, terminal=None):
        readers, writers = zip(*(_SERVER.Pipe(duplex=False) for _ in range(2)), strict=True)
        surroundings = cwd, dict(env or os.environ), writers, terminal, page._as_png
        self._process = _SERVER.Process(target=_become, args=(arguments, *surroundings))
        self._process.start()
        self.pid = self._process.pid
        self.stdout, self.stderr = (os.fdopen(os.dup(pipe.fileno())) for pipe in readers)
        for pipe in (*readers, *writers):
            pipe.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(), self.wait()
        self.stdout.close(), self.stderr.close()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, f"still running after {timeout} s"
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        return self.stdout.read(), self.stderr.read()

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _become(arguments, cwd, environment, pipes, terminal, as_png):
    page._as_png = as_png
    output, errors = (pipe.fileno() for pipe in pipes)
    os.dup2(os.open(terminal, os.O_WRONLY) if terminal else output, 1)
    os.dup2(errors, 2)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # the server's still takes itself for a file
    os.chdir(cwd or ".")
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    for name, parse in _JAX_OPTIONS.items():
        jax.config.update(name, parse(environment.get(name.upper())))
    try:
        _run(arguments)
    finally:
        atexit._run_exitfuncs()  # as an interpreter does, and a fork does not


def _run(arguments):
    match arguments:
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {})
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__")
        case [script, *_]:
            sys.argv = list(arguments)
            runpy.run_path(script, run_name="__main__")
