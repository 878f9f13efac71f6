"""Whether the runs multiply with irreps: verdicts, rebuilt networks, ablations and neurons."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._analysis.definitions import (
    ABLATIONS,
    IRREPS,
    LEAST_REBUILT_R2,
    MECHANISMS,
    REBUILT,
    UNEXPLAINED,
)
from repuniv_jax.groups._analysis.older import has_verdicts
from repuniv_jax.groups._report.features import by_irrep, irreps_of
from repuniv_jax.study import (
    GREY,
    PALETTE,
    Arm,
    Drawing,
    InputError,
    Part,
    Question,
    Results,
    Table,
    canvas,
    colours,
    interval,
    label_ticks,
    legend,
    listed,
    literal,
    pick_arm,
    pick_successful,
)
from repuniv_jax.study._shared_reporting import drop_crowded_ticks, successful_of


class _Evidence(NamedTuple):
    share_of: str
    null: str  # its column
    null_is: str


_EVIDENCE = {
    "rebuilt_r2": _Evidence(
        "logits that the rebuilt copy gives", "untrained_rebuilt_r2", "untrained networks"
    ),
    "logits_in_irreps": _Evidence(
        "logits that lie in a few irreps", "null_logits_in_irreps", "a lookup table"
    ),
    "neurons_in_irreps": _Evidence(
        "a neuron's response that lies in one irrep", "null_neurons_in_irreps", "shuffled elements"
    ),
    "coset_explained": _Evidence(
        "a neuron's response that cosets explain", "null_coset_explained", "random directions"
    ),
}
AVERAGED = tuple(name for column, evidence in _EVIDENCE.items() for name in (column, evidence.null))
_METHOD = "by turning the elements into small matrices, called irreps, and multiplying those"
_TITLE = "They multiply with irreps"
_MOST_UNEXPLAINED_NAMED = 4
_TINY = 1e-12


def counts(arm: Arm) -> dict[str, int] | None:
    """None where no run could be judged."""
    if "neurons_in_irreps" not in arm.analysis:
        return None
    return {name: int(np.sum(arm.runs.mechanism == name)) for name in MECHANISMS}


def universality(arm: Arm) -> dict[str, stats.Estimate]:
    found = counts(arm)
    if found is None:
        return {}
    shares = {"explained": arm.share(found[REBUILT] + found[IRREPS])}
    if "rebuilt_r2" in arm.analysis:
        shares["rebuilt"] = arm.share(found[REBUILT])
    return shares


def answer(arms: Sequence[Arm]) -> Iterator[str]:
    """Of runs that all generalised."""
    judged = [arm for arm in arms if counts(arm)]
    if judged:
        yield _how_many_do_it(judged, sum(map(len, arms)))
    elif any("share" in arm.analysis and not has_verdicts(arm.analysis) for arm in arms):
        yield (
            "An earlier release analysed these runs, so they have no verdict. To get one, give "
            "this folder to python -m repuniv_jax.analyze."
        )


def _how_many_do_it(judged: Sequence[Arm], generalised: int) -> str:
    runs = sum(map(len, judged))
    explained = runs - sum(arm.runs.mechanism.eq(UNEXPLAINED).sum() for arm in judged)
    if runs == 1 and explained:
        return f"It does it {_METHOD}."
    if runs == 1:
        return f"It is not shown to do it {_METHOD}."
    if not explained:
        return f"None of the {runs} is shown to do it {_METHOD}."
    who = "All of them" if explained == generalised else f"{explained} of the {runs}"
    verb = "do" if explained > 1 else "does"
    sentence = f"{who} {verb} it {_METHOD}."
    if len(judged) == 1:
        _, low, high = judged[0].share(explained)
        sentence += f" With other seeds, expect {low:.0%} to {high:.0%} to do so."
    if explained < runs:
        sentence += f" Our tests cannot explain the other {runs - explained}."
    return sentence


def verdicts_part(arm: Arm, means: Mapping[str, stats.Estimate]) -> Part:
    tables = []
    if has_verdicts(arm.analysis):
        tables.append(_evidence_table(means))
    return Part(Question.HOW, _TITLE, list(_about_verdicts(arm)), tables=tables)


def _about_verdicts(arm: Arm) -> Iterator[str]:
    found = counts(arm)
    if found is None:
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
        if len(names) > _MOST_UNEXPLAINED_NAMED:
            names[_MOST_UNEXPLAINED_NAMED:] = ["more"]
        yield f"These are accurate, but unexplained: {listed(names)}."


def _evidence_table(means: Mapping[str, stats.Estimate]) -> Table:
    rows = [
        [share_of, interval(means[name], ".2f"), interval(means[null], ".2f"), null_is]
        for name, (share_of, null, null_is) in _EVIDENCE.items()
        if null in means and np.isfinite(means[name].value)
    ]
    caption = (
        "These are means over the runs. To keep to a few irreps, a network's logits and its "
        "neurons must both be over half of the way from their null to 1."
    )
    header = ["share of", "these runs", "null", "the null is"]
    return Table("The evidence", header, rows, caption=caption)


def pooled_verdicts_part(arms: Sequence[Arm]) -> Part:
    judged = list(filter(None, map(counts, successful_of(arms))))
    if not judged:
        return Part(Question.HOW, _TITLE)
    rebuilt, irreps, unexplained = (sum(found[name] for found in judged) for name in MECHANISMS)
    sentence = (
        f"Of {rebuilt + irreps + unexplained} networks that were judged, {rebuilt} can be "
        f"rebuilt from their circuits alone. Another {irreps} keep to a few irreps, in their "
        "logits and in their neurons. A lookup table fails both tests."
    )
    return Part(Question.HOW, _TITLE, [sentence])


def rebuilding_part(arm: Arm) -> Part:
    said = list(_about_rebuilding(arm))
    return Part(Question.HOW, "A few numbers can stand for a network", said, _REBUILT_NETWORK)


def _about_rebuilding(arm: Arm) -> Iterator[str]:
    found = counts(arm)
    if found is None or "rebuilt_r2" not in arm.analysis:
        return
    r2, null, numbers = arm.runs[["rebuilt_r2", "untrained_rebuilt_r2", "rebuilt_numbers"]].median()
    yield (
        "We read each network's circuits from its weights, and build a new network from that "
        f"description alone. For the median run, the description has {numbers:.0f} numbers, and "
        f"the copy gives {r2:.0%} of the real logits. For untrained networks it gives "
        f"{max(0, null):.0%}. In {found[REBUILT]} of {len(arm)} it gives at least "
        f"{LEAST_REBUILT_R2:.0%}, and those are called rebuilt."
    )


def rebuilt_network(
    results: Results | Arm, arm: str | None = None, run: str | None = None
) -> Figure:
    """Draw a real network's logits beside those of the network rebuilt from its circuits.

    By default it takes the run with the median `rebuilt_r2`.
    """
    pick = pick_arm if run else pick_successful
    chosen = pick(results, arm, needs=_REBUILT_NETWORK.needs)
    ranked = chosen.runs.sort_values("rebuilt_r2").run.tolist()
    run = run or ranked[len(ranked) // 2]
    if run not in ranked:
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


_REBUILT_NETWORK = Drawing(
    "A real network and its rebuilt one",
    rebuilt_network,
    "On the left are a typical network's logits for some pairs, where red is high. In the middle "
    "are those of its rebuilt copy. On the right, each dot is one logit, and it lies on the line "
    "if the two agree.",
    needs="rebuilt_logits",
    shows_mechanism=True,
)


def ablations_part(arm: Arm) -> Part:
    said = []
    if _ABLATED.needs in arm.analysis:
        loss = arm.analysis.ablated_loss.median("run").to_series()
        said.append(
            f"The median run has a loss of {loss.baseline:.2g} on all pairs. With its key irreps "
            f"removed from its logits, that becomes {loss.logits_removed:.2g}. With nothing but "
            f"those irreps, it is {loss.logits_only:.2g}."
        )
    return Part(Question.HOW, "Do they need those irreps?", said, _ABLATED)


def ablations(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw the loss under each ablation of a run's key irreps."""
    chosen = pick_successful(results, arm, needs=_ABLATED.needs)
    losses = chosen.analysis.ablated_loss.to_pandas().clip(lower=_TINY)
    figure, axes = canvas(height=3.8, of=chosen)
    spread = np.linspace(-0.2, 0.2, len(losses) + 2)[1:-1]
    known = [name for name in ABLATIONS if losses[name].notnull().any()]
    for row, name in enumerate(known):
        axes.plot(losses[name], row + spread, "o", ms=4, color=PALETTE[0], alpha=0.5, mew=0)
        axes.vlines(losses[name].median(), row - 0.35, row + 0.35, color="black")
    order = chosen.setting("group").order
    blind_guess = np.log(order)
    if chosen.setting("loss") == "mse":
        blind_guess = (order - 1) / order**2
    axes.axvline(blind_guess, color=GREY, ls=":")
    axes.set_yticks(range(len(known)), [ABLATIONS[name] for name in known], fontsize="small")
    axes.set(xscale="log", xlabel="loss on all pairs")
    drop_crowded_ticks(axes.xaxis)
    low, high = axes.get_xlim()
    axes.set_xlim(min(low, 0.1), max(high, 10))  # a narrow log axis crowds its labels
    axes.invert_yaxis()
    return figure


