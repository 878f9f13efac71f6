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
    listed,
    literal,
    pick_arm,
    pick_successful,
)

_EVIDENCE = {
    "rebuilt_r2": (
        "logits that the rebuilt copy gives",
        "untrained_rebuilt_r2",
        "untrained networks",
    ),
    "logits_in_irreps": (
        "logits that lie in a few irreps",
        "null_logits_in_irreps",
        "a lookup table",
    ),
    "neurons_in_irreps": (
        "a neuron's response that lies in one irrep",
        "null_neurons_in_irreps",
        "shuffled elements",
    ),
    "coset_explained": (
        "a neuron's response that cosets explain",
        "null_coset_explained",
        "random directions",
    ),
}
AVERAGED = tuple(name for own, (_, null, _) in _EVIDENCE.items() for name in (own, null))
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


def answer(arms: Sequence[Arm]) -> Iterator[str]:
    """Of runs that all generalised."""
    judged = [arm for arm in arms if counts(arm)]
    if not judged:
        if any("share" in arm.analysis and not has_verdicts(arm) for arm in arms):
            yield (
                "An earlier release analysed these runs, so they have no verdict. To get one, give "
                "this folder to python -m repuniv_jax.analyze."
            )
        return
    runs = sum(map(len, judged))
    explained = runs - sum(arm.runs.mechanism.eq(UNEXPLAINED).sum() for arm in judged)
    method = "by turning the elements into small matrices, called irreps, and multiplying those"
    if runs == 1:
        yield f"It does it {method}." if explained else f"It is not shown to do it {method}."
        return
    if not explained:
        yield f"None of the {runs} is shown to do it {method}."
        return
    who = "All of them" if explained == sum(map(len, arms)) else f"{explained} of the {runs}"
    sentence = f"{who} {'do' if explained > 1 else 'does'} it {method}."
    if len(judged) == 1:
        _, low, high = judged[0].share(explained)
        sentence += f" With other seeds, expect {low:.0%} to {high:.0%} to do so."
    if explained < runs:
        sentence += f" Our tests cannot explain the other {runs - explained}."
    yield sentence


def sentences(arm: Arm) -> Iterator[str]:
    if (found := counts(arm)) is None:
        return
    yield (
        "Chughtai, Chan and Nanda (2023) call the method group composition via representations, or "
        "GCR. The embeddings look up the matrices of a and b in a few irreps. The neurons multiply "
        "them, and each answer is scored by how well its own matrix fits the product."
    )
    yield (
        "A network passes our test if its logits and its neurons keep to a few irreps, or if it "
        f"can be rebuilt from its circuits. A lookup table fails. Here "
        f"{found[REBUILT] + found[IRREPS]} of {len(arm)} pass."
    )
    if len(arm) > 1 and found[UNEXPLAINED]:
        names = [arm.short_names[x] for x in arm.runs.run[arm.runs.mechanism == UNEXPLAINED]]
        more = ["more"] * (len(names) > _MOST_UNEXPLAINED_NAMED)
        yield (
            "These are accurate, but unexplained: "
            f"{listed(names[:_MOST_UNEXPLAINED_NAMED] + more)}."
        )


def about_rebuilding(arm: Arm) -> Iterator[str]:
    if "rebuilt_r2" not in arm.analysis or (found := counts(arm)) is None:
        return
    r2, null, numbers = arm.runs[["rebuilt_r2", "untrained_rebuilt_r2", "rebuilt_numbers"]].median()
    yield (
        "We read each network's circuits from its weights, and build a new network from that "
        f"description alone. For the median run, the description has {numbers:.0f} numbers, and "
        f"the copy gives {r2:.0%} of the real logits. For untrained networks it gives "
        f"{max(0, null):.0%}. In {found[REBUILT]} of {len(arm)} it gives at least "
        f"{LEAST_REBUILT_R2:.0%}, and those are called rebuilt."
    )


def pooled_sentences(arms: Sequence[Arm]) -> Iterator[str]:
    judged = [found for arm in arms if arm.successful and (found := counts(arm.successful))]
    if judged:
        rebuilt, irreps, unexplained = (sum(x[name] for x in judged) for name in MECHANISMS)
        yield (
            f"Of {rebuilt + irreps + unexplained} networks that were judged, {rebuilt} can be "
            f"rebuilt from their circuits alone. Another {irreps} keep to a few irreps, in their "
            "logits and in their neurons. A lookup table fails both tests."
        )


def table(means: dict[str, stats.Estimate]) -> Table:
    rows = [
        [text, interval(means[name], ".2f"), interval(means[null], ".2f"), what]
        for name, (text, null, what) in _EVIDENCE.items()
        if null in means and np.isfinite(means[name].value)
    ]
    caption = (
        "These are means over the runs. To keep to a few irreps, a network's logits and its "
        "neurons must both be over half of the way from their null to 1."
    )
    header = ["share of", "these runs", "null", "the null is"]
    return Table("The evidence", header, rows, caption=caption)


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
        axes.set_title(title, size="medium")
    panels[2].axline((0, 0), slope=1, color=GREY, lw=1)
    panels[2].plot(rebuilt.ravel(), real.ravel(), ".", ms=2, color=PALETTE[0], rasterized=True)
    panels[2].set(xlabel="rebuilt logit", ylabel="real logit")
    panels[2].set_title(f"R\N{SUPERSCRIPT TWO} = {found.rebuilt_r2.item():.2f}", size="medium")
    return figure
