"""What the start of a run decides: neuron by neuron, under a boost, and between twins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import scipy.stats
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from repuniv_jax import stats
from repuniv_jax.groups._report.features import irreps_of, key_table, used_or_key
from repuniv_jax.study import (
    PALETTE,
    SIGNIFICANT,
    Arm,
    InputError,
    Sweeps,
    Table,
    arms_with,
    canvas,
    frame_table,
    interval,
    legend,
    listed,
    literal,
)

ANY_IRREP = "mean of all"
_MOST_NAMED = 3
_MOST_IRREPS_LISTED = 12


def neuron_prediction(arm: Arm) -> pd.DataFrame | None:
    """The mean of each run's own AUC. Runs are the independent units, and neurons are not."""
    if "neuron_auc" not in arm.analysis:
        return None
    rows = []
    for predictor in arm.analysis.predictor.values:
        by_run = arm.analysis.neuron_auc.sel(predictor=predictor, irrep=irreps_of(arm)).to_pandas()
        by_run = by_run.groupby([init for init, _ in arm.seeds]).mean()  # a crossed design repeats
        listed = by_run if by_run.shape[1] <= _MOST_IRREPS_LISTED else {}
        for irrep, values in {ANY_IRREP: by_run.mean(axis=1), **listed}.items():
            if (aucs := values.dropna()).nunique() > 1:
                p = scipy.stats.ttest_1samp(aucs, 0.5).pvalue
                rows.append((predictor, irrep, len(aucs), *stats.mean_interval(aucs, 0, 1), p))
    table = pd.DataFrame(rows, columns=["predictor", "irrep", "runs", "auc", "low", "high", "p"])
    return table.assign(p_holm=stats.holm(table.p))


def prediction_sentences(found: pd.DataFrame) -> Iterator[str]:
    if not (overall := found[found.irrep == ANY_IRREP]).empty:
        best = overall.loc[overall.auc.idxmax()]
        if best.p_holm < SIGNIFICANT and best.auc > 0.5:
            yield (
                "A neuron's first weights help to predict the irrep that it ends in. The AUC is "
                f"{interval((best.auc, best.low, best.high), '.2f')}, where guessing gives 0.5."
            )


def prediction_table(found: pd.DataFrame) -> Table:
    caption = (
        "There are two predictors. Size is how much of the neuron's first weights lies in the "
        "irrep. Drive is how well those weights already work together there."
    )
    columns = {
        "predictor": "",
        "irrep": "",
        "runs": "",
        "auc": "AUC",
        "low": "from",
        "high": "to",
        "p_holm": "",
    }
    return frame_table("Can a neuron's irrep be foreseen?", found, columns, caption)


def dose_series(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Sets of arms that differ only in their boost, by dose."""
    alike = defaultdict(list)
    for arm in arms:
        if arm.setting("boost_irrep") is not None:
            alike[_settings_but(arm, "boost")].append(arm)
    by_dose = [sorted(own, key=lambda arm: arm.setting("boost")) for own in alike.values()]
    return [own for own in by_dose if len({arm.setting("boost") for arm in own}) > 1]


def boosted_share(arm: Arm) -> stats.Estimate:
    """Of the runs that generalised, the share that use the boosted irrep."""
    return arm.successful.share(_boosted_count(arm)[0]) if arm.successful else stats.wilson(0, 0)


def dose_sentences(arms: Sequence[Arm]) -> Iterator[str]:
    for series in dose_series(arms)[:_MOST_NAMED]:
        counts = [
            "{} of {} at {:g}".format(*_boosted_count(arm), arm.setting("boost")) for arm in series
        ]
        irrep = series[0].setting("boost_irrep")
        yield f"As the boost of the irrep {irrep} rises, the runs that use it are {listed(counts)}."


def dose_response(results: Sweeps) -> Figure:
    """Draw how often a boosted irrep is used, and its share of the neurons, against the boost.

    It needs two or more values of `boost`, and shows the runs that generalised, with 95% intervals.
    """
    if not (all_series := dose_series(arms_with("cluster_size", results))):
        raise InputError("This figure needs doses. Sweep boost_irrep=NAME boost=1,2,4.")
    figure, panels = canvas(1, 2, height=3, sharex=True, sharey=True)
    responses = {"runs that use it": boosted_share, "its share of the neurons": _neuron_share}
    for axes, (title, response) in zip(panels, responses.items(), strict=True):
        for series, colour in zip(all_series, PALETTE, strict=False):
            doses = [arm.setting("boost") for arm in series]
            values, low, high = np.transpose([response(arm) for arm in series])
            name = series[0].setting("boost_irrep") if len(all_series) == 1 else series[0].label
            axes.plot(doses, values, "o-", ms=5, color=colour, label=literal(name))
            axes.vlines(doses, low, high, color=colour, alpha=0.45, lw=2)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_xticks(doses, [f"{dose:g}" for dose in doses])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlabel="boost", ylim=(-0.04, 1.04))
        axes.set_title(title, size="medium")
    legend(figure, panels[0])
    return figure


def twins(arms: Sequence[Arm]) -> pd.DataFrame:
    """For arms that differ only by `init_noise`, how often a seed's two runs end alike."""
    quiet = {_settings_but(x, "init_noise"): x for x in arms if not x.settings.get("init_noise")}
    rows = []
    for noisy in arms:
        plain = quiet.get(_settings_but(noisy, "init_noise"), noisy)
        if plain is noisy or not (plain.successful and noisy.successful):
            continue
        sets = [_key_sets(arm.successful) for arm in (plain, noisy)]
        if shared := [seeds for seeds in sets[0] if seeds in sets[1]]:
            same = sum(sets[0][seeds] == sets[1][seeds] for seeds in shared)
            strangers = stats.agreement(sets[0].values())
            counts = same, len(shared), *stats.wilson(same, len(shared)), *strangers
            rows.append((plain.name, noisy.name, noisy.settings["init_noise"], *counts))
    columns = ["arm", "twin", "noise", "same", "pairs", "share", "low", "high"]
    return pd.DataFrame(rows, columns=[*columns, "strangers", "strangers_low", "strangers_high"])


def twin_sentences(arms: Sequence[Arm]) -> Iterator[str]:
    for row in twins(arms).head(_MOST_NAMED).itertuples():
        strangers = interval((row.strangers, row.strangers_low, row.strangers_high), ".0%")
        yield (
            f"Twins start from the same weights, apart from noise of {row.noise:g}. They end with "
            f"the same key irreps for {row.same} of {row.pairs} seeds, or "
            f"{interval((row.share, row.low, row.high), '.0%')}. For two different seeds it is "
            f"{strangers}."
        )


def _settings_but(arm: Arm, name: str) -> tuple:
    return tuple((key, str(value)) for key, value in sorted(arm.settings.items()) if key != name)


def _key_sets(arm: Arm) -> dict[tuple, tuple]:
    return dict(zip(arm.seeds, key_table(arm).itertuples(index=False, name=None), strict=True))


def _boosted_count(arm: Arm) -> tuple[int, int]:
    if not arm.successful:
        return 0, 0
    used = used_or_key(arm.successful).get(arm.setting("boost_irrep"), [])
    return int(np.sum(used)), len(arm.successful)


def _neuron_share(arm: Arm) -> stats.Estimate:
    sizes = arm.analysis.cluster_size.sel(run=list(arm.successful.runs.run))
    return stats.mean_interval(
        sizes.sel(irrep=arm.setting("boost_irrep")) / sizes.sum("irrep"), 0, 1
    )
