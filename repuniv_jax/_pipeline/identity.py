"""Telling tasks, optimisers and measures from Python apart by what they compute.

Their names say little: most of optax's optimisers have the same one. So a folder also records
fingerprints of the programs that they trace to. Other versions of the libraries may trace the same
function differently, and then the first steps are replayed and compared instead.
"""

import dataclasses
import glob
import hashlib
from collections.abc import Callable, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from repuniv_jax._config.registry import study_or_none
from repuniv_jax._config.sweep_config import SweepConfig
from repuniv_jax._core.errors import InputError
from repuniv_jax._core.numerics import unstack
from repuniv_jax._core.study import imported
from repuniv_jax._core.target import tracing_for
from repuniv_jax._core.task import Measures, Params
from repuniv_jax._device import mapping
from repuniv_jax._engine import learner, planner
from repuniv_jax._engine.program import TrainingProgram
from repuniv_jax._engine.trainer import Trainer
from repuniv_jax._pipeline.cohorts import Cohort, make_cohorts
from repuniv_jax._pipeline.display import Say
from repuniv_jax._results import Results
from repuniv_jax._store import succession
from repuniv_jax._store.folder import Folder

_PROGRAMS = {"init": "starts a run", "step": "takes a step", "measure": "measures a network"}
_MOST_STEPS_REPLAYED = 50
_MOST_DRIFT = 0.1  # of the way that the weights have gone; rounding alone stays far below it


def identified(config: SweepConfig, say: Say) -> SweepConfig:
    """The sweep with its fingerprints, and with a folder that holds no other computation."""
    if not config.has_python_parts:
        return config
    forget_traces()
    fingerprints = _fingerprints(config)
    config = dataclasses.replace(config, fingerprints=fingerprints)
    if config.invocation.out:
        if difference := _difference(config, config.folder, say):
            raise InputError(
                f"{config.folder} holds a sweep that {difference} differently, though its parts "
                "from Python have the same names. Choose another out, or give the same parts."
            )
        return config
    by_name = config.folder
    namesakes = sorted(by_name.parent.glob(f"{glob.escape(by_name.name)}*"))
    fresh = f"{by_name}-{_digest(fingerprints[name] for name in _PROGRAMS)[:8]}"
    out = next((str(x) for x in namesakes if not _difference(config, x, say)), fresh)
    return dataclasses.replace(config, invocation=dataclasses.replace(config.invocation, out=out))


def forget_traces() -> None:
    """In a notebook, a function stays the same object while the names that it reads change."""
    learner.forget_traces()
    planner.forget_shapes()
    mapping.forget_programs()
    jitted: Any
    for jitted in (TrainingProgram.init, TrainingProgram.advance, TrainingProgram.train):
        jitted.clear_cache()


def has_untraced_parts(config: SweepConfig) -> bool:
    """Whether the analysis runs code from Python, of which no fingerprint can be taken."""
    task, study = config.custom_task, study_or_none(config.study)
    is_a_studys_own = study is not None and type(task) is imported(study.task)
    return not is_a_studys_own and any(hasattr(task, x) for x in ("goal", "summarise", "analyse"))


def _fingerprints(config: SweepConfig) -> dict[str, str]:
    texts: dict[str, list[str]] = {name: [] for name in _PROGRAMS}
    with tracing_for("cpu"):  # so that a sweep can move to another kind of device
        for cohort in make_cohorts(config):
            own, start = cohort.learner, unstack(cohort.stack.starts)[0]
            state = jax.eval_shape(own.init, start)
            arguments = {"init": [start], "step": [state, np.int32(0)], "measure": [state]}
            for name in _PROGRAMS:
                traced = jax.jit(getattr(own, name)).trace(*arguments[name])
                texts[name].append(traced.lower(lowering_platforms=("cpu",)).as_text())
            functions = dict.fromkeys(run.settings["init"] for run in cohort.runs)
            weights = jax.eval_shape(own.unpacked, state.params)
            texts["init"] += [_what_it_makes(x, weights) for x in functions if callable(x)]
    # Without repeats, since an arm falls into several cohorts when some of its runs go further.
    distinct = {name: _digest(dict.fromkeys(texts[name])) for name in _PROGRAMS}
    return distinct | {"traced_by": _tracing_code()}


