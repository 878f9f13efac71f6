"""How much of a group network's logits depends on the product alone, and what form that part has.

usage: python -m bench.product_part FOLDER
"""

import numpy as np
import pandas as pd
from scipy.special import log_softmax

from repuniv_jax import InputError, Params, load
from repuniv_jax.groups import GroupTask
from repuniv_jax.study import Settings, run_command


def product_part(task: GroupTask, params: Params) -> dict[str, float]:
    """Average the logits over the pairs that share an answer, which leaves an n x n matrix."""
    group, n = task.group, task.group.order
    logits = np.asarray(task.run_with_hooks(params), float)
    logits -= logits.mean(-1, keepdims=True)
    part = np.eye(n)[task.answers.ravel()].T @ logits / n
    projectors, size = [group.projector(name) for name in group.irrep_names], np.sum(part**2)
    return {
        "share_of_logits": n * size / np.sum(logits**2),
        "loss_alone": -np.diag(log_softmax(part, axis=1)).mean(),
        "within_irreps": sum(np.sum((x @ part @ x) ** 2) for x in projectors) / size,
        "characters": sum(np.sum(x * part) ** 2 / np.trace(x) for x in projectors) / size,
    }


def _main(folders: list[str], _: Settings) -> None:
    if len(folders) != 1:
        raise InputError("Give one sweep folder of the group study.")
    results = load(folders[0])
    rows = {run: product_part(results.task(run), results.params(run)) for run in results.runs.run}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.2g}".format))


if __name__ == "__main__":
    run_command(_main, Settings, __doc__)
