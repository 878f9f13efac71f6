"""The last stage: the statistics and the page, which mark a folder as finished."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from repuniv_jax._core.task import Task
from repuniv_jax._pipeline.analysis import holds_analysis, library_versions
from repuniv_jax._pipeline.display import Display
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.page import write_page
from repuniv_jax._report.terminal import closing_text
from repuniv_jax._results import Results
from repuniv_jax._store.datasets import write_csv
from repuniv_jax._store.folder import Folder
from repuniv_jax._store.writing import complete_replacement


def write_report(
    folder: Folder, home: Folder, display: Display, task: Task | None = None
) -> Results:
    """Add the statistics and the page, and only then mark the folder as finished.

    `folder` is `home`, or else its in-progress folder, which then replaces it.
    """
    if not holds_analysis(folder, folder.records()):
        display.say(
            f"Trained: {folder.runs} and {folder.metrics} are ready. For the analysis and the "
            "report, run the same command without analysis=false."
        )
        return Results(folder.path, task)
    results, checksums = Results(folder.path), folder.checksums()
    results.folder, summary = home.path, results.summary
    is_whole = (
        summary["finished"] and checksums.items() <= summary.get("checksums", checksums).items()
    )
    with display.activity() as show:
        show("statistics and the report")
        findings = Findings.of(results)
        own_tables = _own_tables(folder, findings)
        for path, table in own_tables.items():
            if not (is_whole and path.exists()):
                write_csv(path, table)
        if not (is_whole and folder.report.exists()):
            summary |= {"finished": True, "statistics": findings.as_json()}
            write_page([results], findings, folder.report)
            summary["checksums"] = folder.checksums(own_tables)
            folder.write_summary({"versions": library_versions(), **summary})
    complete_replacement(home)
    display.say(f"\n{closing_text(findings)}\n\nReport: {home.report}")
    return Results(home.path, task)


def _own_tables(folder: Folder, findings: Findings) -> dict[Path, pd.DataFrame]:
    """A study's own files, each with the rows of all arms."""
    parts = defaultdict(list)
    for arm in findings.arms:
        for name, rows in arm.reporter.csv_files(arm).items():
            parts[folder.path / name].append(rows)
    return {path: pd.concat(rows, ignore_index=True) for path, rows in parts.items()}
