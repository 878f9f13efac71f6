"""Which kinds of state the networks of an arm get wrong."""

from collections.abc import Iterator

import pandas as pd

from repuniv_jax.study import Arm, Table, number_text

_FEWEST_MISTAKES_NAMED = 10


def mistakes(arm: Arm) -> pd.DataFrame:
    """A row for each kind of held-out state. Every run meets the same states."""
    wrong, tried = arm.analysis.states_wrong, arm.analysis.states_tried.isel(run=0)
    shares = (wrong / tried).to_pandas()
    return pd.DataFrame(
        {
            "kind": tried.state_kind.values,
            "states": tried.values.astype(int),
            "mistakes": wrong.sum("run").values.astype(int),
            "share_wrong": shares.mean().to_numpy(),
            "worst_share": shares.max().to_numpy(),
        }
    )


def about_mistakes(found: pd.DataFrame) -> Iterator[str]:
    special, plain = found.iloc[:-1], found.iloc[-1]
    frequent = special[special.mistakes >= _FEWEST_MISTAKES_NAMED]
    if len(frequent):
        worst = frequent.loc[frequent.share_wrong.idxmax()]
        yield (
            f"The hardest kind of state is '{worst.kind}': {worst.share_wrong:.2%} are wrong, "
            f"against {number_text(plain.share_wrong, '.2%')} of those of no special kind."
        )


def mistakes_table(found: pd.DataFrame) -> Table:
    rows = [
        [kind, f"{states:,}", f"{count:,}", *(number_text(x, ".2%") for x in shares)]
        for kind, states, count, *shares in found.itertuples(index=False)
    ]
    header = ["kind", "states", "mistakes in all runs", "wrong", "in the worst run"]
    caption = (
        "Held-out states whose next state is not exact, in the runs that learned the step if any "
        "did. A state can be of several kinds."
    )
    return Table("Mistakes by kind of state", header, rows, caption=caption)
