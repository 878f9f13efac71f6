"""Whole sweeps of small groups: the folder, the analysis of it, and the report."""

import csv
import json
import os
import pty
import re

import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import (
    TINY_GROUP,
    assert_trees_close,
    released_columns,
    run,
    text_of,
    unfinished_copy,
    words,
)

import repuniv_jax
from repuniv_jax import InputError, groups, load
from repuniv_jax._report.arms import arms_of
from repuniv_jax.groups._report.foresight import init_against_split
from repuniv_jax.groups._report.paper import S5_KEY_COUNTS

# On a larger split the circuit leads from the start, and a run has no phases.
GROKKING = {"group": "C31", "d_embed": 32, "train_frac": 0.6, "steps": 800}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    """Four seeds that grok, and four without weight decay that do not."""
    where = tmp_path_factory.mktemp("grid")
    seeds = "[0,1,2,4]"  # seed 3 groks so late that rounding decides what it shows
    printed = run("sweep", *words(**GROKKING, seeds=seeds, weight_decay="1,0"), cwd=where)
    (folder,) = (where / "runs").iterdir()
    return load(folder), printed


def test_what_the_command_prints(grid):
    _, printed = grid
    assert printed.startswith("Recipe fast: differs") and "lr 0.03 (paper: 0.001)" in printed
    assert re.search(r"step 800/800 .* left  train \S+  test \S+  grokked 4/8", printed)
    before, after = printed.split("Compiling.")
    assert "Disk:" in before and "without weight decay they only memorise" in before
    assert (
        "4 of 8 networks learned to multiply in the group C31" in after and "4 memorised" in after
    )


def test_runs_csv_follows_from_the_metrics(grid):
    folder = grid[0].folder
    runs, metrics = pd.read_csv(folder / "runs.csv"), xr.load_dataset(folder / "metrics.nc")
    assert list(runs)[:3] == ["run", "seed", "weight_decay"]
    assert metrics.similarity.dims == ("run", "step", "irrep")
    for row in runs.itertuples():
        own = metrics.sel(run=row.run)
        grokked = own.step.values[own.test_acc >= 0.99]
        np.testing.assert_equal(row.grok_step, grokked[0] if len(grokked) else np.nan)
        similarity = own.similarity.to_pandas()
        keys = row.key_irreps.split()
        assert set(keys) == set(similarity.columns[similarity.iloc[-1] > 0.005])
        is_below = own.test_similarity.to_pandas() <= 0.05
        last_below = [is_below.index[is_below[key]].max() for key in keys]
        assert last_below == sorted(last_below) or row.outcome == "memorised"
        assert row.n_key_irreps == len(keys)
    is_learned = grid[0].analysis.learned_at.notnull().any("irrep")
    assert is_learned.values.tolist() == runs.mechanism.notna().tolist() == [True] * 4 + [False] * 4
    grokked = runs[runs.weight_decay == 1]
    assert runs.outcome.tolist() == ["generalised"] * 4 + ["memorised"] * 4
    assert grokked.used_irreps.notna().all() and runs.used_irreps[4:].isna().all()
    in_order = "memorisation_end < circuit_formation_end <= grok_step <= cleanup_end"
    assert runs.eval(in_order).tolist() == [True] * 4 + [False] * 4
    assert (grokked.restricted_loss < 0.01).all() and (grokked.excluded_loss > 1).all()


def test_the_summary(grid):
    summary = json.loads((grid[0].folder / "summary.json").read_text())
    assert (summary["format_version"], summary["precision"]) == (1, "float32")
    assert summary["device"]["platform"] == jax.default_backend() and "jax" in summary["versions"]
    decayed, undecayed = summary["statistics"]["arms"].values()
    assert (decayed["grokking"]["events"], undecayed["grokking"]["censored"]) == (4, 4)
    universality = decayed["among_generalised"]["universality"]
    assert universality["explained"]["value"] == 1 and "same_up_to_automorphism" in universality
    assert "among_generalised" not in undecayed
    later = next(
        x for x in summary["statistics"]["fair_comparisons"] if x["outcome"] == "grok_step"
    )
    assert later["bound"] == "lower" and later["difference"] > 0 and later["p_holm"] >= later["p"]


