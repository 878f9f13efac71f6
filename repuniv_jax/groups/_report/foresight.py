"""What the start of a run decides: whether it foretells the end, a head start, and twins."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy
from matplotlib.figure import Figure

from repuniv_jax import stats
from repuniv_jax.groups._report.features import by_irrep, irreps_of, key_table, used_or_key
from repuniv_jax.groups._report.statistics import AmongGeneralised
from repuniv_jax.stats._shared import representatives
from repuniv_jax.study import (
    PALETTE,
    SIGNIFICANT,
    Arm,
    Drawing,
    InputError,
    Part,
    Question,
    Sweeps,
    Table,
    arms_with,
    canvas,
    frame_table,
    interval,
    legend,
    listed,
)
from repuniv_jax.study._shared_reporting import (
    curve_with_intervals,
    interval_in,
    mark_levels,
    share_axis,
)

_EARLY_SHARE_OF_MEDIAN = 0.1
_ANY_IRREP = "mean of all"
_MOST_NAMED = 3
_MOST_IRREPS_LISTED = 12


def statistics(arm: Arm) -> dict[str, Any]:
    """This finding's fields of `AmongGeneralised`."""
    found = {}
    if arm.has_history:
        found["prediction"] = _prediction(arm)
    if arm.is_crossed:
        found["init_against_split"] = init_against_split(arm)
    if "neuron_auc" in arm.analysis:
        found["neuron_prediction"] = _neuron_prediction(arm)
    return found


def _prediction(arm: Arm) -> pd.DataFrame:
    """Whether an irrep's presence at step 0, or its early similarity, foretells that it is key."""
    horizon = min(arm.survival("grok_step").median.value, arm.column("final_step").max())
    if arm.is_crossed:
        arm = _whole_block(arm)
    elif arm.diverged < len(arm):
        arm = arm.where(~arm.runs.diverged.values)
    curves = arm.results.metrics.similarity.sel(run=list(arm.runs.run), irrep=irreps_of(arm))
    curves = curves.sel(step=arm.metrics.train_acc.dropna("step").step)  # that all runs have
    early = curves.sel(step=_EARLY_SHARE_OF_MEDIAN * horizon, method="ffill")
    key = key_table(arm)
    inits = np.array([init for init, _ in arm.seeds])
    rows = []
    for irrep in irreps_of(arm):
        sources = {"early similarity": (int(early.step), early.sel(irrep=[irrep]).values)}
        if "initial_share" in arm.analysis:
            shares = arm.analysis.initial_share.sel(irrep=irrep).values
            sources["initial weights"] = (0, np.hstack([curves.sel(step=0, irrep=[irrep]), shares]))
        for source, (step, features) in sources.items():
            found = stats.cross_validated_auc(features, key[irrep].values, inits)
            if found:
                rows.append((irrep, source, step, *found))
    columns = ["irrep", "predictor", "step", "auc", "chance_low", "chance_high", "p"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=stats.holm(table.p))


def init_against_split(arm: Arm) -> pd.DataFrame:
    arm = _whole_block(arm)
    key = key_table(arm)
    shape = [len(set(seeds)) for seeds in zip(*arm.seeds, strict=True)]
    outcomes = {
        "key irreps": key.to_numpy(float),
        "similarities": by_irrep(arm, "similarity").to_numpy(),
        "grok step": np.fmin(arm.column("grok_step"), arm.column("final_step")),
        **{irrep: key[irrep].to_numpy(float) for irrep in irreps_of(arm)},
    }
    rows = []
    for outcome, values in outcomes.items():
        found = stats.variance_shares(values.reshape(*shape, -1))
        if found:
            rows.append((outcome, "initialisation", *found.rows, found.p_rows))
            rows.append((outcome, "split", *found.columns, found.p_columns))
    table = pd.DataFrame(rows, columns=["outcome", "factor", "share", "low", "high", "p"])
    return table.assign(p_holm=stats.holm(table.p), runs=len(arm))


def _whole_block(arm: Arm) -> Arm:
    """Of a crossed design with gaps, what is left after dropping the seeds with the most gaps."""
    inits, splits = map(np.array, zip(*arm.seeds, strict=True))
    present = pd.crosstab(inits, splits)
    while not present.all(axis=None):
        by_init, by_split = present.mean(axis=1), present.mean(axis=0)
        if by_init.min() <= by_split.min():
            present = present.drop(index=by_init.idxmin())
        else:
            present = present.drop(columns=by_split.idxmin())
    return arm.where(np.isin(inits, present.index) & np.isin(splits, present.columns))


