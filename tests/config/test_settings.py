import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run

from repuniv_jax import InputError
from repuniv_jax._config.declared import run_fields
from repuniv_jax._config.recipes import shipped_recipes
from repuniv_jax._config.sweep_config import configure, from_source
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._pipeline.display import introduce


@pytest.mark.parametrize("recipe", shipped_recipes())
def test_every_recipe_resolves_and_its_config_reruns_it(recipe, tmp_path):
    config = configure(recipe, {})
    (path := tmp_path / "config.yaml").write_text(
        yaml.safe_dump(config.to_plain(), sort_keys=False)
    )
    assert configure(path, {}).runs == config.runs
    assert configure(path, {}).folder == config.folder
    assert bool(from_source(config)) == ("paper" not in recipe)


def test_the_paper_recipes_hold_the_papers_settings():
    wanted = {
        "lr": 1e-3,
        "beta1": 0.9,
        "beta2": 0.98,
        "eps": 1e-8,
        "weight_decay": 1,
        "steps": 250_000,
    }
    assert wanted.items() <= configure("paper", {}).runs[0].settings.items()
    table = configure("paper-table", {}).runs
    assert len(table) == 7 * 2 * 4
    s6 = next(run.settings for run in table if run.arm == "S6-transformer")
    assert (s6["train_frac"], s6["steps"]) == (0.4, 20_000)


@pytest.mark.parametrize(
    ("typed", "seeds"),
    [("3", [0, 1, 2]), ("[3,7]", [3, 7]), ("3, 7", [3, 7]), ("[4294967295]", [2**32 - 1])],
)
def test_seeds(typed, seeds):
    assert [run.init_seed for run in configure(None, {"seeds": typed}).runs] == seeds


def test_comma_lists_make_a_grid():
    runs = configure(None, {"weight_decay": "0.3,1", "group": "s_5,PSL(2,7)", "seeds": "2"}).runs
    assert len(runs) == len({run.name for run in runs}) == 8
    assert runs[-1].swept == {"group": "PSL(2,7)", "weight_decay": 1.0}


