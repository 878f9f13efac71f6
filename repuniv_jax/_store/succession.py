"""Replacing a finished result, which must stay whole until the new one is.

The new one grows in a successor, which is a sweep folder like any other. Once that is finished, its
files take the old ones' places. Wherever this is cut short, one of the two folders is whole.
"""

import os
import shutil
from pathlib import Path

import yaml

from repuniv_jax._core.atomic import PARTIAL, save_failed
from repuniv_jax._store.folder import Folder


def begin(folder: Folder, *, with_its_training: bool) -> Folder:
    """A new successor: an empty one, or one with the folder's checkpoints and networks."""
    successor = folder.successor
    _discard(successor)
    draft = _draft_of(successor)
    if with_its_training:
        for file in [*_files_in(folder.checkpoints), *_files_in(folder.networks)]:
            _share(file, draft.path / file.relative_to(folder.path))
        settings = {"config_yaml": yaml.safe_dump(folder.read_config(), sort_keys=False)}
        draft.write_summary(folder.summary_if_whole() | settings | {"finished": False})
    else:
        draft.write_summary({"finished": False})
    draft.path.rename(successor.path)
    return successor


def is_due(folder: Folder) -> bool:
    """Whether the successor is finished, and has yet to take over."""
    return bool(folder.successor.summary_if_whole().get("finished"))


def current(folder: Folder) -> Folder:
    """The one of the two to read."""
    return folder.successor if is_due(folder) else folder


def take_over(folder: Folder) -> None:
    """Put a finished successor's files in the place of the folder's own."""
    successor = folder.successor
    replaced = {folder.path / x.relative_to(successor.path): x for x in _files_in(successor.path)}
    for place, file in replaced.items():
        _share(file, place)
    for stale in set(folder.snapshot_files()) - replaced.keys():
        stale.unlink()
    for checkpoint in folder.checkpoints.glob("[0-9]*"):
        if not (successor.checkpoints / checkpoint.name).exists():
            shutil.rmtree(checkpoint)
    _discard(successor)


def _discard(successor: Folder) -> None:
    """Renaming comes first, so that half of a folder is never taken for a whole one."""
    draft = _draft_of(successor).path
    shutil.rmtree(draft, ignore_errors=True)
    if successor.path.exists():
        successor.saved_config()  # refuses to go on if the folder is someone else's
        shutil.rmtree(successor.path.rename(draft))


def _draft_of(successor: Folder) -> Folder:
    return Folder(successor.path.with_suffix(PARTIAL))


def _files_in(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file() and path.suffix != PARTIAL]


def _share(file: Path, place: Path) -> None:
    """Give a file a second name. No file is ever changed in place, so two folders can share it."""
    if place.exists() and place.samefile(file):
        return
    partial = place.with_name(f".shared{PARTIAL}")
    try:
        place.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        try:
            os.link(file, partial)
        except OSError:  # not every file system has links
            shutil.copy2(file, partial)
        partial.replace(place)
    except OSError as error:
        raise save_failed(place, error.strerror) from None
