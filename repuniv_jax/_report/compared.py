"""What `compare` returns: the five questions for networks that no sweep trained."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from repuniv_jax._config.registry import CUSTOM
from repuniv_jax._report import outline, page, terminal
from repuniv_jax._report.arms import Arm
from repuniv_jax._report.findings import plain
from repuniv_jax._report.formats import listed
from repuniv_jax._report.parts import Part, Question
from repuniv_jax._report.sameness import ladder, pictures, trees, two_networks
from repuniv_jax._saved import SavedSweep
from repuniv_jax._store.folder import Record


class Compared:
    """How alike some networks are. Printing it gives the answer in words.

    Attributes:
        summary: summary.json. `pairs` has the verdicts on each two networks, and `statistics` those
            on all of them together, under the same keys as for a sweep.
        analysis: Everything that was measured, by `run` and `other_run`. Each network is a run.
    """

    def __init__(self, analysis: xr.Dataset, out: Path | None, versions: Mapping[str, str]) -> None:
        self.analysis = analysis
        self._tables = _InMemory(analysis, out or Path("comparison"), versions)
        self._arm = Arm("all", self._tables, self._tables.runs)
        self._found = ladder.similarity_of(self._arm)
        self._pairs = two_networks.pairs_of(self._arm)
        of_all = {"runs": len(self._arm), "similarity": self._found}
        self.summary: dict[str, Any] = plain(
            {
                "networks": analysis.run.values,
                "inputs": int(analysis.inputs_compared[0]),
                "pairs": self._pairs,
                "statistics": {"arms": {"all": of_all}},
                "versions": versions,
            }
        )

    def similarity(self, kind: str) -> xr.DataArray:
        """How alike every two networks are, as `Results.similarity` gives it for a sweep."""
        return self._tables.similarity(kind)

    def write_page(self, path: Path) -> None:
        """Write the HTML report."""
        table = two_networks.table(self._pairs, with_intervals=True)
        parts = [Part(Question.SAME, "Two at a time", tables=[table])]
        parts += ladder.parts(self._arm, self._found)
        drawings = [pictures.RUN_SIMILARITY]
        if self._found and self._found.split and "steps" in self._found.split.rungs:
            drawings.insert(0, trees.STEPS)
        page.write_page_of_parts(self._arm, list(self._opening()), drawings, parts, path)

    def __repr__(self) -> str:
        opening = list(self._opening())
        text = terminal.paragraph([*opening, outline.about_intervals(opening)])
        if len(self._pairs) > two_networks.MOST_PAIRS_DESCRIBED:
            table = two_networks.table(self._pairs, with_intervals=False)
            text += f"\n\n{terminal.as_text(table)}"
        return text

    def _opening(self) -> Iterator[str]:
        tally = f"{len(self._arm)} networks were compared on {self.summary['inputs']:,} inputs"
        unusable = list(self._arm.runs.run[self._arm.runs.diverged])
        if unusable:
            yield f"The outputs of {listed(unusable)} never change, or are not numbers."
        if self._found is None:
            yield "That leaves no two networks to compare."
        elif len(self._pairs) in range(1, two_networks.MOST_PAIRS_DESCRIBED + 1):
            yield f"{tally}. A score of 1 means identical, and 0 unrelated."
            yield from two_networks.sentences(self._pairs, self._found.units)
            yield from ladder.about_training(self._found)
        else:
            yield f"{tally}."
            yield from ladder.answer(self._found)


class _InMemory(SavedSweep):
    """The tables of a sweep in which each network is a run, with no folder behind them."""

    def __init__(self, analysis: xr.Dataset, folder: Path, versions: Mapping[str, str]) -> None:
        names = analysis.run.values.tolist()
        is_unusable = np.isnan(analysis.same_function.values.diagonal())
        self.folder = folder
        self.summary = {"finished": True, "versions": versions}
        self.analysis = analysis.assign(final_step=("run", np.zeros(len(names), int)))
        self.metrics = xr.Dataset(coords={"run": names, "step": [0]})
        self.runs = pd.DataFrame(
            {"run": names, "arm": "all", "final_step": 0, "diverged": is_unusable}
        )
        self.records = {name: Record(name, "all", CUSTOM, None, None, {}, {}) for name in names}
