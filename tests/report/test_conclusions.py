"""What is said of a sweep follows from its runs.csv, and from the runs that generalised."""

import re

import numpy as np
import pandas as pd
import pytest

from repuniv_jax import InputError, stats
from repuniv_jax._report import comparisons, formats, outline
from repuniv_jax._report.arms import arms_of
from repuniv_jax._report.findings import Findings
from repuniv_jax._report.terminal import closing_text
from repuniv_jax.study import frame_table
from repuniv_jax.subleq._report.pointing import against_untrained


def printed(results):
    return closing_text(Findings.of(results)).replace("\n  ", " ")


def reported(results):
    """The words and the tables of its report."""
    findings = Findings.of(results)
    parts = [*outline.parts_across_arms(findings)]
    parts += outline.parts_of_arm(findings.arms[0], findings)
    return " ".join(f"{' '.join(part.sentences)} {part.tables}" for part in parts)


@pytest.fixture(scope="module")
def dic6(two_groups):
    return two_groups.select(group="Dic6")


def test_a_failed_sweep_says_so_first_then_why_and_nothing_of_irreps(grid):
    lines = printed(grid.select(train_frac=0.5, weight_decay=0.1)).split("\n")
    assert lines[0].startswith("No network learned to multiply in the group C23: 0 of 3")
    assert re.match(r"3 of 3 memorised .* Try train_frac=0\.8\.", lines[1]) and len(lines) == 2


def test_mechanism_rests_on_the_runs_that_generalised(dic6):
    found = dic6.summary["statistics"]["arms"]["group=Dic6"]
    generalised = dic6.runs[dic6.runs.test_acc >= 0.99]
    for table, column in (("irreps", "key_irreps"), ("used_irreps", "used_irreps")):
        counts = {x["feature"]: x["count"] for x in found["among_generalised"][table] if x["count"]}
        assert counts == generalised[column].str.split().explode().value_counts().to_dict()
        assert table not in found
    assert printed(dic6).startswith("5 of 8 networks learned to multiply in the group Dic6")
    counted = re.findall(r"\d/(\d)\b", reported(dic6))
    assert set(counted) == {"5"}


def test_used_irreps_have_neurons_and_differences_are_named(two_groups):
    d12 = two_groups.select(group="D12")
    for row in d12.runs.itertuples():
        sizes = d12.analysis.cluster_size.sel(run=row.run, irrep=row.used_irreps.split())
        assert (sizes > 0).all()
    idle = [set(x.key_irreps.split()) - set(x.used_irreps.split()) for x in d12.runs.itertuples()]
    assert f"to be used: freq_2 in {sum('freq_2' in x for x in idle)} runs" in reported(d12)


def test_a_censored_difference_reads_as_a_bound_and_a_null_gives_its_power(two_groups):
    text, steps = reported(two_groups), two_groups.runs.grok_step.fillna(2000)
    assert f"grok_step changes by at least +{steps[8:].mean() - steps[:8].mean():.0f}" in text
    assert "would probably miss a difference of less than" in text
    rows = {x["outcome"]: x for x in two_groups.select().summary["statistics"]["fair_comparisons"]}
    assert [rows[x]["second_runs"] for x in ("grok_step", "n_used_irreps")] == [8, 5]


def test_groups_stand_side_by_side_by_kind_of_irrep(two_groups):
    """Dic6 has three quaternionic irreps, which are 4-dimensional over the reals. D12 has none."""
    arms = two_groups.select().summary["statistics"]["arms"]
    d12, dic6 = ({x["feature"]: x for x in y["among_generalised"]["kinds"]} for y in arms.values())
    assert {kind: x["in_group"] for kind, x in d12.items()} == {"1-d real": 3, "2-d real": 5}
    assert dic6["2-d quaternionic"]["in_group"] == 3
    used = two_groups.runs.query("group == 'Dic6' and test_acc >= 0.99").used_irreps
    assert dic6["2-d quaternionic"]["mean_used"] == pytest.approx(used.str.count("4d").mean())


def test_a_grid_gets_a_screen_of_responses_and_no_tests_against_a_corner(grid):
    text = closing_text(findings := Findings.of(grid))
    assert findings.fair_comparisons.empty and len(findings.grid.points) > 15
    assert text.count("\n") < 36 and "comparisons" not in text
    counts = (grid.runs.test_acc >= 0.99).groupby(grid.runs.train_frac).sum()
    assert f"are {counts[0.5]} of 12 at 0.5, {counts[0.6]} of 12 at 0.6" in printed(grid)


def test_one_setting_gets_its_threshold_for_so_many_steps(grid):
    along = grid.select(weight_decay=1)
    ((value, low, high),) = (x.values() for x in along.summary["statistics"]["thresholds"].values())
    shares = (along.runs.test_acc >= 0.99).groupby(along.runs.train_frac).mean()
    assert shares.index[shares < 0.5].max() <= value <= shares.index[shares > 0.5].min()
    assert (low or 0) < value < high
    assert f"at train_frac = {value:.3g}" in printed(along) and "1,500 steps" in printed(along)


