"""Writing a file so that it is either whole or as it was."""

import contextlib
import os
import uuid
from pathlib import Path

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes | memoryview | str) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise save_failed(path, error.strerror) from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def save_failed(path: Path, reason: object) -> OSError:
    return OSError(
        f"Could not save {path}: {reason}. What was saved before is intact. Free some space or "
        "fix the permissions, then run the same command again."
    )
