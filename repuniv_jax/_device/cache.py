"""The user's cache of compiled programs."""

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from filelock import FileLock
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from repuniv_jax._core.files import cache_folder

_MAX_BYTES = 2**30


@contextlib.contextmanager
def caching_compilations(is_wanted: bool) -> Iterator[None]:
    """Keep what this block compiles for later processes. A cache set up through JAX comes first.

    A cache holds code that will be run, so it is the user's own and never in a sweep folder.
    """
    options = _options(is_wanted)
    before = {name: jax.config.values[name] for name in options}
    _configure(options)
    if folder := options.get("jax_compilation_cache_dir"):
        _remove_unfinished_entries(Path(folder))
    try:
        with warnings.catch_warnings():
            # On a read-only or full disk JAX compiles as if there were no cache, which is right.
            warnings.filterwarnings("ignore", "Error .* persistent compilation cache")
            yield
    finally:
        _configure(before)


def _options(is_wanted: bool) -> dict[str, Any]:
    if not is_wanted:
        return {"jax_enable_compilation_cache": False}
    if jax.config.values["jax_compilation_cache_dir"]:
        return {}
    return {
        "jax_compilation_cache_dir": str(cache_folder() / "xla"),
        "jax_compilation_cache_max_size": _MAX_BYTES,
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_persistent_cache_enable_xla_caches": "none",  # those have no bound
    }


def _remove_unfinished_entries(folder: Path) -> None:
    """A full disk leaves a program without its time of use, and JAX then never writes again."""
    with contextlib.suppress(OSError), FileLock(folder / ".lockfile", timeout=1):
        for entry in folder.glob("*-cache"):
            if not entry.with_name(f"{entry.name.removesuffix('-cache')}-atime").exists():
                entry.unlink()


def _configure(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    if options:
        reset_cache()  # JAX reads them once
