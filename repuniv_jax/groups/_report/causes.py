"""What decides when a run groks, and which irreps it ends on."""

import numpy as np
import pandas as pd

from repuniv_jax import stats
from repuniv_jax.groups._report.features import by_irrep, irreps_of, key_table
from repuniv_jax.study import Arm

_EARLY_SHARE_OF_MEDIAN = 0.1


def prediction(arm: Arm) -> pd.DataFrame:
    """Whether an irrep's presence at step 0, or its early similarity, foretells that it is key."""
    horizon = min(arm.survival("grok_step").median.value, arm.column("final_step").max())
    arm = _whole_block(arm) if arm.is_crossed else arm.where(~arm.runs.diverged.values) or arm
    curves = arm.results.metrics.similarity.sel(run=list(arm.runs.run), irrep=irreps_of(arm))
    curves = curves.sel(step=arm.metrics.train_acc.dropna("step").step)  # that all runs have
    early = curves.sel(step=_EARLY_SHARE_OF_MEDIAN * horizon, method="ffill")
    key, inits, rows = key_table(arm), np.array([init for init, _ in arm.seeds]), []
    for irrep in irreps_of(arm):
        sources = {"early similarity": (int(early.step), early.sel(irrep=[irrep]).values)}
        if "initial_share" in arm.analysis:
            shares = arm.analysis.initial_share.sel(irrep=irrep).values
            sources["initial weights"] = (0, np.hstack([curves.sel(step=0, irrep=[irrep]), shares]))
        for source, (step, features) in sources.items():
            found = stats.cross_validated_auc(features, key[irrep].values, inits)
            rows += [(irrep, source, step, *found)] if found else []
    columns = ["irrep", "predictor", "step", "auc", "chance_low", "chance_high", "p"]
    table = pd.DataFrame(rows, columns=columns)
    return table.assign(p_holm=stats.holm(table.p))


def init_against_split(arm: Arm) -> pd.DataFrame:
    arm = _whole_block(arm)
    key, shape = key_table(arm), [len(set(seeds)) for seeds in zip(*arm.seeds, strict=True)]
    outcomes = {
        "key irreps": key.to_numpy(float),
        "similarities": by_irrep(arm, "similarity").to_numpy(),
        "grok step": np.fmin(arm.column("grok_step"), arm.column("final_step")),
        **{irrep: key[irrep].to_numpy(float) for irrep in irreps_of(arm)},
    }
    rows = []
    for outcome, values in outcomes.items():
        if found := stats.variance_shares(values.reshape(*shape, -1)):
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
