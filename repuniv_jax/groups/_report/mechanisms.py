"""What the runs do: their verdicts, the evidence beside its nulls, and a rebuilt network."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import (
    IRREPS,
    LEAST_REBUILT_R2,
    MECHANISMS,
    REBUILT,
    UNEXPLAINED,
)
from repuniv_jax.study import (
    GREY,
    PALETTE,
    Arm,
    InputError,
    Results,
    Table,
    canvas,
    interval,
    literal,
    pick_arm,
    pick_successful,
)

_EVIDENCE = {
    "rebuilt_r2": (
        "share of the logits that the rebuilt network gives",
        "untrained_rebuilt_r2",
        "untrained networks",
    ),
    "logits_in_irreps": (
        "share of the logits in a few irreps",
        "null_logits_in_irreps",
        "a lookup table",
    ),
    "neurons_in_irreps": (
        "share of a neuron's response to the answer in one irrep",
        "null_neurons_in_irreps",
        "the inputs' elements shuffled",
    ),
    "coset_explained": (
        "share of a neuron's response to an input that cosets explain",
        "null_coset_explained",
        "the same irreps, in random directions",
    ),
}
AVERAGED = tuple(name for own, (_, null, _) in _EVIDENCE.items() for name in (own, null))
_MEANINGS = {
    REBUILT: f"a network built from its circuits gives {LEAST_REBUILT_R2:.0%} of its logits",
    IRREPS: "its logits and its neurons lie in a few irreps",
    UNEXPLAINED: "it is accurate, but does not keep to a few irreps",
}
_MOST_UNEXPLAINED_NAMED = 4


def has_verdicts(arm: Arm) -> bool:
    """An analysis by an earlier release has none."""
    return "logits_in_irreps" in arm.analysis


def counts(arm: Arm) -> dict[str, int] | None:
    """None where no run could be judged."""
    if "neurons_in_irreps" not in arm.analysis:
        return None
    return {name: int(np.sum(arm.runs.mechanism == name)) for name in MECHANISMS}


def universality(arm: Arm) -> dict[str, stats.Estimate]:
    if (found := counts(arm)) is None:
        return {}
    shares = {"explained": arm.share(found[REBUILT] + found[IRREPS])}
    if "rebuilt_r2" in arm.analysis:
        shares["rebuilt"] = arm.share(found[REBUILT])
    return shares


def sentences(arm: Arm) -> Iterator[str]:
    """Of runs that all generalised."""
    if (found := counts(arm)) is None:
        if "share" in arm.analysis and not has_verdicts(arm):
            yield (
                "An earlier release analysed these runs, so they have no verdict. To get one, give "
                "this folder to python -m repuniv_jax.analyze."
            )
        return
    if len(arm) == 1:
        verdict = arm.runs.mechanism.item()
        yield f"Its mechanism is '{verdict}': {_MEANINGS[verdict]}."
    else:
        explained = universality(arm)["explained"]
        yield (
            f"Composition through irreps explains {found[REBUILT] + found[IRREPS]} of the "
            f"{len(arm)}: {interval(explained, '.0%')}. A lookup table fails this test."
        )
    if "rebuilt_r2" in arm.analysis:
        yield _about_rebuilding(arm, found[REBUILT])
    if len(arm) > 1 and found[UNEXPLAINED]:
        names = [arm.short_names[x] for x in arm.runs.run[arm.runs.mechanism == UNEXPLAINED]]
        more = ", and more" * (len(names) > _MOST_UNEXPLAINED_NAMED)
        yield f"Accurate, but unexplained: {', '.join(names[:_MOST_UNEXPLAINED_NAMED])}{more}."


def pooled_sentences(arms: Sequence[Arm]) -> Iterator[str]:
    judged = [found for arm in arms if arm.successful and (found := counts(arm.successful))]
    if judged:
        rebuilt, irreps, unexplained = (sum(x[name] for x in judged) for name in MECHANISMS)
        yield (
            f"Composition through irreps explains {rebuilt + irreps} of the "
            f"{rebuilt + irreps + unexplained} that were judged, and {rebuilt} can be rebuilt from "
            "their circuits alone. A lookup table fails both tests."
        )


def table(means: dict[str, stats.Estimate]) -> Table:
    rows = [
        [text, interval(means[name], ".2f"), interval(means[null], ".2f"), what]
        for name, (text, null, what) in _EVIDENCE.items()
        if null in means and np.isfinite(means[name].value)
    ]
    caption = (
        f"Means over runs, with 95% intervals. A run is '{REBUILT}' if {_MEANINGS[REBUILT]}. Short "
        f"of that it is '{IRREPS}' if {_MEANINGS[IRREPS]}: both shares must go at least half of "
        "the way from their null to 1."
    )
    header = ["", "these runs", "null", "the null is"]
    return Table("The evidence on mechanism", header, rows, caption=caption)


def rebuilt_network(
    results: Results | Arm, arm: str | None = None, run: str | None = None
) -> Figure:
    """Draw a real network's logits beside those of the network rebuilt from its circuits.

    By default it takes the run with the median `rebuilt_r2`.
    """
    chosen = (pick_arm if run else pick_successful)(results, arm, needs="rebuilt_logits")
    ranked = chosen.runs.sort_values("rebuilt_r2").run.tolist()
    if (run := run or ranked[len(ranked) // 2]) not in ranked:
        raise InputError(f"Arm {chosen.name} has no run '{run}'. Give one such as {ranked[0]}.")
    found = chosen.analysis.sel(run=run)
    real, rebuilt = (
        found[name].dropna("element", how="all").dropna("shown_pair", how="all").values
        for name in ("real_logits", "rebuilt_logits")
    )
    figure, panels = canvas(1, 3, height=2.9, of=chosen, width_ratios=(4, 4, 3))
    reach = np.abs(real).max(initial=1e-9)
    titles = literal(run, 30), f"rebuilt from {found.rebuilt_numbers.item():.0f} numbers"
    for axes, logits, title in zip(panels, (real, rebuilt), titles, strict=False):
        axes.imshow(logits, "RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
        axes.set(xlabel="answer", ylabel="pair", xticks=[], yticks=[])
        axes.set_title(title, size=10)
    panels[2].axline((0, 0), slope=1, color=GREY, lw=1)
    panels[2].plot(rebuilt.ravel(), real.ravel(), ".", ms=2, color=PALETTE[0], rasterized=True)
    panels[2].set(xlabel="rebuilt logit", ylabel="real logit")
    panels[2].set_title(f"R\N{SUPERSCRIPT TWO} = {found.rebuilt_r2.item():.2f}", size=10)
    return figure


def _about_rebuilding(arm: Arm, rebuilt: int) -> str:
    r2, null, numbers = arm.runs[["rebuilt_r2", "untrained_rebuilt_r2", "rebuilt_numbers"]].median()
    gives = (
        f"{numbers:.0f} numbers give {r2:.0%} of the logits, against {max(0, null):.0%} before "
        "training."
    )
    if len(arm) == 1:
        return f"Rebuilt from its circuits alone, {gives}"
    return f"{rebuilt} can be rebuilt from their circuits alone. In the median run, {gives}"
