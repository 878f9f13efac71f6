"""The sweep folder: its layout, and its format version."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import yaml

from repuniv_jax._core.errors import InputError
from repuniv_jax._core.files import PARTIAL, read_arrays, write_atomically
from repuniv_jax._core.weight_files import Tree, unflatten

FORMAT_VERSION = 1
KEPT = ".damaged"
LOCK_FILES = (".lock", ".writer")
_SNAPSHOT = re.compile(r"step(0|[1-9][0-9]*)\.npz")
_LONGEST_FILE_NAME = 255
_LEFT_BY_DESKTOPS = (".DS_Store", ".directory", "desktop.ini", "Thumbs.db")


@dataclass(frozen=True)
class Record:
    """A run as a folder records it, in plain values. Imported networks have no seeds."""

    run: str
    arm: str
    task: str
    init_seed: int | None
    split_seed: int | None
    settings: dict[str, Any]
    swept: dict[str, Any]

    @property
    def seeds(self) -> tuple[int | None, int | None]:
        return self.init_seed, self.split_seed


def index_text(records: Sequence[Record]) -> str:
    return json.dumps([vars(record) for record in records])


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
        self.networks = self.path / "networks"
        self.index = self.networks / "index.json"

    @property
    def in_progress(self) -> "Folder":
        """Where a result grows until it is whole, and can replace the finished one."""
        return Folder(self.path / "in-progress")

    @property
    def readable(self) -> "Folder":
        """This folder, or the one in progress if that is whole and has yet to replace it."""
        return self.in_progress if self.in_progress.summary_if_whole().get("finished") else self

    @property
    def is_ours(self) -> bool:
        """Whether we wrote it. It takes two lost files to disown a folder."""
        return bool(self.summary_if_whole()) or (self.index.is_file() and self.config.is_file())

    @property
    def is_finished(self) -> bool:
        """A folder that has lost its summary may be, and so is treated with that care."""
        return self.summary_if_whole().get("finished", True)

    def summary_if_whole(self) -> dict[str, Any]:
        """summary.json, which says which format the folder is in. Empty if it is lost."""
        try:
            summary = json.loads(self.summary.read_bytes())
            version = int(summary["format_version"])
        except (OSError, ValueError, KeyError, TypeError):
            return {}
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} has format version {version}, and this release reads up to version "
                f"{FORMAT_VERSION}. Upgrade repuniv_jax."
            )
        return summary if "finished" in summary else {}

    def read_summary(self) -> dict[str, Any]:
        if summary := self.summary_if_whole():
            return summary
        if self.is_ours:
            raise InputError(
                f"{self.summary} is missing or damaged. Run the command that wrote the folder "
                "again, to rebuild it."
            )
        raise InputError(
            f"{self.path} is not a sweep folder: it has no summary.json from repuniv_jax. Give the "
            "folder that a sweep printed."
        )

    def write_summary(self, changes: Mapping[str, Any]) -> None:
        """Add to summary.json. A folder that is not finished has no statistics."""
        summary = {"format_version": FORMAT_VERSION, **self.summary_if_whole(), **changes}
        if not summary["finished"]:
            summary.pop("statistics", None)
        write_atomically(self.summary, json.dumps(summary, indent=1, allow_nan=False) + "\n")

    def saved_config(self) -> dict[str, Any] | None:
        """The settings of the sweep that is here, or None if the place is free. Else refuses."""
        try:
            present = self.path.iterdir() if self.path.exists() else []
            names = [x.name for x in present if not _is_litter(x)]
        except OSError as error:
            raise InputError(f"out={self.path}: {error.strerror}. Choose another out.") from None
        if names and not self.is_ours:
            raise InputError(
                f"{self.path} holds other files ({min(names)}), which are never cleared. Choose a "
                "new or empty folder for out."
            )
        return self.read_config() if len(names) > 1 else None

    def read_config(self) -> dict[str, Any]:
        """The summary's copy comes first, since people edit config.yaml to run it again."""
        with contextlib.suppress(OSError, yaml.YAMLError):
            text = self.summary_if_whole().get("config_yaml") or self.config.read_bytes()
            if isinstance(config := yaml.safe_load(text), dict):
                return config
        raise InputError(f"{self.config} is missing or damaged. Restore it, or choose another out.")

    def records(self) -> list[Record]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return [Record(**record) for record in json.loads(self.index.read_bytes())]
        raise InputError(f"{self.index} is missing or damaged. Run the sweep's command again.")

    def describe(
        self,
        config: Mapping[str, Any],
        records: Sequence[Record],
        copies: Mapping[str, Any],
        about: Mapping[str, Any],
    ) -> None:
        """Record what the folder is for. The summary comes first, so that it is always known."""
        self._check_names_differ(records)
        text, summary = yaml.safe_dump(dict(config), sort_keys=False), self.summary_if_whole()
        # A summary from an earlier release has no copy, and stays as it is while config.yaml does.
        on_disk = self.config.read_text(errors="replace") if self.config.is_file() else None
        if not summary or summary.get("config_yaml", on_disk) != text:
            is_finished = summary.get("finished", False)
            self.write_summary({"finished": is_finished, **about, "config_yaml": text})
        files = {self.config: text.encode(), self.index: index_text(records).encode()}
        for name, copy in copies.items():
            if isinstance(copy, Mapping):
                np.savez(buffer := io.BytesIO(), **copy)
            else:
                np.save(buffer := io.BytesIO(), copy)
            files[self.path / name] = buffer.getvalue()
        for path, content in files.items():
            if not path.is_file() or path.read_bytes() != content:
                write_atomically(path, content)

    def _check_names_differ(self, records: Sequence[Record]) -> None:
        """On most disks of Windows and of a Mac, two such runs would overwrite each other."""
        first_named: dict[str, str] = {}
        for record in records:
            name = self.data_file(record.run).parent.name
            first = first_named.setdefault(name.lower(), record.run)
            if first != record.run and _ignores_case(self.path):
                raise InputError(
                    f"This disk cannot tell the runs {first} and {record.run} apart. Choose names "
                    "that differ in more than their capitals."
                )

    def checksums(self, further: Iterable[Path] = ()) -> dict[str, str]:
        """Those of the tables that are here, by file name."""
        tables = self.runs, self.metrics, self.analysis, *further
        return {path.name: _checksum(path.read_bytes()) for path in tables if path.is_file()}

    def edited_files(self) -> list[Path]:
        """The tables and settings that are known not to be as we wrote them."""
        summary = self.summary_if_whole()
        recorded = {
            self.path / Path(name).name: x for name, x in summary.get("checksums", {}).items()
        }
        if "config_yaml" in summary:
            recorded[self.config] = _checksum(summary["config_yaml"].encode())
        return [x for x in recorded if x.is_file() and _checksum(x.read_bytes()) != recorded[x]]

    def keep_edits(self, about_to_write: Iterable[Path]) -> None:
        """Keep a copy of each edited file, and of a CSV file of which there is no telling."""
        recorded = self.summary_if_whole().get("checksums", {})
        unknown = [x for x in about_to_write if x.suffix == ".csv" and x.name not in recorded]
        for path in [*self.edited_files(), *filter(Path.is_file, unknown)]:
            keep_copy(path)

    def data_file(self, run: str) -> Path:
        name = quote(run, safe="=,+")
        if name in ("", ".", "..", self.index.name) or len(name) > _LONGEST_FILE_NAME:
            # No other name has "%-" in it.
            name = f"{name[:100]}%-{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        return self.networks / name / "data.npz"

    def fixed_file(self, digest: str) -> Path:
        """Where an array is kept that all runs share. Each run's data has its digest instead."""
        return self.networks / f"%fixed-{quote(digest, safe='')}.npz"

    def read_data(self, runs: Iterable[str]) -> list[Tree]:
        """Each run's data. An array that they share is read once."""
        read_fixed = functools.cache(lambda digest: read_arrays(self.fixed_file(digest))["array"])

        def of_run(run: str) -> Tree:
            arrays = read_arrays(self.data_file(run))
            shared = {k: read_fixed(str(x)) for k, x in arrays.items() if x.dtype.kind == "U"}
            return unflatten(arrays | shared)

        return list(map(of_run, runs))

    def weights_file(self, run: str, step: int) -> Path:
        return self.data_file(run).with_name(f"step{step}.npz")

    def snapshot_steps(self, run: str) -> list[int]:
        names = (_SNAPSHOT.fullmatch(file.name) for file in self.data_file(run).parent.glob("*"))
        return sorted(int(name[1]) for name in names if name)

    def snapshot_files(self) -> list[Path]:
        return [file for file in self.networks.glob("*/*") if _SNAPSHOT.fullmatch(file.name)]


def keep_copy(path: Path) -> None:
    """As `runs.csv.damaged`, then `runs.csv.2.damaged`, and so on. No copy replaces another."""
    content = path.read_bytes()
    for number in itertools.count(1):
        count = f".{number}" if number > 1 else ""
        copy = path.with_name(f"{path.name}{count}{KEPT}")
        if not copy.exists():
            write_atomically(copy, content)
        if copy.read_bytes() == content:
            return


def _is_litter(path: Path) -> bool:
    """Whether it is nobody's work: a lock, a half-written file, or the note of a file manager."""
    is_a_note = path.name in _LEFT_BY_DESKTOPS or path.name.startswith("._")
    return is_a_note or path.name in LOCK_FILES or path.suffix == PARTIAL


def _ignores_case(directory: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=directory, suffix=PARTIAL) as file:
        return (directory / Path(file.name).name.upper()).exists()


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
