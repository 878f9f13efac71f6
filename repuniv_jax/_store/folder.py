"""The sweep folder: its layout, its format version and its one writer."""

import contextlib
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import filelock
import numpy as np
import yaml

from repuniv_jax._core.atomic import PARTIAL, write_atomically
from repuniv_jax._core.errors import InputError

FORMAT_VERSION = 1
_LOCK = ".lock"


class Folder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.summary = self.path / "summary.json"
        self.runs = self.path / "runs.csv"
        self.metrics = self.path / "metrics.nc"
        self.analysis = self.path / "analysis.nc"
        self.report = self.path / "report.html"
        self.checkpoints = self.path / "checkpoints"
        self.index = self.path / "networks" / "index.json"

    def read_summary(self) -> dict[str, Any]:
        """summary.json, which marks a folder as a sweep's and says which format it is in."""
        try:
            summary = json.loads(self.summary.read_bytes())
            version = int(summary["format_version"])
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"{self.path} is not a sweep folder: it has no summary.json from repuniv_jax. "
                "Give the folder that a sweep printed."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade repuniv_jax."
            )
        return summary

    def saved_config(self) -> dict[str, Any] | None:
        """The settings of the sweep that is here, or None if the place is free. Else refuses."""
        try:
            present = self.path.iterdir() if self.path.exists() else []
            names = sorted(p.name for p in present if p.name != _LOCK and p.suffix != PARTIAL)
        except OSError as error:
            raise InputError(f"out={self.path}: {error.strerror}. Choose another out.") from None
        if not names:
            return None
        if not self.summary.exists():
            raise InputError(
                f"{self.path} holds other files ({names[0]}), which are never cleared. Choose a "
                "new or empty folder for out."
            )
        self.read_summary()
        return None if len(names) == 1 else self.read_config()

    def read_config(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, yaml.YAMLError):
            if isinstance(config := yaml.safe_load(self.config.read_bytes()), dict):
                return config
        raise InputError(f"{self.config} is missing or damaged. Restore it, or choose another out.")

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Be the folder's only writer. The system frees the lock when its holder dies."""
        lock, is_new = filelock.FileLock(self.path / _LOCK, timeout=0), not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"Another process is writing to {self.path}. Wait for it, or choose another out."
            ) from None
        except OSError as error:
            raise InputError(f"out={self.path}: {error.strerror}. Choose another out.") from None
        try:
            yield
        finally:
            if is_new and not self.summary.exists():  # refused before anything was written
                with contextlib.suppress(OSError):
                    (self.path / _LOCK).unlink()
                    self.path.rmdir()
            lock.release()

    def describe(
        self, config: Mapping[str, Any], index: list[dict], tables: Mapping[str, np.ndarray]
    ) -> None:
        """Record what the folder is for. The marker comes first, so that it is always known."""
        earlier = self.read_summary() if self.summary.exists() else {}
        self.write_summary(earlier | {"finished": False})
        write_atomically(self.config, yaml.safe_dump(dict(config), sort_keys=False))
        for name, table in tables.items():
            np.save(buffer := io.BytesIO(), table)
            write_atomically(self.path / name, buffer.getbuffer())
        write_atomically(self.index, json.dumps(index))

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        versioned = {"format_version": FORMAT_VERSION, **summary}
        write_atomically(self.summary, json.dumps(versioned, indent=1, allow_nan=False) + "\n")

    def data_file(self, run: str) -> Path:
        return self.index.parent / quote(run, safe="=,+") / "data.npz"

    def weights_file(self, run: str, step: int) -> Path:
        return self.data_file(run).with_name(f"step{step}.npz")

    def snapshot_steps(self, run: str) -> list[int]:
        files = self.data_file(run).parent.glob("step*.npz")
        return sorted(int(file.stem.removeprefix("step")) for file in files)
