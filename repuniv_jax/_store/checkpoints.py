"""Orbax checkpoints, sealed with checksums.

Orbax restores flipped bits without a word, and takes a truncated step for the latest. So a
checkpoint counts only if its manifest, written last, matches every file.
"""

import contextlib
import hashlib
import io
import json
import logging
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp

from repuniv_jax._core.atomic import save_failed, write_atomically
from repuniv_jax._core.errors import shorten

_MANIFEST = "manifest.json"
_SECONDS_FOR_WRITES_TO_END = 1


class Checkpoint(NamedTuple):
    notes: Any  # anything that JSON holds
    arrays: dict[str, np.ndarray]


EMPTY = Checkpoint([], {})


def save(directory: Path, checkpoint: Checkpoint, kept_from_before: int) -> int:
    """Write a new checkpoint and return its number. Only `kept_from_before` stays beside it."""
    number = max(_numbers(directory), default=0) + 1
    target = directory / str(number)
    _write_arrays(target, checkpoint.arrays)
    manifest = {"notes": checkpoint.notes, "names": list(checkpoint.arrays)}
    write_atomically(target / _MANIFEST, json.dumps([manifest, _digest(target, manifest)]))
    for old in set(_numbers(directory)) - {number, kept_from_before}:
        (directory / str(old) / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(directory / str(old))
    return number


def restore(directory: Path, warn: Callable[[str], None]) -> tuple[int, Checkpoint]:
    """The newest whole checkpoint with its number, or else 0 and an empty one."""
    for number in sorted(_numbers(directory), reverse=True):
        source = directory / str(number)
        if manifest := _verified_manifest(source):
            as_numpy = {name: ocp.RestoreArgs(np.ndarray) for name in manifest["names"]}
            arrays = _checkpointer().restore(source.absolute() / "arrays", restore_args=as_numpy)
            return number, Checkpoint(manifest["notes"], arrays)
        warn(f"Checkpoint {source} is damaged or unfinished; falling back to the last good one.")
    return 0, EMPTY


def _write_arrays(target: Path, arrays: dict[str, np.ndarray]) -> None:
    # After one write fails, each write still under way prints a traceback of its own.
    with contextlib.redirect_stderr(io.StringIO()):
        try:
            target.mkdir(parents=True)
            _checkpointer().save(target.absolute() / "arrays", arrays)
        except (OSError, ValueError) as error:  # tensorstore reports a full disk as a ValueError
            time.sleep(_SECONDS_FOR_WRITES_TO_END)
            shutil.rmtree(target, ignore_errors=True)
            code = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(code[1])) if code else shorten(error, 200)
            raise save_failed(target, cause) from None


def _verified_manifest(checkpoint: Path) -> dict[str, Any] | None:
    try:
        manifest, digest = json.loads((checkpoint / _MANIFEST).read_bytes())
        return manifest if digest == _digest(checkpoint, manifest) else None
    except (OSError, ValueError, TypeError):
        return None


def _digest(checkpoint: Path, manifest: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(manifest).encode())
    for path in sorted((checkpoint / "arrays").rglob("*")):
        if path.is_file() and not path.name.startswith("."):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _numbers(directory: Path) -> list[int]:
    return [int(path.name) for path in directory.glob("*") if path.name.isdecimal()]


def _checkpointer() -> ocp.Checkpointer:
    """A synchronous checkpointer for this process alone: the arrays are already on the host."""
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
