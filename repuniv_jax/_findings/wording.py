"""The findings in plain sentences, computed from the statistics."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from repuniv_jax._findings.arms import Arm
from repuniv_jax._findings.summary import Statistics

SIGNIFICANT = 0.05
_RANGES = {
    "grok_step": ("The grok step", ",.0f"),
    "n_key_irreps": ("The number of key irreps", ".0f"),
    "fve_hidden": ("The key irreps' share of the neurons' variance", ".0%"),
    "step_acc": ("The share of exact next states", ".2%"),
    "programs_passed": ("Of 804 programs, the number exact at every step", ".0f"),
    "k_off": ("Trained k_off", ".2f"),
    "k_off_init": ("Untrained k_off", ".2f"),
}


def interval(estimate: Mapping[str, Any], style: str = ".3g") -> str:
    """`36% (24% to 50%)`, from a dict with a `low`, a `high` and the value first among the rest."""
    value = next(estimate[key] for key in ("value", "share", "difference") if key in estimate)
    if value is None:
        return "unknown"
    if estimate["low"] is None:
        return f"{value:{style}}"
    high = "unbounded" if estimate["high"] is None else f"{estimate['high']:{style}}"
    return f"{value:{style}} ({estimate['low']:{style}} to {high})"


def change(comparison: Mapping[str, Any]) -> str:
    """A signed difference, with as many decimals as its interval's width warrants."""
    width = (comparison["high"] or 0) - (comparison["low"] or 0)
    decimals = min(6, max(0, 1 - math.floor(math.log10(width)))) if width > 0 else 2
    return interval(comparison, f"+,.{decimals}f")


def as_set(names: list[str]) -> str:
    return "{" + ", ".join(names) + "}" if names else "none"


def about_arm(arm: Arm, found: Statistics) -> list[str]:
    sentences = list({"group": _group, "subleq": _subleq}.get(arm.task, _custom)(arm, found))
    if found["diverged"]:
        sentences.insert(1, f"{found['diverged']} of {len(arm)} diverged, and stay in the counts.")
    if arm.is_crossed:
        sentences.append(
            "In a crossed design runs share seeds, so intervals that treat them as independent "
            "are too narrow."
        )
    return sentences


def about_many(arms: list[Arm], found: Statistics) -> list[str]:
    """A few sentences in place of each arm's, when there are too many to read."""
    runs = pd.concat([arm.runs.assign(arm=arm.name) for arm in arms], ignore_index=True)

    def extremes(name: str, style: str) -> str:
        ends = runs.loc[[runs[name].idxmin(), runs[name].idxmax()]]
        return " to ".join(f"{row[name]:{style}} ({row['arm']})" for _, row in ends.iterrows())

    sentences = [f"There are {len(runs)} runs in {len(arms)} arms."]
    if diverged := runs.diverged.sum():
        sentences.append(f"{diverged} diverged, and stay in the counts.")
    if groups := [arm for arm in found["arms"].values() if arm["task"] == "group"]:
        good, total = (sum(arm[count] for arm in groups) for count in ("generalised", "runs"))
        sentences.append(f"{good} of {total} group networks end at 99% test accuracy or more.")
    return sentences + [
        f"{subject} ranges from {extremes(name, style)}."
        for name, (subject, style) in _RANGES.items()
        if name in runs and runs[name].notna().any()
    ]


def about_all(found: Statistics) -> list[str]:
    """What holds across arms."""
    sentences, tested = [], [row for row in found["comparisons"] if row["p_holm"] is not None]
    if tested:
        clear = sorted((x for x in tested if x["p_holm"] < SIGNIFICANT), key=lambda x: x["p_holm"])
        sentences.append(
            f"Of {len(tested)} comparisons between arms, {len(clear)} "
            f"{'is' if len(clear) == 1 else 'are'} significant at 5% after Holm's correction."
        )
        sentences += [
            f"From {x['first']} to {x['second']}, {x['outcome']} changes by {change(x)}."
            for x in clear[:3]
        ]
    if len(found["arms"]) > 1:
        sentences += [
            f"Over all arms but reversal, training changes {name} by {change(comparison)}."
            for name, comparison in found.get("trained_against_untrained", {}).items()
        ]
    return sentences