_ABLATED = Drawing(
    "Ablations",
    ablations,
    "Each row is one ablation of the key irreps. A dot is one run's loss after it, and the bar is "
    "their median. Further right is worse, and the dotted line is a blind guess.",
    needs="ablated_loss",
    shows_mechanism=True,
)


def neuron_clusters(results: Results | Arm, arm: str | None = None) -> Figure:
    """Draw each run's neurons by irrep."""
    chosen = pick_successful(results, arm, needs=_CLUSTERS.needs)
    sizes = by_irrep(chosen, "cluster_size").assign(dead=chosen.column("dead_neurons"))
    sizes = sizes.sort_values(list(sizes.sum().nlargest(2).index), ascending=False)
    palette = colours(irreps_of(chosen)) | {"dead": "#CCCCCC"}
    named = sizes.sum().nlargest(14).index
    figure, axes = canvas(height=3.8, of=chosen)
    below = np.zeros(len(sizes))
    for name, heights in sizes.loc[:, sizes.any()].items():
        style = {"color": palette[str(name)], "edgecolor": "white", "lw": 0.3}
        bars = axes.bar(range(len(sizes)), heights, bottom=below, **style)
        if name in named:
            bars.set_label(name)
        below += heights.to_numpy()
    names = [chosen.short_names[run] for run in sizes.index]
    label_ticks(axes.xaxis, names, upright_up_to=5)
    axes.set(ylabel="neurons", xlim=(-1, len(sizes)))
    legend(figure, axes)
    return figure


_CLUSTERS = Drawing(
    "Neuron clusters",
    neuron_clusters,
    "Each bar is one run. Its neurons are coloured by the irrep that they mostly work in, and a "
    "dead neuron never fires.",
    needs="cluster_size",
    shows_mechanism=True,
)
NEURONS_PART = Part(Question.HOW, "How the neurons are shared out", (), _CLUSTERS, is_folded=True)
