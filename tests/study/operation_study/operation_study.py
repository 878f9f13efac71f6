"""Learning the table of a binary operation modulo p.

In a*a + b, the elements a and -a are twins: their rows of the table are equal. Does a network
find that out, and give them one embedding?
"""

from collections.abc import Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int, PRNGKeyArray
from matplotlib.figure import Figure

from repuniv_jax import stats, study
from repuniv_jax.study import Arm, Data, Measures, Params, setting

OPERATIONS = {
    "square_add": lambda a, b: a * a + b,
    "cube_add": lambda a, b: a * a * a + b,
    "add": lambda a, b: a + b,
}


@dataclass(frozen=True)
class OperationTask(study.Settings):
    """One network and its problem. Each field is a setting, which a comma list sweeps."""

    operation: str = setting("square_add", study.choice(*OPERATIONS), ", ".join(OPERATIONS))
    p: int = setting(31, study.integer(3, 251), "the modulus")
    width: int = setting(128, study.integer(1, 4096), "neurons")
    train_frac: float = setting(0.7, study.number(0.2, 0.8), "share of the table to train on")

    goal = study.Goal("generalised", "test_acc", 0.99)

    @property
    def table(self) -> Int[np.ndarray, "p p"]:
        return OPERATIONS[self.operation](*np.indices((self.p, self.p))) % self.p

    def init(self, init_key: PRNGKeyArray, data_key: PRNGKeyArray) -> tuple[Params, Data]:
        W_a, W_b, W_U = jax.random.normal(init_key, (3, self.p, self.width)) / self.width**0.5
        ranks = jax.random.permutation(data_key, self.p**2).reshape(self.p, self.p)
        is_trained = ranks < int(self.train_frac * self.p**2)
        return {"W_a": W_a, "W_b": W_b, "W_U": W_U}, {"is_trained": is_trained}

    def logits(self, params: Params) -> Float[Array, "p p p"]:
        return jax.nn.relu(params["W_a"][:, None] + params["W_b"]) @ params["W_U"].T

    def loss(
        self, params: Params, data: Data, key: PRNGKeyArray, step: Int[Array, ""]
    ) -> Float[Array, ""]:
        return self.measure(params, data)["train_loss"]

    def measure(self, params: Params, data: Data) -> Measures:
        """Recorded during training. Scalars become columns of runs.csv."""
        logits, table, is_trained = self.logits(params), jnp.array(self.table), data["is_trained"]
        losses = study.cross_entropy(logits, table)
        return {
            "train_loss": losses.mean(where=is_trained),
            "test_loss": losses.mean(where=~is_trained),
            "test_acc": (logits.argmax(-1) == table).mean(where=~is_trained),
        }

    def analyse(self, trained: study.Trained) -> xr.Dataset:
        """Computed once, from the final weights, and saved in analysis.nc."""
        found = trained.each_run("embeddings", embedding_cosines, self, trained.params)
        return study.labelled(found, ["run"], {})


def embedding_cosines(task: OperationTask, params: Params) -> Measures:
    """How alike one network's embeddings of the left operand are."""
    directions = params["W_a"] / jnp.linalg.norm(params["W_a"], axis=1, keepdims=True)
    cosines = directions @ directions.T
    found = {"cosine[element,other]": cosines}
    are_twins = (task.table[:, None] == task.table).all(-1) & ~np.eye(task.p, dtype=bool)
    if are_twins.any():
        found["twin_cosine"] = cosines.mean(where=are_twins)
    return found


def draw_cosines(arm: Arm) -> Figure:
    figure, axes = study.canvas(height=4.5)
    p = arm.setting("p")  # a grid over p pads every arm's arrays to the largest
    mean = arm.analysis.cosine.mean("run")[:p, :p]
    image = axes.imshow(mean, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    figure.colorbar(image, label="cosine")
    axes.set(xlabel="element", ylabel="element")
    return figure


Found = dict[str, stats.Estimate]


class OperationReporter(study.Reporter[Found]):
    """From saved results to findings. Time to the goal and comparisons of arms come free."""

    figures = (
        study.Drawing(
            "Embeddings compared",
            draw_cosines,
            "The cosine between every two embeddings of the left operand, averaged over runs.",
            needs="cosine",
        ),
    )

    def statistics(self, arm: Arm) -> Found:
        if "twin_cosine" not in arm.analysis:  # it has no twins, or is still training
            return {}
        return {"twin_cosine": stats.mean_interval(arm.column("twin_cosine"))}

    def sentences(self, arm: Arm, found: Found) -> Iterator[str]:
        if "twin_cosine" in found:
            cosine = study.interval(found["twin_cosine"], ".2f")
            yield f"Elements with equal rows have embeddings at a cosine of {cosine}."


STUDY = study.Study(task=OperationTask, reporter=OperationReporter, naming=("operation",))
