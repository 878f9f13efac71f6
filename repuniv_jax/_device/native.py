"""Building native kernels on first use, so that installing needs no compiler.

A CPU's is built by the user's C++ compiler, and a card's by NVRTC, which JAX's `cuda` extras bring.
"""

import contextlib
import ctypes
import functools
import hashlib
import math
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jaxtyping import Array

from repuniv_jax._core.errors import NoKernel, shorten
from repuniv_jax._core.files import cache_folder, write_atomically

# No fast-math: the kernel must keep NaNs, and its sums their order.
_FLAGS = ("-std=c++17", "-O2", "-fno-fast-math", "-ffp-contract=fast", "-fno-strict-aliasing")
_HEADER = Path(__file__).with_name("vectors.h")  # which our own kernels include
_IS_ARM = platform.machine().lower() in ("arm64", "aarch64")
_FOR_THIS_CPU = ("-mcpu=native",) if _IS_ARM else ("-march=native", "-mtune=native")

_NVRTC_FLAGS = ("-std=c++17", "-arch=compute_80", "-prec-div=false")
# Only a toolkit with its development files has the name without a version.
_NVRTC_NAMES = ("libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so")


@functools.cache
def register_kernel(source: Path, symbol: str) -> str:
    """Make the handler `symbol` in `source` callable by `jax.ffi` on a CPU.

    If it cannot be built, a sweep catches the error and goes on without it. It returns a name for
    this build, which changes whenever its code does.
    """
    command = _compiler_command()
    # The compiler's own macros tell its version, and every instruction set that it will use.
    macros = sorted(_run([*command, "-dM", "-E", "-x", "c++", os.devnull]).splitlines())
    command += _flags_of_compiler(macros)
    code = source.read_bytes(), _HEADER.read_bytes()
    identity = repr((code, command, macros, jaxlib.__version__)).encode()
    build = hashlib.sha256(identity).hexdigest()[:20]
    library = _load(source, command, cache_folder() / "kernels" / f"{build}.so")
    jax.ffi.register_ffi_target(symbol, jax.ffi.pycapsule(library[symbol]), platform="cpu")
    return build


def _load(source: Path, command: list[str], cached: Path) -> ctypes.CDLL:
    if library := _open_if_whole(cached):
        return library
    # Windows cannot delete a library that is loaded.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        built = Path(scratch) / cached.name
        headers = "-isystem", jax.ffi.include_dir(), "-iquote", str(_HEADER.parent)
        _run([*command, *headers, "-fPIC", "-shared", str(source), "-o", str(built)])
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
    if shutil.which(compiler):  # one path, even if it has spaces
        compiler = f'"{compiler}"'
    return [*_words(compiler), *_words(inherited), *_FLAGS, *_FOR_THIS_CPU]


def _words(text: str) -> list[str]:
    """As a shell splits them. On Windows a backslash is part of a path, and escapes nothing."""
    reader = shlex.shlex(text, posix=True)
    reader.whitespace_split, reader.commenters = True, ""
    if platform.system() == "Windows":
        reader.escape = ""
    try:
        return list(reader)
    except ValueError as error:
        raise NoKernel(f"CXX or CXXFLAGS cannot be read ({error}). Check them") from None


def _flags_of_compiler(macros: Sequence[str]) -> list[str]:
    """On ARM, GCC's first scheduling pass makes the inner loop spill its registers."""
    defined = {line.split()[1] for line in macros if line.startswith("#define ")}
    if {"__aarch64__", "__GNUC__"} <= defined and "__clang__" not in defined:
        return ["-fno-schedule-insns"]
    return []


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


@dataclass(frozen=True)
class CudaKernel:
    """A kernel for cards from Ampere on. Call it with one run's arrays, as a JAX function.

    The kernel gets a pointer to each argument, and then to each result. Under `vmap` all runs share
    one launch: every array then has a leading axis of runs, and `blockIdx.y` is the run.

    Attributes:
        source: A CUDA C++ file. It may include those beside it, and no standard header.
        name: The name of its `extern "C"` kernel.
        macros: Definitions to compile it with, such as `ORDER=120`.
        results: The shapes and types of one run's results.
        blocks: The blocks for each run, which `blockIdx.x` counts.
        threads: The threads in a block.
        shared_bytes: A block's dynamic shared memory.
    """

    source: Path
    name: str
    macros: tuple[str, ...]
    results: tuple[jax.ShapeDtypeStruct, ...]
    blocks: int
    threads: int
    shared_bytes: int

    def build(self) -> str:
        """Compile it, and return a name that changes whenever its code does.

        If that fails, a sweep catches the error and goes on without it.
        """
        return hashlib.sha256(f"{compile_to_ptx(self)}{self}".encode()).hexdigest()[:20]

    def __call__(self, *arguments: Array) -> list[Array]:
        @jax.custom_batching.custom_vmap
        def launch_all(*stacks: Array) -> list[Array]:
            return launch(self, stacks[0].shape[: -arguments[0].ndim], stacks)

        # XLA fixes the grid while tracing, so the usual rules for `vmap` would not widen it.
        @launch_all.def_vmap
        def _(runs: int, is_stacked: list[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
            stacks = [
                x if stacked else jnp.broadcast_to(x, (runs, *x.shape))
                for x, stacked in zip(arrays, is_stacked, strict=True)
            ]
            return launch_all(*stacks), [True] * len(self.results)

        return launch_all(*arguments)


def launch(kernel: CudaKernel, runs: tuple[int, ...], stacks: Sequence[Array]) -> list[Array]:
    """XLA's own custom call loads the text and launches it, so no host code is compiled."""
    results = [x.update(shape=(*runs, *x.shape)) for x in kernel.results]
    sizes = {"grid_x": kernel.blocks, "grid_y": math.prod(runs), "grid_z": 1}
    sizes |= {"block_x": kernel.threads, "block_y": 1, "block_z": 1}
    sizes |= {"shared_mem_bytes": kernel.shared_bytes}
    attributes = {name: np.int32(size) for name, size in sizes.items()}
    call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", results)
    ptx = compile_to_ptx(kernel)
    return list(call(*stacks, name=kernel.name, kernel_type="ptx", kernel_data=ptx, **attributes))


@functools.cache
def compile_to_ptx(kernel: CudaKernel) -> str:
    """PTX is the portable assembly that a card's driver turns into machine code."""
    nvrtc, program = _nvrtc(), ctypes.c_void_p()

    def text(kind: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer.value.decode()

    flags = [*_NVRTC_FLAGS, f"-I{kernel.source.parent}", *(f"-D{macro}" for macro in kernel.macros)]
    options = (ctypes.c_char_p * len(flags))(*map(os.fsencode, flags))
    source, name = kernel.source.read_bytes(), kernel.source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, name, 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options):
            raise NoKernel(f"NVRTC could not build it ({shorten(text('ProgramLog'), 150)})")
        # A driver refuses a version newer than itself, and Ampere's own has all that we use.
        return re.sub(r"\.version \S+", ".version 7.0", text("PTX"))
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


@functools.cache
def _nvrtc() -> ctypes.CDLL:
    in_wheels = (x for folder in sys.path for x in Path(folder).glob("nvidia/*/lib/libnvrtc.so.*"))
    for library in (*in_wheels, *_NVRTC_NAMES):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(library))
    raise NoKernel("NVIDIA's compiler NVRTC is missing. Install this package with its cuda extra")
