import re
import shlex

import pytest

from repuniv_jax import InputError
from repuniv_jax._config.sweep_config import configure
from repuniv_jax._core.command import split_arguments
from repuniv_jax._engine.stacks import make_stacks
from repuniv_jax._pipeline.display import introduce


def configured(typed):
    recipes, settings = split_arguments(shlex.split(typed))
    return configure(recipes[0] if recipes else None, settings)


@pytest.mark.parametrize(
    ("typed", "ours"),
    [
        ("epochs=100", "steps=100"),
        ("num_epochs=100", "steps=100"),
        ("max_iters=100", "steps=100"),
        ("frac_train=0.3", "train_frac=0.3"),
        ("training_fraction=0.3", "train_frac=0.3"),
        ("wd=0", "weight_decay=0"),
        ("learning_rate=1e-3", "lr=1e-3"),
        ("--learning-rate=1e-3", "lr=1e-3"),
        ("hidden_dim=64", "d_hidden=64"),
        ("num_layers=2", "n_layers=2"),
        ("output_dir=here", "out=here"),
        ("n_seeds=4", "seeds=4"),
        ("seed=42", "seeds=[42]"),
        ("seed=1,2", "seeds=[1,2]"),
        ("init_seed=5", "init_seeds=[5]"),
        ("+lr=0.01", "lr=0.01"),
        ("++lr=0.01", "lr=0.01"),
        ("-lr=0.01", "lr=0.01"),
        ("optimizer.lr=0.1", "lr=0.1"),
        ("lr=1e-3, 1e-2", "lr=1e-3,1e-2"),
        ("lr=1e-3 1e-2 1e-1 steps=5", "lr=1e-3,1e-2,1e-1"),
        ("lr= 0.1", "lr=0.1"),
        ("group=S3 , S4", "group=S3,S4"),
        ("seeds=[1, 2, 3] fast", "seeds=[1,2,3]"),
        ("train_frac=0,4", "train_frac=0.4"),
        ("steps=250,000", "steps=250_000"),
    ],
)
def test_a_habit_from_elsewhere_is_shown_our_way_which_works(typed, ours):
    with pytest.raises(InputError, match=rf" {re.escape(ours)}[.,;]( |$)"):
        configured(typed)
    assert configured(ours).runs


@pytest.mark.parametrize("typed", ["-m", "--multirun", "'seeds=range(0,3)'", "'lr=choice(1,2)'"])
def test_other_syntax_is_refused(typed):
    with pytest.raises(InputError):
        configured(typed)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("epochs: 100", "Write steps=100"),
        ("seed: 42", r"seeds=\[42\]"),
        ("optimizer.lr: 0.1", "Write lr=0.1"),
    ],
)
def test_a_recipe_gets_the_same_advice(text, advice, tmp_path):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=advice):
        configure(path, {})


def test_a_path_is_never_taken_for_a_mistake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("a.lr=1", "7"):
        (tmp_path / name).mkdir()
    assert split_arguments(["out=x", "7", "a.lr=1"]) == (["7", "a.lr=1"], {"out": "x"})


@pytest.mark.parametrize(
    ("name", "typed", "values", "one"),
    [
        ("steps", "2,500", {2, 500}, "steps=2_500"),
        ("weight_decay", "0,5", {0, 5}, "weight_decay=0.5"),
        ("lr", "1,5e-3", {1, 5e-3}, "lr=1.5e-3"),
        ("weight_decay", "1,500", {1, 500}, "weight_decay=1_500 or 1.500"),
        ("steps", "10,20", {10, 20}, None),
        ("d_hidden", "64,128", {64, 128}, None),
        ("init_noise", "0,1e-3", {0, 1e-3}, None),
        ("d_hidden", "128,256", {128, 256}, None),
        ("weight_decay", "0.3,1", {0.3, 1}, None),
        ("weight_decay", "[0,5]", {0, 5}, None),
    ],
)
def test_a_grid_that_could_be_one_number_is_refused_with_both_spellings(name, typed, values, one):
    if one:
        with pytest.raises(InputError) as refusal:
            configure(None, {name: typed})
        typed = f"[{typed}]"
        assert f"write {name}={typed}. For one number, write {one}." in str(refusal.value)
    assert {run.settings[name] for run in configure(None, {name: typed}).runs} == values


def test_it_is_refused_in_an_arm_of_a_recipe_too(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("group: S3\narms:\n  short:\n    steps: 2,500\n")
    with pytest.raises(InputError, match="steps=2_500"):
        configure(path, {})


def test_runs_that_start_from_trained_weights_get_no_forecast():
    def said(**settings):
        config = configure(None, {"group": "S4", "train_frac": 0.1, "seeds": 1, **settings})
        return introduce(config, make_stacks(config))

    assert "not generalise" in said() and "not generalise" not in said(init=lambda fresh: fresh)
