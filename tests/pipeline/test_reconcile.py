"""What is asked against what a folder holds. Nothing here trains or compiles."""

import dataclasses
import subprocess
import sys

import pytest
from support import Regression, words

from repuniv_jax import InputError
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._pipeline.reconcile import Held, reconcile, work_for
from repuniv_jax._store.folder import Folder

USUAL = {"group": "S3", "seeds": 2, "steps": 20}
GRID = {"seeds": 1, "lr": "0.1,0.2"}
ARMS = {"seeds": 1, "arms": {"a": {}, "b": {"lr": 1}}}
DECAYING = {"schedule": "cosine"}
CROSSED = {"seeds": None, "init_seeds": 1, "split_seeds": 2}


def sweep(**changes):
    return configure(None, {k: x for k, x in (USUAL | changes).items() if x is not None})


def decided(held, asked, reached=None, lengthened=None):
    """Each run's status and last step, or its conflict. By default the folder is finished."""
    records = dataclasses.replace(sweep(**held), steps_by_run=lengthened or {}).records
    steps = {x.run: x.settings["steps"] if reached is None else reached for x in records}
    decisions = reconcile(sweep(**held | asked).records, Held(records, steps, lengthened or {}))
    return [
        "{}={}, not {}".format(*x.conflict) if x.conflict else f"{x.status.name.lower()} {x.steps}"
        for x in decisions.values()
    ]


# What the folder holds, how the command differs, how far training came, and each run's fate.
TABLE = {
    "the same": ({}, {}, None, ["finished 20"] * 2),
    "resuming": ({}, {}, 7, ["unfinished 20"] * 2),
    "seeds in another order": ({}, {"seeds": [1, 0]}, None, ["finished 20"] * 2),
    "more seeds": ({}, {"seeds": 3}, None, ["finished 20", "finished 20", "new 20"]),
    "more steps": ({}, {"steps": 30}, None, ["longer 30"] * 2),
    "more of both": ({}, {"seeds": 3, "steps": 30}, 7, ["longer 30", "longer 30", "new 30"]),
    "more of a cross": (CROSSED, {"init_seeds": 2}, None, ["finished 20"] * 2 + ["new 20"] * 2),
    "more seeds at a decaying rate": (
        DECAYING,
        {"seeds": 3},
        7,
        ["unfinished 20"] * 2 + ["new 20"],
    ),
    "fewer steps, not yet passed": ({}, {"steps": 10}, 7, ["unfinished 10"] * 2),
    "fewer steps, just reached": ({}, {"steps": 7}, 7, ["finished 7"] * 2),
    "one seed further": ({}, {"seeds": [1], "steps": 30}, None, ["longer 30", "finished 20"]),
    "one point further": (GRID, {"lr": 0.2, "steps": 30}, None, ["longer 30", "finished 20"]),
    "another setting": ({}, {"lr": 0.1}, None, ["lr=0.03, not 0.1"] * 2),
    "a new seed with another": (
        {"seeds": 1},
        {"seeds": 2, "precision": "tf32"},
        None,
        ["precision=float32, not tf32"] * 2,
    ),
    "fewer steps, passed": (
        {"seeds": 1},
        {"steps": 5},
        7,
        ["steps=7 already trained for seed0, not 5"],
    ),
    "more steps at a decaying rate": (
        DECAYING,
        {"steps": 30},
        7,
        ["steps=20 under schedule=cosine, not 30"] * 2,
    ),
    "one seed further at a decaying rate": (
        DECAYING,
        {"seeds": [1], "steps": 30},
        None,
        ["steps=20 under schedule=cosine, not 30", "seeds=2, not [1]"],
    ),
    "fewer seeds": ({}, {"seeds": 1}, None, ["finished 20", "seeds=2, not 1"]),
    "other seeds, further": (
        {},
        {"seeds": [0, 7], "steps": 30},
        None,
        ["longer 30", "new 30", "seeds=2, not [0, 7]"],
    ),
    "less of a cross": (
        CROSSED,
        {"split_seeds": 1},
        None,
        ["finished 20", "runs=init0_split0,init0_split1, not init0_split0"],
    ),
    "a wider grid": (
        GRID,
        {"lr": "0.1,0.2,0.3"},
        None,
        ["finished 20", "finished 20", "lr=0.1,0.2, not 0.3"],
    ),
    "fewer arms": (ARMS, {"arms": {"a": {}}}, None, ["finished 20", "arms=a,b, not a"]),
    "an arm renamed": (
        ARMS,
        {"arms": {"a": {}, "c": {"lr": 1}}},
        None,
        ["finished 20", "arms=a,b, not a,c", "arms=a,b, not a,c"],
    ),
}


