"""How a run ended, its phases, and the advice that follows."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from repuniv_jax import groups, run_sweep
from repuniv_jax._config.recipes import shipped_recipes
from repuniv_jax._config.sweep_config import configure
from repuniv_jax.groups._advice import cautions, remedy
from repuniv_jax.groups._analysis.outcomes import Outcome, outcomes

STEPS = np.arange(0, 1001, 50)


def curve(*corners):
    return np.interp(STEPS, np.linspace(0, 1000, len(corners)), corners)


@pytest.mark.parametrize(
    ("train_loss", "train_acc", "test_acc", "expected"),
    [
        (curve(3, 0, 0), curve(0, 1, 1), curve(0, 0, 1), "generalised"),
        (curve(3, 0, 0), curve(0, 1, 1), curve(0, 1, 0.7), "relapsed"),
        (curve(3, 0, 0), curve(0, 1, 1), curve(0, 0, 0.6), "still improving"),
        (curve(3, 0, 0), curve(0, 1, 1), curve(0, 0.93, 0.98), "still improving"),
        (curve(3, 1), curve(0, 0.6), curve(0, 0), "still improving"),
        (curve(3, 0, 0), curve(0, 1, 1), curve(0, 0.3, 0.3), "memorised"),
        (curve(3, 3), curve(0, 0.1, 0.1), curve(0, 0), "never fitted"),
        (curve(3, 9, np.nan), curve(0, 0), curve(0, 0), "diverged"),
    ],
)
def test_outcomes(train_loss, train_acc, test_acc, expected):
    curves = {"train_loss": train_loss, "test_loss": train_loss + 1}
    curves |= {"train_acc": train_acc, "test_acc": test_acc}
    history = xr.Dataset({k: ("step", x) for k, x in curves.items()}, {"step": STEPS})
    padded = history.reindex(step=[*STEPS, 2000])  # as beside a run that went further
    assert outcomes(padded.expand_dims(run=["x"])) == [expected]


@given(st.integers(0, 2**32))
def test_phases_are_in_order_or_absent_on_any_curves(seed):
    rng = np.random.default_rng(seed)
    norm, (restricted, excluded) = rng.random(len(STEPS)), rng.random((2, 6)).cumsum(axis=1)
    fitted, grokked = rng.choice([*STEPS, np.nan], 2)
    found = groups.phases(STEPS, norm, STEPS[::4], restricted[::-1], excluded, fitted, grokked)
    memorised, formed, cleaned = found
    assert np.isnan(found).all() or fitted <= memorised < formed <= grokked <= cleaned


@pytest.mark.parametrize(
    ("norm", "grokked", "has_phases"),
    [
        (curve(1, 9, 5, 2, 2), 700, True),
        (curve(1, 9), 700, False),
        (curve(1, 9, 5, 2, 2), 300, False),
    ],
    ids=["the paper's", "a norm that only rises", "a circuit that leads only after grokking"],
)
def test_phases_need_a_circuit_before_grokking_and_a_norm_that_falls(norm, grokked, has_phases):
    found = groups.phases(STEPS, norm, STEPS, curve(3, 1), curve(1, 3), 100, grokked)
    assert np.isfinite(found).all() == has_phases == np.isfinite(found).any()


def settings_of(recipe=None, **typed):
    return configure(recipe, typed).runs[0].settings


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ({"group": "S4"}, "train_frac=0.8"),
        ({"group": "C23", "model": "transformer"}, "train_frac=0.8 lr=0.01"),
        ({"weight_decay": 0}, "weight_decay=1"),
        ({"steps": 4}, "steps=4000"),
    ],
)
def test_a_predictable_failure_is_foretold_and_the_advice_ends_the_doubt(typed, advice):
    (caution,) = cautions(settings_of(**typed))
    assert caution.endswith(f"Try {advice}.")
    assert remedy(Outcome.MEMORISED, settings_of(**typed)) == advice
    assert not list(cautions(settings_of(**typed | dict(x.split("=") for x in advice.split()))))


def test_no_shipped_recipe_is_warned_about():
    configs = [configure(recipe, {}) for recipe in shipped_recipes()]
    runs = [run for config in configs if config.task == "group" for run in config.runs]
    assert runs and not [caution for run in runs for caution in cautions(run.settings)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "model"), [("S4", "mlp"), ("C23", "mlp"), ("C23", "transformer")]
)
def test_the_advice_works(group, model, tmp_path):
    typed = {"group": group, "model": model, "seeds": 4, "analysis": False, "verbose": False}
    failed = run_sweep(out=tmp_path / "before", **typed).runs
    assert failed.grok_step.isna().all()
    advice = remedy(Outcome(failed.outcome[0]), settings_of(group=group, model=model))
    mended = run_sweep(
        out=tmp_path / "after", **typed, **dict(x.split("=") for x in advice.split())
    )
    assert mended.runs.grok_step.notna().all()
