"""What a report says of planted networks, in words no stronger or weaker than the evidence."""

import dataclasses

import jax
import numpy as np
import pytest
from support import text_of

from bench.mechanisms import judging, planted
from bench.mechanisms.populations import population
from repuniv_jax import InputError, figures, stats
from repuniv_jax._report.sameness.pairs import judged
from repuniv_jax.stats._shared import Likeness, trend

RANDOM = np.random.default_rng(0)


def around(value, runs=6, spread=1e-4):
    own = spread * RANDOM.normal(size=runs)
    return np.minimum(value + np.add.outer(own, own), 1)


def opening(results):
    return " ".join(text_of(results.folder / "report.html").split())


@pytest.mark.parametrize(
    ("own", "nulls", "inputs", "verdict", "by_training"),
    [
        (around(0.999), {"untrained": around(0.1)}, 2048, Likeness.SAME, True),
        (around(0.999), {"untrained": around(1)}, 2048, Likeness.SAME, False),
        (around(0.999), {}, 3, Likeness.NEARLY, None),
        (around(0.97, 4, 0.02), {"untrained": around(0.9, 4, 0.1)}, 2048, Likeness.NEARLY, False),
        (around(0.999), {"rotated": around(0.99)}, 2048, Likeness.NO_ROOM, None),
        (around(0.6), {"rotated": around(0.3)}, 2048, Likeness.PARTLY, None),
        (around(0.6), {"rotated": around(0.6, spread=0.05)}, 2048, Likeness.CHANCE, None),
        (around(0.999, 2), {}, 2048, Likeness.UNKNOWN, None),
    ],
)
def test_how_alike_is_judged_apart_from_why(own, nulls, inputs, verdict, by_training):
    found = judged(own, nulls, inputs)
    assert (found.verdict, found.by_training) == (verdict, by_training)


def test_a_trend_is_found_where_there_is_one_and_seldom_elsewhere():
    def p_of(means):
        return trend([[around(mean, spread=0.03)] for mean in means]).p

    assert np.mean([p_of([0.5, 0.5, 0.5]) < 0.05 for _ in range(400)]) < 0.07
    assert np.mean([p_of([0.4, 0.5, 0.6]) < 0.05 for _ in range(50)]) > 0.9
    assert trend([[around(x)] for x in (0.2, 0.4, 0.6)]).difference == pytest.approx(0.4, abs=1e-3)


def test_two_trees_are_two_families_that_part_in_their_steps(tmp_path):
    results = planted.sweep(planted.Planted("parity_trees"), tmp_path)
    said = judging.by_the_ladder(results.summary)
    assert judging.judge(said, population("parity_trees").truth) == judging.RIGHT
    assert "rely on the same inputs (1.00), but take different steps" in opening(results)
    leaves = [
        [x.get_text() for x in axes.get_xticklabels()] for axes in figures.steps_taken(results).axes
    ]
    branches = [{frozenset(own[:2]), frozenset(own[2:])} for own in leaves]
    assert branches == [{frozenset("01"), frozenset("23")}, {frozenset("02"), frozenset("13")}]

    one_tree = results.select(seed=list(range(6))).summary
    assert judging.by_the_ladder(one_tree) == (True, True, set())


@dataclasses.dataclass(frozen=True)
class WithoutTheShortcut(planted.Planted):
    def more_inputs(self, key, count):
        x, labels = self.inputs(key, count)
        return {"misleading": (x.at[:, 2].set(1 - x[:, 2]), labels), "usual": x}


def test_runs_that_tie_part_where_a_shortcut_fails(tmp_path):
    results = planted.sweep(WithoutTheShortcut("shortcut_or_core"), tmp_path)
    assert results.similarity("function").min() > 0.99
    assert results.similarity("function", inputs="usual").min() > 0.99
    assert results.similarity("function", inputs="misleading")[:6, 6:].max() < -0.9
    page = opening(results)
    assert "'misleading' they give different answers" in page and "from 0% to 100%" in page
    assert "The test of their steps had no room to fail" in page
    assert results.similarity("steps").isnull().all()
    with pytest.raises(InputError, match="Did you mean usual"):
        results.similarity("function", inputs="usal")

    shown = results.analysis.sel(question="inputs").dropna(
        "example", how="all", subset=["example_answer"]
    )
    a, b, shortcut = shown.example_input[0].transpose("entry", ...).values.astype(int)
    assert len(a) == 4 and "Inputs on which they part" in page
    np.testing.assert_array_equal(shown.example_answer[[0, -1]], [a ^ b, shortcut])


def test_further_inputs_of_the_wrong_form_are_refused_before_training(tmp_path):
    class Listing(planted.Planted):
        def more_inputs(self, key, count):
            return [self.inputs(key, count)]

    with pytest.raises(InputError, match="a dict of sets by name"):
        planted.sweep(Listing("parity_trees"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@dataclasses.dataclass(frozen=True)
class Converging(planted.Planted):
    """The higher `level` is, the nearer all runs lie to one network."""

    level: int = 0

    def init(self, init_key, data_key):
        params, data = super().init(init_key, data_key)
        shared = jax.random.normal(jax.random.key(1), data["target"].shape)
        own = jax.random.normal(data_key, shared.shape)
        return params, {"target": shared + own / 8**self.level}


def test_the_terminal_says_whether_a_setting_makes_the_seeds_converge(tmp_path, capsys):
    task = Converging("dense_clones")
    results = planted.sweep(task, tmp_path, level=[0, 1, 2], seeds=6, verbose=True)
    printed = " ".join(capsys.readouterr().out.split())
    assert "As level rises, the seeds become more alike in their function" in printed
    pairs = results.similarity("function")[12:, 12:]
    assert f"within level=2 {stats.mean_of_pairs(pairs).value:.2f}" in printed
    assert len(figures.agreement_along(results).axes) == 5