@pytest.mark.parametrize(("held", "asked", "reached", "expected"), TABLE.values(), ids=TABLE)
def test_each_runs_fate(held, asked, reached, expected):
    assert decided(held, asked, reached) == expected


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({}, ["finished 20", "finished 40"]),
        ({"steps": 30}, ["longer 30", "finished 40"]),
        ({"steps": 50}, ["longer 50"] * 2),
        ({"seeds": [1], "steps": 40}, ["finished 40", "finished 20"]),
        (
            {"seeds": [1], "steps": 30},
            ["steps=40 already trained for seed1, not 30", "finished 20"],
        ),
    ],
)
def test_a_run_that_was_sent_further_stays_so(asked, expected):
    assert decided({}, asked, lengthened={"seed1": 40}) == expected


def finished(config, path=None):
    folder = Folder(path or config.folder)
    folder.describe(config.to_plain(), config.records, {}, {})
    folder.write_summary({"finished": not path})
    return folder


@pytest.mark.parametrize("has_index", [True, False])
def test_a_part_becomes_the_folders_whole_sweep(has_index, tmp_path):
    folder = finished(whole := sweep(**GRID, out=tmp_path))
    if not has_index:
        folder.index.unlink()
    config, replaces = work_for(sweep(**GRID | {"lr": 0.2, "steps": 30}, out=tmp_path))
    assert replaces and config.to_plain() == whole.to_plain() | {
        "steps_by_run": {"lr=0.2_seed0": 30}
    }
    assert work_for(whole) == (whole, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lr": 0.1}, r"holds a sweep with lr=0\.03, not 0\.1\. Choose another out"),
        ({"task": "subleq", "group": None}, "task=group, not subleq"),
        ({"task": Regression(), "group": None}, "task=group, not custom"),
        ({"seeds": 3}, "is being extended to seeds=4, not 3.*delete .*in-progress"),
    ],
)
def test_a_refusal_names_the_setting(change, message, tmp_path):
    folder = finished(sweep(out=tmp_path))
    finished(sweep(seeds=4), folder.in_progress.path)
    with pytest.raises(InputError, match=message):
        work_for(sweep(out=tmp_path, **change))


@pytest.mark.parametrize(
    ("traced_by", "same_code", "message"),
    [
        ("these versions", False, "takes a step differently"),
        ("these versions", True, "takes a step differently"),
        ("others", False, "give same_code=true"),
        ("others", True, None),
    ],
)
def test_only_the_user_can_vouch_for_code_that_other_versions_traced(
    traced_by, same_code, message, tmp_path
):
    config = sweep(out=tmp_path, same_code=same_code)
    known = {"init": "a", "step": "b", "measure": "c", "traced_by": traced_by}
    finished(dataclasses.replace(config, fingerprints=known))
    now = known | {"traced_by": "these versions"}
    assert not work_for(dataclasses.replace(config, fingerprints=now)).replaces
    other = dataclasses.replace(config, fingerprints=now | {"step": "x"})
    if message:
        with pytest.raises(InputError, match=message):
            work_for(other)
    else:
        assert work_for(other).config == other


def test_a_conflict_is_refused_before_jax_is_imported(tmp_path):
    finished(sweep(out=tmp_path))
    command = "-X", "importtime", "-m", "repuniv_jax.sweep", *words(**USUAL, lr=1, out=tmp_path)
    done = subprocess.run([sys.executable, *command], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 2 and "holds a sweep with lr=0.03" in done.stderr
    assert "repuniv_jax._pipeline.reconcile" in imported and "jax" not in imported
