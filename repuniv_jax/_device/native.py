"""Building a C++ kernel for this CPU on first use, so that installing needs no compiler."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import jax
import jaxlib

from repuniv_jax._core.atomic import write_atomically
from repuniv_jax._core.errors import NoKernel, shorten
from repuniv_jax._core.files import cache_folder

# No fast-math: the kernel must keep NaNs, and its sums their order.
_FLAGS = ("-std=c++17", "-O2", "-fno-fast-math", "-ffp-contract=fast", "-fno-strict-aliasing")
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_FOR_THIS_CPU = ("-mcpu=native",) if _IS_ARM else ("-march=native", "-mtune=native")


@functools.cache
def register_kernel(source: Path, symbol: str) -> str:
    """Make the handler `symbol` in `source` callable by `jax.ffi` on a CPU.

    If it cannot be built, a sweep catches the error and goes on without it. It returns a name for
    this build, which changes whenever its code does.
    """
    command = _compiler_command()
    # The compiler's own macros tell its version, and every instruction set that it will use.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    identity = repr((source.read_bytes(), command, macros, jaxlib.__version__)).encode()
    build = hashlib.sha256(identity).hexdigest()[:20]
    library = _load(source, command, cache_folder() / "kernels" / f"{build}.so")
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(library[symbol]), platform="cpu")
    return build


def _load(source: Path, command: list[str], cached: Path) -> ctypes.CDLL:
    if library := _open_if_whole(cached):
        return library
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch) / cached.name
        headers = jax.ffi.include_dir()
        _run([*command, "-isystem", headers, "-fPIC", "-shared", str(source), "-o", str(built)])
        with contextlib.suppress(OSError):  # without a cache, each process builds its own
            content = built.read_bytes()
            write_atomically(cached, content + hashlib.sha256(content).digest())
        try:
            return _open_if_whole(cached) or ctypes.CDLL(str(built))
        except OSError as error:
            raise NoKernel(f"it does not load ({shorten(error, 150)})") from None


def _open_if_whole(path: Path) -> ctypes.CDLL | None:
    """A cached library ends in its checksum, since loading a damaged one can end the process."""
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[:-32]).digest() == content[-32:]:
            return ctypes.CDLL(str(path))
    return None


def _compiler_command() -> list[str]:
    """`CXX` and `CXXFLAGS` are the user's, but our flags come last, and so win.

    Most users never chose their flags: conda's ask for a CPU of 2004.
    """
    compiler, inherited = os.environ.get("CXX") or "c++", os.environ.get("CXXFLAGS", "")
    return [*shlex.split(compiler), *shlex.split(inherited), *_FLAGS, *_FOR_THIS_CPU]


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        raise NoKernel(
            f"there is no C++ compiler '{command[0]}'. Install g++ or clang++, or name it in CXX"
        ) from None
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if "error" in line]
        cause = shorten(errors[0] if errors else done.stderr or f"status {done.returncode}", 150)
        raise NoKernel(f"{command[0]} could not build it ({cause}). Check CXX and CXXFLAGS")
    return done.stdout
