"""Training without a folder."""

import jax
import jax.numpy as jnp
import numpy as np

from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.task import Data, Params
from repuniv_jax._device.cache import caching_compilations
from repuniv_jax._engine import hosts
from repuniv_jax._engine.planner import state_shapes
from repuniv_jax._engine.trainer import train_to_the_end
from repuniv_jax._pipeline.cohorts import make_cohorts
from repuniv_jax._pipeline.identity import forget_traces


def train_in_memory(config: SweepConfig) -> tuple[Params, Data]:
    hosts.claim_cores(config.invocation.devices)
    if config.has_python_parts:
        forget_traces()
    cohorts = make_cohorts(config)
    shapes = [state_shapes(cohort.learner, 1) for cohort in cohorts]
    if any(each.params != shapes[0].params for each in shapes):
        raise InputError(
            "These runs' weights differ in shape, so they do not stack. Call train for one arm at "
            "a time, or use run_sweep."
        )
    with caching_compilations(config.invocation.compilation_cache):
        trained = train_to_the_end([cohort.stack for cohort in cohorts], config.invocation)
    row = {run.name: index for index, run in enumerate(config.runs)}
    order = np.argsort([row[run.name] for cohort in cohorts for run in cohort.runs])

    def stacked(trees: list[dict]) -> dict:
        return jax.tree.map(lambda *parts: jnp.concatenate(parts)[order], *trees)

    # A grid over train_frac has weights that stack, and data that does not.
    same_data = all(each.data == shapes[0].data for each in shapes)
    data = stacked([data for _, data in trained]) if same_data else {}
    return stacked([params for params, _ in trained]), data
