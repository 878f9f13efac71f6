"""Writing to a folder: one process at a time, and never over a finished result.

A new result grows in the in-progress folder, which is a sweep folder like any other. Once that is
finished, its files take the old ones' places. Wherever this is cut short, one of the two is whole.
"""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
import yaml

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import PARTIAL, saving
from repuniv_jax._store import checkpoints
from repuniv_jax._store.folder import LOCK_FILES, Folder

_LOCK, _MARKER = LOCK_FILES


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
        complete_replacement(Folder(folder))
        yield
    finally:
        is_unused = is_new and all(path.name in LOCK_FILES for path in folder.iterdir())
        lock.release()
        if is_unused:
            with contextlib.suppress(OSError):
                (folder / _LOCK).unlink(missing_ok=True)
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


def begin_replacement(folder: Folder, *, with_its_training: bool) -> Folder:
    """A new in-progress folder: an empty one, or one with the checkpoints and networks."""
    new = folder.in_progress
    _discard(new)
    draft = Folder(_scratch_in(folder))
    if with_its_training:
        for file in [*_files_in(folder.checkpoints), *_files_in(folder.networks)]:
            _share(file, draft.path / file.relative_to(folder.path))
        settings = {"config_yaml": yaml.safe_dump(folder.read_config(), sort_keys=False)}
        draft.write_summary(
            folder.summary_if_whole() | settings | {"finished": False, "checksums": {}}
        )
    else:
        draft.write_summary({"finished": False})
    with saving(new.path):
        draft.path.rename(new.path)
    return new


def complete_replacement(folder: Folder) -> None:
    """If the in-progress folder is finished, put its files in the place of the folder's own."""
    if folder.readable is folder:
        return
    new = folder.in_progress
    replaced = {folder.path / x.relative_to(new.path): x for x in _files_in(new.path)}
    folder.keep_edits(replaced)
    for place, file in replaced.items():
        _share(file, place)
    for stale in set(folder.snapshot_files()) - replaced.keys():
        with saving(stale):
            stale.unlink()
    for checkpoint in folder.checkpoints.glob("[0-9]*"):
        if not (new.checkpoints / checkpoint.name).exists():
            checkpoints.discard(checkpoint)
    _discard(new)


def _discard(new: Folder) -> None:
    """Renaming comes first, so that half of a folder is never taken for a whole one."""
    home = Folder(new.path.parent)
    if new.path.exists():
        new.saved_config()  # refuses to go on if the folder is someone else's
        with saving(new.path):  # Windows cannot while a file in it is open
            new.path.rename(_scratch_in(home))
    for scratch in home.path.glob(f"{new.path.name}*{PARTIAL}"):
        shutil.rmtree(scratch, ignore_errors=True)  # NFS cannot while a file in it is open


def _scratch_in(folder: Folder) -> Path:
    return folder.in_progress.path.with_suffix(f".{uuid.uuid4().hex[:8]}{PARTIAL}")


def _files_in(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file() and path.suffix != PARTIAL]


def _share(file: Path, place: Path) -> None:
    """Give a file a second name. No file is ever changed in place, so two folders can share it."""
    if place.exists() and place.samefile(file):
        return
    partial = place.with_name(f".shared{PARTIAL}")
    with saving(place):
        place.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            os.link(file, partial)
        except OSError:  # not every file system has links
            shutil.copy2(file, partial)
        partial.replace(place)