def test_typed_settings_pick_arms_or_override_them():
    runs = configure("paper-table", {"group": "A5", "steps": "1e2", "seeds": "1"}).runs
    assert [(run.arm, run.settings["steps"]) for run in runs] == [
        ("A5-mlp", 100),
        ("A5-transformer", 100),
    ]
    assert len(configure("subleq-study", {"arms": "baseline,gelu"}).runs) == 7
    assert configure(None, {"task": "subleq"}).recipe == "subleq"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(encoding, tmp_path):
    text = "# café\r\ngroup: s5\r\nsteps: 250_000\r\nlr:\t1e-3 \r\nseeds: [3, 7]\r\n"
    (path := tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert (
        configure(path, {}).runs
        == configure(None, {"steps": "2.5e5", "lr": ".001", "seeds": "3,7"}).runs
    )


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"seeds": "0"}, "seeds=0: give a whole number from 1"),
        ({"seeds": "[1,1]"}, "listed twice"),
        ({"seeds": f"[{2**32}]"}, "4,294,967,295"),
        ({"seeds": "6000", "lr": "[1,2]"}, "limit is 10,000"),
        ({"seeds": "2", "init_seeds": "2"}, "not both"),
        ({"lr": "nan"}, "lr=nan"),
        ({"lr": "1,1.0"}, "each once"),
        ({"steps": "1.5"}, "whole number"),
        ({"steps": "250,000"}, "250_000"),
        ({"lr": "0,001"}, "above 0"),
        ({"steps": "1e9", "measure_every": "1"}, "Raise measure_every"),
        ({"train_frac": "1e-5"}, "training set empty"),
        ({"train_frac": "1.5"}, "at most 1"),
        ({"group": "S12"}, "limit is 5,040"),
        ({"weight_decy": "1"}, "Did you mean weight_decay"),
        ({"model": "transfomer"}, "Did you mean transformer"),
        ({"arms": "x"}, "has none"),
        ({"out": "gs://bucket/x"}, "only local paths"),
        ({"out": Path("s3://bucket/x")}, "only local paths"),
        ({"coordinator": "127.0.0.1:1"}, "Give all of"),
        ({"task": "subleq", "n_heads": "5"}, "does not divide"),
    ],
)
def test_bad_settings_name_their_cause(typed, message):
    with pytest.raises(InputError, match=message):
        configure(None, typed)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lr: !!python/object/apply:os.getcwd []", "tags"),
        ("out: ${oc.env:HOME}", r"\$\{...\}"),
        ("lr: &a 1\neps: *a", "aliases"),
        ("lr: " + "[" * 5000, "nested"),
        ("lr: 1\nlr: 2", "line 2: lr is set twice"),
        ("lr=1", "key: value"),
        ("recipe: papr", "Did you mean paper"),
        ("coordinator: 127.0.0.1:1\nnum_processes: 2\nprocess_id: 1", "may not open a connection"),
        ("detect_cluster: true", "may not open a connection"),
    ],
    ids=range(9),
)
def test_bad_files_name_their_cause(text, message, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        configure(path, {})


NOISE = st.text(max_size=6) | st.text("[](){},:.-_e019SCx<>\n #&", max_size=6)


@settings(max_examples=400)
@given(st.sampled_from([*run_fields("group"), "seeds", "arms", "task", "out", "devices"]), NOISE)
def test_mangled_settings_give_runs_or_an_error(name, value):
    with contextlib.suppress(InputError):
        assert configure(None, {name: value}).runs


@settings(max_examples=300)
@given(st.integers(0, 120), st.integers(0, 9), NOISE)
def test_mangled_files_give_runs_or_an_error(tmp_path, start, length, insert):
    text = "recipe: fast\nseeds: [1, 2]\ngroup: [S3, C4]\narms:\n  slow: {lr: 1e-3}\n"
    (path := tmp_path / "mine.yaml").write_bytes(
        (text[:start] + insert + text[start + length :]).encode()
    )
    with contextlib.suppress(InputError):
        assert configure(path, {}).runs


@pytest.mark.parametrize(
    ("argument", "message"),
    [("papr", "Did you mean paper"), ("seeds=0", "seeds=0"), ("--seeds", "seeds=VALUE")],
)
def test_the_command_refuses_without_making_a_folder(argument, message, tmp_path):
    assert message in run("sweep", argument, status=2, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["sweep", "analyze", "report", "groups", "subleq"])
def test_help_does_not_import_jax(command):
    arguments = [sys.executable, "-X", "importtime", "-m", f"repuniv_jax.{command}", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (
        "usage:" in done.stdout
        and "repuniv_jax._core.command" in imported
        and "jax" not in imported
    )
    if command == "sweep":
        assert all(name in done.stdout for name in [*shipped_recipes(), *run_fields("subleq")])


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("[3,2]", ["[3,2]"]),
        ([3, 2], ["[3,2]"]),
        ("sign,[3, 2]", ["sign", "[3,2]"]),
        ("[3,2],[3,1,1]", ["[3,2]", "[3,1,1]"]),
        ("[[3,2],sign]", ["[3,2]", "sign"]),
        ([["3", "2"], "sign"], ["[3,2]", "sign"]),
    ],
)
def test_a_partition_is_a_name_and_not_a_list(typed, names):
    runs = configure(None, {"seeds": 1, "boost_irrep": typed, "boost": "[3]"}).runs
    assert [run.settings["boost_irrep"] for run in runs] == names


def test_an_array_or_a_range_makes_a_grid():
    runs = configure(None, {"seeds": 1, "lr": np.logspace(-3, -2, 2), "d_hidden": range(4, 6)}).runs
    assert [run.arm for run in runs[::3]] == ["d_hidden=4_lr=0.001", "d_hidden=5_lr=0.01"]


def test_a_sweep_says_the_order_of_its_group():
    config = configure(None, {"group": "D8", "seeds": 1})
    assert "D8 has order 16." in introduce(config, make_stacks(config))