def grok_steps(found: Statistics) -> str:
    grokking, runs = found["grokking"], found["runs"]
    if not grokking["events"]:
        return f"No run grokked by step {grokking['curve'][-1]['time']:,.0f}."
    sentence = f"{grokking['events']} of {runs} grokked"
    if grokking["median"]["value"] is None:
        return f"{sentence}: too few for a median."
    return f"{sentence}, at a median step of {interval(grokking['median'], ',.0f')}."


def _group(arm: Arm, found: Statistics) -> Iterator[str]:
    runs, model = len(arm), arm.settings["model"].replace("mlp", "MLP")
    yield (
        f"{found['generalised']} of {runs} {arm.group} {model}{'s' * (runs > 1)} "
        f"{'end' if runs > 1 else 'ends'} at 99% test accuracy or more."
    )
    if "grokking" in found:
        yield grok_steps(found)
    if found["generalised"] + found["diverged"] < runs:
        yield "A run that only memorises shows a little of most irreps, and they count as key."
    commonest = found["sets"][0]
    if runs == 1:
        yield f"Its key irreps: {as_set(commonest['features'])}."
        return
    sets = f"The median run has {found['median_key_irreps']:g} key irreps"
    if commonest["count"] == 1:
        yield f"{sets}, and no two runs have the same set."
    else:
        yield (
            f"{sets}. Of {len(found['sets'])} distinct sets the commonest is "
            f"{as_set(commonest['features'])}, in {commonest['count']} runs: "
            f"{interval(commonest, '.0%')}."
        )
    yield _universality(found["universality"])
    if "paper" in found:
        yield _against_paper(found["paper"])
    shares = [row for row in found.get("init_against_split", []) if row["outcome"] == "key irreps"]
    if shares:
        parts = [f"the {row['factor']} explains {interval(row, '.0%')}" for row in shares]
        yield f"Of the variance in which irreps are key, {' and '.join(parts)}."


def _universality(found: Statistics) -> str:
    strong = f"wo runs pick the same irreps with chance {interval(found['same_irreps'], '.0%')}"
    if "same_up_to_automorphism" in found:
        strong += f", or {interval(found['same_up_to_automorphism'], '.0%')} up to automorphisms"
    if "gcr_explains" not in found:
        return f"T{strong}."
    return f"The GCR circuit explains {interval(found['gcr_explains'], '.0%')} of runs; t{strong}."


def _against_paper(found: Statistics) -> str:
    differing = [row["irrep"] for row in found["irreps"] if row["p_holm"] < SIGNIFICANT]
    verdict = (
        f"The frequency of {' and '.join(differing)} differs from that in the paper's 50 seeds"
        if differing
        else "No irrep's frequency differs significantly from that in the paper's 50 seeds"
    )
    recipe = ", ".join(found["recipe_differences"])
    return f"{verdict}. Note that the recipe differs: {recipe}." if recipe else f"{verdict}."


def _subleq(arm: Arm, found: Statistics) -> Iterator[str]:
    means = found["means"]
    behaviour = (
        f"The next state is exact for {interval(means['step_acc'], '.2%')} of held-out states"
    )
    if means.get("programs_passed", {}).get("value") is not None:
        passed = arm.column("programs_passed")
        span = " to ".join(dict.fromkeys(f"{x:.0f}" for x in (passed.min(), passed.max())))
        behaviour += f", and {span} of the 804 programs are exact at every step"
    yield f"{behaviour}."
    if "constructed" in found:
        for name in ("k_off", "s_off"):
            yield (
                f"{name} is {interval(means[name], '.2f')} trained, "
                f"{interval(means[f'{name}_init'], '.2f')} untrained and "
                f"{found['constructed'][name]:.2f} hand-built."
            )


def _custom(_: Arm, found: Statistics) -> Iterator[str]:
    for name, mean in found["means"].items():
        yield f"The mean final {name} is {interval(mean)}."