def test_many_arms_off_a_grid_are_summed_up_by_their_extremes(grid):
    runs = grid.runs[grid.runs.arm != grid.runs.arm[0]]
    text, counts = reported(grid.select(runs.run)), runs[runs.test_acc >= 0.99].n_key_irreps
    assert "45 runs in 15 arms." in text
    assert re.search(rf"key irreps ranges from {counts.min()} \(.*\) to {counts.max()} ", text)


def test_select_narrows_everything(two_groups):
    chosen = two_groups.select(two_groups.runs.grok_step < 300, seed=[0, 1, 5], group="D12")
    expected = two_groups.runs.query("grok_step < 300 and seed in (0, 1, 5)").run.tolist()
    assert chosen.runs.run.tolist() == list(chosen.metrics.run) == list(chosen.analysis.run)
    assert chosen.runs.run.tolist() == expected and len(two_groups.runs) == 16
    (arm,) = chosen.summary["statistics"]["arms"].values()
    assert arm["runs"] == arm["grokking"]["events"] == len(expected)
    assert two_groups.select([0, "group=Dic6_seed2"]).settings(1)["group"] == "Dic6"
    with pytest.raises(InputError, match="Did you mean seed"):
        two_groups.select(seeds=1)
    with pytest.raises(InputError, match=r"group is one of \['D12', 'Dic6'\]"):
        two_groups.select(group="S5")


def test_an_older_analysis_gives_no_barrier_since_it_paired_failed_runs_too(two_groups):
    (arm,) = two_groups.select([0, 2, 3, 5]).summary["statistics"]["arms"].values()
    assert arm["among_generalised"]["same_solution"].keys() == {"cka", "untrained_cka"}


def test_an_accuracys_interval_stops_at_one(dic6):
    (arm,) = arms_of(dic6)
    assert stats.mean_interval(arm.column("test_acc")).high > 1 == arm.mean("test_acc").high


def test_networks_from_one_seed_count_as_one():
    class Variant:
        def __init__(self, seeds, changes):
            self.seeds = [(seed, seed) for seed in seeds]
            self.runs = pd.DataFrame({"k_off": changes, "k_off_init": 0.0, "diverged": False})
            self.column = lambda name: self.runs[name].to_numpy()

    arms = [Variant([0, 1, 2], [0.3, 0.1, -0.1]), *(Variant([0], [0.3]) for _ in range(11))]
    found = against_untrained(arms)["k_off"]
    assert found[:4] == pytest.approx(
        stats.compare_means([0] * 3, [0.3, 0.1, -0.1], paired=True)[:4]
    )


@pytest.mark.parametrize(
    ("numbers", "bound", "text"),
    [
        ((1250.4, 1100.2, 1400.6), "", "+1,250 (+1,100 to +1,401)"),
        ((-0.04461, -0.0519, -0.03732), "", "-0.045 (-0.052 to -0.037)"),
        ((0.5, np.nan, np.nan), "", "+0.50"),
        ((-900, -1500, -300), "upper", "at most -900 (-300 or less)"),
        (
            (90, -10, 190),
            "neither",
            "an unknown amount: +90 (-10 to +190) if waiting ends at step 500",
        ),
    ],
)
def test_a_change_is_rounded_by_its_interval_and_says_if_it_is_a_bound(numbers, bound, text):
    row = dict(zip(("difference", "low", "high"), numbers, strict=True))
    assert comparisons.bounded_change(row | {"bound": bound, "horizon": 500}) == text


def test_a_shares_interval_ends_at_the_whole():
    assert formats.interval((0.99, 0.97, 1.01), ".0%") == "99% (97% to 100%)"
    assert formats.interval((0.99, 0.97, 1.01), ".2f") == "0.99 (0.97 to 1.01)"


def test_a_table_takes_a_format_for_each_column():
    frame = pd.DataFrame(
        {"n": [1200, 7], "x": [0.5, np.nan], "y": 0.25, "y_low": 0.1, "y_high": 0.4}
    )
    styles = {"n": lambda row: f"{row['n']:,} runs", "x": ".0%", "y": ".2f"}
    table = frame_table("", frame, {"n": "count", "x": "", "y": ""}, formats=styles)
    assert table.header == ["count", "x", "y"]
    assert table.rows[0] == ["1,200 runs", "50%", "0.25 (0.10 to 0.40)"] and table.rows[1][1] == "-"


def test_a_long_table_keeps_its_clearest_rows_unless_told_to_keep_all():
    frame = pd.DataFrame({"p": np.linspace(1, 0.025, 40)})
    short = frame_table("", frame, ["p"])
    assert short.rows[0] == ["0.025"] and "the clearest 30 of 40" in short.caption
    assert len(frame_table("", frame, ["p"], most_rows=None).rows) == 40
