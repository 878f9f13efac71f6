"""Orbax checkpoints, sealed with checksums.

Orbax restores flipped bits without a word, and takes a truncated step for the latest. So a
checkpoint counts only if its manifest, written last, matches every file.

Orbax works in a temporary folder, since it misreads many a path: one with a backslash or square
brackets, one under /gs or /s3, and others.
"""

import contextlib
import hashlib
import io
import itertools
import json
import logging
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from repuniv_jax._core.errors import InputError, shorten
from repuniv_jax._core.files import save_failed, write_atomically

_MANIFEST = "manifest.json"
_SECONDS_FOR_WRITES_TO_END = 1


class Checkpoint(NamedTuple):
    notes: list[dict[str, Any]]  # for each stack: its `runs`, their `step`, and more
    arrays: dict[str, np.ndarray]


def save(directory: Path, checkpoint: Checkpoint) -> None:
    """Write a new checkpoint. Only the newest whole one stays beside it."""
    kept, older = _newest_whole(directory)[0], _numbered(directory)
    target = directory / str(int(older[0].name) + 1 if older else 1)
    _write_arrays(target, checkpoint.arrays)
    manifest = {"notes": checkpoint.notes, "names": list(checkpoint.arrays)}
    write_atomically(target / _MANIFEST, json.dumps([manifest, _digest(target, manifest)]))
    for old in set(older) - {kept}:
        discard(old)


def discard(checkpoint: Path) -> None:
    """On NFS a folder cannot go while a file in it is open. A later save tries again."""
    with contextlib.suppress(OSError):
        (checkpoint / _MANIFEST).unlink()
    shutil.rmtree(checkpoint, ignore_errors=True)


def restore(directory: Path, warn: Callable[[str], None]) -> Checkpoint:
    """The newest whole checkpoint, or else an empty one."""
    import orbax.checkpoint as ocp

    source, manifest = _newest_whole(directory)
    for newer in itertools.takewhile(lambda x: x != source, _numbered(directory)):
        warn(f"Checkpoint {newer} is damaged or unfinished; falling back to the last good one.")
    if source is None:
        return Checkpoint([], {})
    as_numpy = {name: ocp.RestoreArgs(np.ndarray) for name in manifest["names"]}
    with _scratch() as scratch, _checkpointer() as checkpointer:
        _copy_files(source / "arrays", scratch)
        try:
            arrays = checkpointer.restore(scratch, restore_args=as_numpy)
        except ValueError:  # an earlier release sealed it, though orbax had misread its path
            raise InputError(
                f"{source} lacks its arrays. Delete {directory} to train from step 0."
            ) from None
    return Checkpoint(manifest["notes"], arrays)


def steps_reached(directory: Path) -> dict[str, int]:
    """How far each run has come. Unlike the rest, this does not import jax."""
    notes = _newest_whole(directory)[1].get("notes", [])
    return {run: stack["step"] for stack in notes for run in stack["runs"]}


def _write_arrays(target: Path, arrays: dict[str, np.ndarray]) -> None:
    with _scratch() as scratch:
        _write_with_orbax(scratch, arrays)
        try:
            _copy_files(scratch, target / "arrays")
        except OSError:
            discard(target)
            raise


def _write_with_orbax(place: Path, arrays: dict[str, np.ndarray]) -> None:
    # After one write fails, each write still under way prints a traceback of its own.
    with contextlib.redirect_stderr(io.StringIO()):
        try:
            with _checkpointer() as checkpointer:
                checkpointer.save(place, arrays)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            time.sleep(_SECONDS_FOR_WRITES_TO_END)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else shorten(error, 200)
            raise save_failed(place, cause) from None


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="checkpoint-", ignore_cleanup_errors=True) as folder:
        yield Path(folder) / "arrays"


def _copy_files(source: Path, target: Path) -> None:
    for file in _files_in(source):
        write_atomically(target / file.relative_to(source), file.read_bytes())


def _files_in(arrays: Path) -> list[Path]:
    return sorted(x for x in arrays.rglob("*") if x.is_file() and not x.name.startswith("."))


def _newest_whole(directory: Path) -> tuple[Path | None, dict[str, Any]]:
    """The checkpoint, and its manifest."""
    for checkpoint in _numbered(directory):
        with contextlib.suppress(OSError, ValueError, TypeError):
            manifest, digest = json.loads((checkpoint / _MANIFEST).read_bytes())
            if digest == _digest(checkpoint, manifest):
                return checkpoint, manifest
    return None, {}


def _digest(checkpoint: Path, manifest: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(manifest).encode())
    for path in _files_in(checkpoint / "arrays"):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _numbered(directory: Path) -> list[Path]:
    """The checkpoints, whole or not, from the newest on."""
    found = [path for path in directory.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: -int(path.name))


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    """A synchronous checkpointer for this process alone: the arrays are already on the host."""
    import jax
    import orbax.checkpoint as ocp

    logger, me = logging.getLogger("absl"), jax.process_index()
    level = logger.level
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    logger.setLevel(logging.CRITICAL)  # orbax logs every save
    try:
        handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
        yield ocp.Checkpointer(handler, multiprocessing_options=alone)
    finally:
        logger.setLevel(level)
