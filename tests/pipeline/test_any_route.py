"""Tiny sweeps drawn from all features together. Any route ends as the straight run does."""

import contextlib
import itertools
import re
import signal
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from support import assert_trees_close, text_of

from repuniv_jax import InputError, run_sweep
from repuniv_jax._core.errors import Stopped
from repuniv_jax._pipeline import training
from repuniv_jax.study import Goal

QUICK = 0, 1, 2, 3, 10  # the last begins at its goal


@dataclass(frozen=True)
class Descent:
    uses_init_key: bool
    has_minibatches: bool
    has_state: bool

    goal = Goal("arrived", "test_loss", 0.3, falling=True)

    def init(self, init_key, data_key):
        params = {"w": jnp.ones(3) + self.uses_init_key * jax.random.normal(init_key, (3,))}
        if self.has_state:
            params |= {"mean": jnp.zeros(3), "count": jnp.int32(0)}
        return params, {}

    def loss(self, params, data, key, step):
        error = params["w"] - 0.3 * self.has_minibatches * jax.random.normal(key, (3,))
        if self.has_state:
            return jnp.sum(error**2), {"mean": params["mean"] + error, "count": params["count"] + 1}
        return jnp.sum(error**2)

    def measure(self, params, data):
        return {"test_loss": jnp.sum(params["w"] ** 2)}


def drawn_settings(random):
    def maybe(chance, **settings):
        return settings if random.random() < chance else {}

    task = Descent(*(random.random(3) < (0.8, 0.5, 0.5)).tolist())
    settings = {"task": task, "seeds": 3, "steps": 24, "measure_every": 4, "lr": 0.1, "devices": 1}
    settings |= {"snapshots": 2, "verbose": False, "optimizer": random.choice(["adamw", "sgd"])}
    settings |= maybe(0.4, lr=[0.05, 0.1]) | maybe(0.5, stop_after=int(random.integers(6)))
    settings |= maybe(0.2, init_noise=0.1) | maybe(0.15, schedule="linear")
    if random.random() < 0.5:
        settings |= {"fork_at": int(random.integers(14)), "forks": 2} | maybe(0.3, fork_noise=0)
    return settings


def drawn_stages(random):
    """Each is a change of the settings, and the call of the program at which Ctrl-C is pressed."""
    stages = []
    for steps in sorted(random.choice(np.arange(14, 25), random.integers(1, 3), replace=False)):
        changes = {"steps": int(steps), "analysis": bool(random.integers(2))}
        stages.append((changes, random.choice([None, 2, 6])))
    if random.random() < 0.4:
        stages[0][0]["seeds"] = 2
    return [*stages, ({}, None)]


@contextlib.contextmanager
def interrupted_at(call):
    advance, calls = training._advance, itertools.count(1)

    def interrupting(*arguments):
        if next(calls) == call:
            signal.raise_signal(signal.SIGINT)
        return advance(*arguments)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(Stopped):
        patch.setattr(training, "_advance", interrupting)
        yield


def assert_counts_agree(results):
    runs = pd.read_csv(results.folder / "runs.csv")
    text = " ".join(text_of(results.folder / "report.html").split())
    weights = zip(runs.arm, results.params(step=0)["w"], results.params()["w"], strict=True)
    is_copy = pd.Series([(arm, *start, *end) for arm, start, end in weights]).duplicated()
    assert runs.get("copy_of", runs.run * 0).fillna("").astype(bool).tolist() == is_copy.tolist()
    assert (f"Of the {len(runs)} runs, {is_copy.sum()} " in text) == is_copy.any()
    runs = runs[~is_copy]
    tallies, ever = set(), set()
    for own in (runs, *(arm for _, arm in runs.groupby("arm"))):
        tallies.add(f"{(own.test_loss <= 0.3).sum()} of {len(own)}")
        ever.add(f"{own.goal_step.notna().sum()} of {len(own)}")
    said = re.findall(r"(\d+ of \d+) (?:runs? )?arrived( at least once)?", text)
    assert said and all(count in (ever if once else tallies) for count, once in said)


@pytest.mark.parametrize(
    "draw", [pytest.param(k, marks=[pytest.mark.slow] * (k not in QUICK)) for k in range(200)]
)
def test_the_route_makes_no_difference(draw, tmp_path):
    random = np.random.default_rng(draw)
    settings, stages = drawn_settings(random), drawn_stages(random)
    if random.random() < 0.3:
        first = settings | {"steps": 16, "analysis": False, "out": tmp_path / "first"}
        earlier = run_sweep(**first).params()
        settings |= {"init": tmp_path / "first", "init_noise": 0}
    straight = run_sweep(**settings, out=tmp_path / "straight")
    if "init" in settings:
        assert_trees_close(straight.params(step=0), earlier)
    assert_counts_agree(straight)
    for changes, call in stages:
        try:
            with interrupted_at(call):
                results = run_sweep(**settings | changes, out=tmp_path / "winding")
        except InputError as refusal:
            assert "schedule=linear" in str(refusal)  # whose rates depend on the last step
            return
    assert_trees_close(results.params(), straight.params())
    pd.testing.assert_frame_equal(results.runs, straight.runs)
    assert results.metrics.equals(straight.metrics)
    assert results.summary["statistics"] == straight.summary["statistics"]
