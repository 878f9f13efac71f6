"""One writer at a time for a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from repuniv_jax._core.errors import InputError

_LOCK, _MARKER = ".lock", ".writer"
LOCK_FILES = (_LOCK, _MARKER)


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other writers out. A new one that stays empty is removed again."""
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquire(folder)
    except OSError as error:
        raise InputError(f"out={folder}: {error.strerror}. Choose another out.") from None
    try:
        yield
    finally:
        is_unused = is_new and all(path.name in LOCK_FILES for path in folder.iterdir())
        if is_unused:
            (folder / _LOCK).unlink(missing_ok=True)
        lock.release()
        if is_unused:
            with contextlib.suppress(OSError):
                folder.rmdir()


def _acquire(folder: Path) -> filelock.BaseFileLock:
    busy = f"Another process is writing to {folder}. Wait for it, or choose another out."
    try:
        # The system frees this lock when its holder dies.
        lock: filelock.BaseFileLock = filelock.FileLock(folder / _LOCK, fallback_to_soft=False)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(busy) from None
    except OSError:
        # Many clusters' file systems have no flock. A marker file can outlive a killed writer,
        # and only its own host can tell that it is dead.
        lock = filelock.SoftFileLock(folder / _MARKER)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            raise InputError(f"{busy} If it was killed, delete {folder / _MARKER}.") from None
    return lock