def _neuron_prediction(arm: Arm) -> pd.DataFrame:
    """The mean of each run's own AUC. Runs are the independent units, and neurons are not."""
    same_start = representatives([init for init, _ in arm.seeds])
    rows = []
    for predictor in arm.analysis.predictor.values:
        by_run = arm.analysis.neuron_auc.sel(predictor=predictor, irrep=irreps_of(arm)).to_pandas()
        by_start = by_run.groupby(same_start).mean()
        by_name = {_ANY_IRREP: by_start.mean(axis=1)}
        if by_start.shape[1] <= _MOST_IRREPS_LISTED:
            by_name |= by_start.items()
        for irrep, values in by_name.items():
            aucs = values.dropna()
            if aucs.nunique() > 1:
                p = scipy.stats.ttest_1samp(aucs, 0.5).pvalue
                rows.append((predictor, irrep, len(aucs), *stats.mean_interval(aucs, 0, 1), p))
    table = pd.DataFrame(rows, columns=["predictor", "irrep", "runs", "auc", "low", "high", "p"])
    return table.assign(p_holm=stats.holm(table.p))


def part(arm: Arm, found: AmongGeneralised) -> Part:
    said: list[str] = []
    tables = []
    if found.prediction is not None:
        tables.append(_runs_table(found.prediction))
    if found.neuron_prediction is not None:
        said += _about_neurons(found.neuron_prediction)
        tables.append(_neurons_table(found.neuron_prediction))
    if found.init_against_split is not None:
        said += _about_seeds(found.init_against_split)
        tables.append(_seeds_table(found.init_against_split))
    title = "Can the outcome be foreseen?"
    return Part(Question.WHEN, title, said, tables=tables, is_folded=not arm.is_crossed)


def _about_neurons(found: pd.DataFrame) -> Iterator[str]:
    overall = found[found.irrep == _ANY_IRREP]
    if overall.empty:
        return
    best = overall.loc[overall.auc.idxmax()]
    if best.p_holm < SIGNIFICANT and best.auc > 0.5:
        yield (
            "A neuron's first weights help to predict the irrep that it ends in. The AUC is "
            f"{interval((best.auc, best.low, best.high), '.2f')}, where guessing gives 0.5."
        )


def _about_seeds(found: pd.DataFrame) -> Iterator[str]:
    rows = found[found.outcome == "key irreps"].set_index("factor")
    if rows.empty:
        return
    init, split = (interval_in(rows.loc[x], "share", ".0%") for x in ("initialisation", "split"))
    yield (
        f"The first weights explain {init} of the differences in key irreps between "
        f"{rows.runs.iloc[0]} runs. The choice of training pairs explains {split}."
    )


def _runs_table(found: pd.DataFrame) -> Table:
    columns = dict.fromkeys(["irrep", "predictor", "step"], "")
    columns |= {"auc": "AUC", "chance_high": "luck reaches", "p_holm": ""}
    caption = (
        "Each row tries to predict whether a run ends with an irrep, from what is known at one "
        "step. An AUC counts only if it is above what luck reaches with this many runs."
    )
    return frame_table("Can a run's irreps be foreseen?", found, columns, caption)


def _neurons_table(found: pd.DataFrame) -> Table:
    columns = dict.fromkeys(["predictor", "irrep", "runs"], "")
    columns |= {"auc": "AUC", "low": "from", "high": "to", "p_holm": ""}
    caption = (
        "There are two predictors. Size is how much of the neuron's first weights lies in the "
        "irrep. Drive is how well those weights already work together there."
    )
    return frame_table("Can a neuron's irrep be foreseen?", found, columns, caption)


def _seeds_table(found: pd.DataFrame) -> Table:
    columns = ["outcome", "factor", "runs", "share", "p_holm"]
    caption = "A share is of the variance between runs. Any value within its interval is possible."
    return frame_table("How much each seed decides", found, columns, caption)


def doses_part(arms: Sequence[Arm]) -> Part:
    return Part(Question.WHEN, "A head start for one irrep", list(about_doses(arms)), DOSES)


def _dose_series(arms: Sequence[Arm]) -> list[list[Arm]]:
    """Sets of arms that differ only in their boost, by dose."""
    alike = defaultdict(list)
    for arm in arms:
        if arm.setting("boost_irrep") is not None:
            alike[_settings_but(arm, "boost")].append(arm)
    by_dose = [sorted(own, key=lambda arm: arm.setting("boost")) for own in alike.values()]
    return [own for own in by_dose if len({arm.setting("boost") for arm in own}) > 1]


def _settings_but(arm: Arm, name: str) -> tuple:
    return tuple((key, str(value)) for key, value in sorted(arm.settings.items()) if key != name)