def test_weights_come_stacked_single_and_by_snapshot(grid):
    results, _ = grid
    assert results.params()["W_U"].shape == (8, 128, 31)
    name = results.runs.run[2]
    np.testing.assert_array_equal(results.params(name)["W_U"], results.params()["W_U"][2])
    assert_trees_close(
        results.params([0, 1], step=0), repuniv_jax.initialize(seeds=2, **GROKKING)[0]
    )
    again = results.measure(results.task().measure, run=[name])
    assert again.step.values.tolist() == results.snapshot_steps(name)
    xr.testing.assert_allclose(
        again.similarity, results.metrics.similarity.sel(run=[name], step=again.step), atol=1e-5
    )
    with pytest.raises(InputError, match="no such snapshot"):
        results.params(0, step=799)


@pytest.mark.thorough
def test_analyze_takes_a_sweep_and_an_export_with_an_awkward_name(grid, tmp_path):
    results, _ = grid
    results.export(1, exported := tmp_path / "=1+<b>$x$.npz")
    sweep = unfinished_copy(results.folder, tmp_path / "sweep")
    printed = run("analyze", sweep, exported, f"out={tmp_path / 'both'}")
    assert "The arms" in printed and "sweep is unfinished" in printed
    runs = load(tmp_path / "both").runs
    assert runs.run.iloc[-1] == "=1+<b>$x$" and pd.isna(runs.grok_step.iloc[-1])
    columns = ["fve_logits", "fve_hidden", "restricted_loss", "test_loss", "n_key_irreps"]
    np.testing.assert_allclose(runs[columns], results.runs[columns].iloc[[*range(8), 1]], rtol=1e-3)
    assert runs.group.unique().tolist() == ["C31"]
    assert runs.grok_step[:8].equals(results.runs.grok_step)
    with (tmp_path / "both/runs.csv").open() as file:
        assert list(csv.reader(file))[-1][0] == "'=1+<b>$x$"
    with pytest.raises(InputError, match="holds other results"):
        repuniv_jax.run_analysis(exported, out=results.folder)


def test_a_table_file_is_copied_and_config_yaml_reruns_it(tmp_path):
    np.savetxt(table := tmp_path / "mine.csv", groups.make_group("Q8").table + 1, "%d", ";")
    settings = TINY_GROUP | {"group": table, "init_seeds": 3, "split_seeds": 3, "steps": 20}
    first = repuniv_jax.run_sweep(out=tmp_path / "first", verbose=False, **settings)
    table.unlink()
    assert first.task().group.irrep("4d").indicator == -1
    assert released_columns("group") <= set(first.runs)
    (arm,) = arms_of(first)
    assert len(init_against_split(arm)) and arm.independent.seeds == [(0, 0), (1, 1), (2, 2)]
    assert arm.share(3) == pytest.approx(repuniv_jax.stats.wilson(1, 3))
    assert_trees_close(repuniv_jax.train(first.folder / "config.yaml"), first.params(), 1e-6)
    assert (
        repuniv_jax.run_sweep(first.folder / "config.yaml", out=first.folder).summary
        == first.summary
    )


def test_a_group_run_that_turns_nan_is_counted_and_shown(tmp_path):
    settings = TINY_GROUP | {"optimizer": "sgd", "lr": [0.01, 1e6], "seeds": 2, "steps": 20}
    results = repuniv_jax.run_sweep(out=tmp_path, verbose=False, **settings)
    assert results.runs.diverged.tolist() == [False, False, True, True]
    assert "2 of 2 diverged" in text_of(tmp_path / "report.html")


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    repuniv_jax.run_sweep(out=tmp_path / "out", dry_run=True, seeds=5, **TINY_GROUP)
    assert re.search(
        r"(?s)Disk:.*Stack 1: 360 parameters.*Memory:.*Time: about", capsys.readouterr().out
    )
    assert not list(tmp_path.iterdir())


def test_a_terminal_gets_a_progress_bar(tmp_path):
    reading, writing = pty.openpty()
    arguments = words(seeds=1, steps=20, out=tmp_path)
    run("toy", *arguments, terminal=os.ttyname(writing), env=os.environ | {"TERM": "xterm"})
    shown = os.read(reading, 2**16).decode()
    os.close(reading), os.close(writing)
    assert "\x1b[" in shown and "step 20/20" in shown


def test_the_published_counts_are_the_authors(reference):
    similarities = pd.read_csv(reference / "groups/s5_50_seeds.csv").filter(like="sim_")
    assert (similarities > 0.005).sum().tolist() == list(S5_KEY_COUNTS.values())