def _what_it_makes(init: Callable[[Params], Params], shapes: Params) -> str:
    """A function of the fresh weights need not be traceable, so it is tried on fixed ones."""
    random = np.random.RandomState(0)  # whose numbers NumPy never changes
    sample = jax.tree.map(lambda x: jax.numpy.asarray(random.randn(*x.shape), x.dtype), shapes)
    return _digest(np.asarray(x).tobytes().hex() for x in jax.tree.leaves(init(sample)))


def _tracing_code() -> str:
    """A digest of all that has a say in a trace, beside the parts themselves."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = [metadata.version(library) for library in ("jax", "jaxlib", "flax", "optax")]
    return _digest([*versions, *(path.read_text("utf-8") for path in sources)])


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]


def _difference(config: SweepConfig, path: Path, say: Say) -> str | None:
    """What the sweep in a folder does differently, if anything."""
    saved = succession.current(Folder(path)).saved_config()
    if saved is None:
        return None
    old, new = saved.get("fingerprints", {}), config.fingerprints
    differing = [does for name, does in _PROGRAMS.items() if old.get(name) != new[name]]
    if not differing or old.get("traced_by") == new["traced_by"]:
        return next(iter(differing), None)
    difference = _replayed_difference(config, Results(path)) if Folder(path).runs.exists() else None
    if not difference:
        say(f"Other versions wrote {path}, so its parts from Python are known only by their start.")
    return difference


def _replayed_difference(config: SweepConfig, saved: Results) -> str | None:
    cohorts = make_cohorts(config)
    stacks, stops = [x.stack for x in cohorts], [_steps_to_replay(x, saved) for x in cohorts]
    trainer = Trainer(planner.plan(stacks, config.invocation), stacks)
    measured = trainer.advance([planner.make_leg(0, 0, measure=True) for _ in cohorts])
    trainer.advance([planner.make_leg(0, stop, measure=False) for stop in stops])
    for index, (cohort, stop) in enumerate(zip(cohorts, stops, strict=True)):
        by_run = unstack((trainer.fetch(index, lambda state: state.params), measured[index]))
        for run, (params, measures) in zip(cohort.runs, by_run, strict=True):
            if run.name not in saved.metrics.run or stop not in saved.snapshot_steps(run.name):
                continue
            if not _moved_alike(params, saved.params(run.name, stop), saved.params(run.name, 0)):
                return _PROGRAMS["step" if stop else "init"]
            if not _measured_alike(measures, saved, run.name):
                return _PROGRAMS["measure"]
    return None


def _steps_to_replay(cohort: Cohort, saved: Results) -> int:
    if cohort.learner.training.optimizer == "muon":  # a folder may predate its shape factor
        return 0
    known = [run.name for run in cohort.runs if run.name in saved.metrics.run]
    steps = saved.snapshot_steps(known[0]) if known else []
    return next((step for step in steps if 0 < step <= _MOST_STEPS_REPLAYED), 0)


def _moved_alike(params: Params, saved: Params, initial: Params) -> bool:
    new, old, start = (np.asarray(ravel_pytree(tree)[0]) for tree in (params, saved, initial))
    if new.shape != old.shape:
        return False
    allowed = _MOST_DRIFT * np.linalg.norm(old - start) + 1e-5 * np.linalg.norm(start)
    return not np.linalg.norm(new - old) > allowed  # a run that diverged says nothing


def _measured_alike(measures: Measures, saved: Results, run: str) -> bool:
    recorded = saved.metrics.sel(run=run, step=0)
    sizes = {key.partition("[")[0]: np.nansum(np.abs(x)) for key, x in measures.items()}
    return all(
        name in recorded and np.isclose(size, np.nansum(np.abs(recorded[name])), 1e-2, 1e-4)
        for name, size in sizes.items()
    )