def _boosted_count(arm: Arm) -> tuple[int, int]:
    if not arm.successful:
        return 0, 0
    used = used_or_key(arm.successful).get(arm.setting("boost_irrep"), [])
    return int(np.sum(used)), len(arm.successful)


def _boosted_share(arm: Arm) -> stats.Estimate:
    """Of the runs that generalised, the share that use the boosted irrep."""
    using, _ = _boosted_count(arm)
    return arm.successful.share(using)


def _neuron_share(arm: Arm) -> stats.Estimate:
    sizes = arm.analysis.cluster_size.sel(run=list(arm.successful.runs.run))
    boosted = sizes.sel(irrep=arm.setting("boost_irrep"))
    return stats.mean_interval(boosted / sizes.sum("irrep"), 0, 1)


def about_doses(arms: Sequence[Arm]) -> Iterator[str]:
    for series in _dose_series(arms)[:_MOST_NAMED]:
        counts = [
            "{} of {} at {:g}".format(*_boosted_count(arm), arm.setting("boost")) for arm in series
        ]
        irrep = series[0].setting("boost_irrep")
        yield f"As the boost of the irrep {irrep} rises, the runs that use it are {listed(counts)}."


def dose_response(results: Sweeps) -> Figure:
    """Draw how often a boosted irrep is used, and its share of the neurons, against the boost.

    It needs two or more values of `boost`, and shows the runs that generalised, with 95% intervals.
    """
    all_series = _dose_series(arms_with(DOSES.needs, results))
    if not all_series:
        raise InputError("This figure needs doses. Sweep boost_irrep=NAME boost=1,2,4.")
    figure, panels = canvas(1, 2, height=3, sharex=True, sharey=True)
    responses = {"runs that use it": _boosted_share, "its share of the neurons": _neuron_share}
    for axes, (title, response) in zip(panels, responses.items(), strict=True):
        for series, colour in zip(all_series, PALETTE, strict=False):
            doses = [arm.setting("boost") for arm in series]
            name = series[0].setting("boost_irrep")
            if len(all_series) > 1:
                name = series[0].label
            curve_with_intervals(axes, doses, [response(arm) for arm in series], colour, name)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        mark_levels(axes, doses, "g")
        share_axis(axes)
        axes.set_xlabel("boost")
        axes.set_title(title, size="medium")
    legend(figure, panels[0])
    return figure


DOSES: Drawing = Drawing(
    "Dose and response",
    dose_response,
    "One irrep's part of the first embeddings was multiplied by the boost. Each point is for the "
    "runs of one arm that generalised, and its bar is its interval.",
    needs="cluster_size",
    across_arms=True,
    when=lambda sweeps: bool(_dose_series(arms_with(DOSES.needs, sweeps))),
    shows_mechanism=True,
)


def twins(arms: Sequence[Arm]) -> pd.DataFrame:
    """For arms that differ only by `init_noise`, how often a seed's two runs end alike."""
    quiet = {_settings_but(x, "init_noise"): x for x in arms if not x.settings.get("init_noise")}
    rows = []
    for noisy in arms:
        plain = quiet.get(_settings_but(noisy, "init_noise"), noisy)
        if plain is noisy or not (plain.successful and noisy.successful):
            continue
        plain_sets, noisy_sets = _key_sets(plain.successful), _key_sets(noisy.successful)
        shared = plain_sets.keys() & noisy_sets.keys()
        if shared:
            same = sum(plain_sets[seeds] == noisy_sets[seeds] for seeds in shared)
            strangers = stats.agreement(plain_sets.values())
            counts = same, len(shared), *stats.wilson(same, len(shared)), *strangers
            rows.append((plain.name, noisy.name, noisy.settings["init_noise"], *counts))
    columns = ["arm", "twin", "noise", "same", "pairs", "share", "low", "high"]
    return pd.DataFrame(rows, columns=[*columns, "strangers", "strangers_low", "strangers_high"])


def _key_sets(arm: Arm) -> dict[tuple, tuple]:
    return dict(zip(arm.seeds, key_table(arm).itertuples(index=False, name=None), strict=True))


def twins_part(arms: Sequence[Arm]) -> Part:
    said = [
        f"Twins start from the same weights, apart from noise of {row['noise']:g}. They end with "
        f"the same key irreps for {row['same']} of {row['pairs']} seeds, or "
        f"{interval_in(row, 'share', '.0%')}. For two different seeds it is "
        f"{interval_in(row, 'strangers', '.0%')}."
        for row in twins(arms).head(_MOST_NAMED).to_dict("records")
    ]
    return Part(Question.WHEN, "Twins", said)
