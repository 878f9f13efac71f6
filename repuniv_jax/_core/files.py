"""Reading the user's files, of which none is run, and writing ours whole or not at all."""

import contextlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
import platformdirs
from bs4 import UnicodeDammit

from repuniv_jax._core.errors import InputError

_MEGABYTE = 2**20
_MAX_ARRAY_BYTES = 4096 * _MEGABYTE
_LFS_POINTER = b"version https://git-lfs."

PARTIAL = ".partial"


def read_text(path: Path, max_megabytes: int) -> str:
    """A file's text with plain newlines, whether saved as UTF-8, UTF-16 or by Windows.

    A file that is missing, too large or not text raises an `InputError`.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(max_megabytes * _MEGABYTE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    _refuse_pointer(path, raw)
    if len(raw) > max_megabytes * _MEGABYTE:
        raise InputError(f"{path} is over the limit of {max_megabytes} MB for such files.")
    text = UnicodeDammit(raw, user_encodings=["utf-8", "cp1252", "latin-1"]).unicode_markup or ""
    if "\0" in text:
        raise InputError(
            f"{path} is not plain text. If it is a spreadsheet, export it as CSV; otherwise save "
            "it as UTF-8 text."
        )
    plain = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    return plain.replace("\N{NO-BREAK SPACE}", " ").replace("\N{MINUS SIGN}", "-")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` by name, or the one array of an `.npy` under the name ''.

    Nothing is ever unpickled. A file that is missing or damaged raises an `InputError`.
    """
    try:
        with path.open("rb") as file:
            _refuse_pointer(path, file.peek())
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return {"": loaded}
            if sum(entry.file_size for entry in loaded.zip.infolist()) > _MAX_ARRAY_BYTES:
                raise MemoryError
            return {name: np.asarray(array) for name, array in loaded.items()}
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{path} unpacks to more than the limit of 4 GB.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is damaged, or holds more than plain arrays. Write it with numpy.save or "
            "numpy.savez, without Python objects."
        ) from None


def check_is_fetched(path: Path) -> None:
    try:
        with path.open("rb") as file:
            _refuse_pointer(path, file.peek())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _refuse_pointer(path: Path, start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer. Run `git lfs pull` to fetch the file.")


def cache_folder() -> Path:
    """Where this user's compiled code is kept. It may not exist, or be read-only."""
    try:
        return platformdirs.user_cache_path("repuniv_jax").expanduser()
    except RuntimeError:  # the user has no home, which is like one that cannot be written
        return Path(os.devnull) / "repuniv_jax"


def with_home(path: Path | str) -> Path:
    """A path that a user gave, with a leading `~` spelled out."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise InputError(
            f"{path} starts with ~, but no such home folder is known. Give the whole path."
        ) from None


def is_file(path: Path) -> bool:
    """Like `Path.is_file`, also for text that could never be a path."""
    try:
        return path.is_file()
    except OSError:
        return False


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    """Afterwards the file is whole, or else as it was."""
    if isinstance(content, str):
        content = content.encode(errors="replace")  # a file's name need not be valid text
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with saving(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def saving(path: Path) -> Iterator[None]:
    """If this block cannot write, replace or remove `path`, the error says what to do."""
    try:
        yield
    except PermissionError as error:  # which is also what Windows says of a file that is open
        raise PermissionError(
            f"Could not save {path}: {error.strerror}. What was saved before is intact. Close any "
            "program that has it open, or fix the permissions, then run the same command again."
        ) from None
    except OSError as error:
        raise save_failed(path, error.strerror) from None


def save_failed(path: Path, reason: object) -> OSError:
    return OSError(
        f"Could not save {path}: {reason}. What was saved before is intact. Free some space or "
        "fix the permissions, then run the same command again."
    )
