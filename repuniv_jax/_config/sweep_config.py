"""A recipe with typed settings on top: all that a sweep is."""

import dataclasses
import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from repuniv_jax._config.declared import (
    USUAL_FORK_NOISE,
    Invocation,
    Seeds,
    Training,
    check_fork,
    check_optimizer_function,
    pick,
    run_fields,
)
from repuniv_jax._config.grid import (
    Arms,
    Layer,
    Run,
    apply_typed,
    arms_by_name,
    make_runs,
    parse_arms,
    parse_layer,
    plain_layer,
    repeated_arms,
)
from repuniv_jax._config.recipes import Recipe, load_recipe, usual_rates
from repuniv_jax._config.registry import (
    BUILT_IN,
    CUSTOM,
    DEFAULT_STUDY,
    find_study,
    make_task,
    own_fields,
    study_fields,
    study_name,
    study_of,
    study_or_none,
)
from repuniv_jax._config.unused import check_all_apply, unused_in
from repuniv_jax._config.values import (
    describe_object,
    is_copy,
    plain_defaults_of_additions,
    to_plain,
)
from repuniv_jax._core.errors import InputError, suggest
from repuniv_jax._core.files import with_home
from repuniv_jax._core.optional_parts import check_task, part_of
from repuniv_jax._core.settings import as_arguments, fields_of, parse_value, values_of
from repuniv_jax._core.task import Measure, Task
from repuniv_jax._store.folder import Record
from repuniv_jax._store.older import FORMER_DEFAULTS, REVISION

STEPS_BY_RUN = "steps_by_run"
NOT_SETTINGS = ("recipe", "task", "arms", STEPS_BY_RUN, "from_python", "fingerprints", "revision")
"""The rest of what config.yaml may hold."""

_BOOKKEEPING = ("measure_every", "snapshots", "forks", "fork_noise")


@dataclass(frozen=True)
class SweepConfig:
    recipe: str
    task: str  # a study's name, or CUSTOM
    settings: Layer
    arms: Arms
    invocation: Invocation
    custom_task: Task | None = None
    measures: tuple[Measure, ...] = ()
    fingerprints: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of own code
    notices: tuple[str, ...] = ()  # about arms and runs that repeat, or are left out
    steps_by_run: Mapping[str, int] = dataclasses.field(default_factory=dict)  # beyond its arm
    outdated: str = ""  # if we have changed how the runs in its folder train, what has changed
    revision: int = dataclasses.field(default=REVISION, compare=False)  # that began its folder
    chosen_for_it: tuple[str, ...] = ()  # settings that earlier releases had other defaults for

    @cached_property
    def runs(self) -> list[Run]:
        names = [name for name in self.settings if name not in fields_of(Seeds)]
        runs = make_runs(self.settings, self.arms, names)
        for place, run in enumerate(runs):
            if run.name in self.steps_by_run:
                settings = {**run.settings, "steps": self.steps_by_run[run.name]}
                runs[place] = dataclasses.replace(run, settings=settings)
        return runs

    @cached_property
    def records(self) -> list[Record]:
        """The runs as a folder records them."""
        records = []
        for run in self.runs:
            settings = {name: to_plain(x) for name, x in self.recorded_settings(run).items()}
            seeds = run.init_seed, run.split_seed
            records.append(Record(run.name, run.arm, self.study, *seeds, settings, dict(run.swept)))
        return records

    @cached_property
    def study(self) -> str:
        """Who reports on it. A task from Python may be a study's, or derived from one."""
        if self.custom_task:
            return study_of(self.custom_task)
        return self.task

    @property
    def has_own_code(self) -> bool:
        """Whether training runs code that is not ours, and so may change under the same name."""
        optimizers = [run.settings["optimizer"] for run in self.runs]
        is_named = all(isinstance(optimizer, str) for optimizer in optimizers)
        has_function = any(callable(run.settings["init"]) for run in self.runs)
        return self.task not in BUILT_IN or bool(self.measures) or has_function or not is_named

    @cached_property
    def unrecorded_defaults(self) -> dict[str, Any]:
        """The values of the settings that a folder from an earlier release does not record."""
        return plain_defaults_of_additions(self.fields)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return own_fields(self.custom_task) | run_fields(self.task)

    def make_task(self, run: Run) -> Task:
        if self.custom_task is None:
            return make_task(self.task, run.settings)
        changes = {k: x for k, x in run.settings.items() if k not in run_fields(CUSTOM)}
        task: Any = self.custom_task
        if changes:
            return dataclasses.replace(task, **as_arguments(changes, self.fields))
        return task

    def recorded_settings(self, run: Run) -> dict[str, Any]:
        """The run's settings, with those of its study that a task from Python brings along."""
        if self.study == self.task:
            return dict(run.settings)
        task = self.make_task(run)
        return values_of(task, study_fields(self.study)) | dict(run.settings)

    def unused_settings(self, run: Run) -> dict[str, str]:
        return unused_in(self.recorded_settings(run), self.fields)

    @property
    def rates(self) -> str:
        """The learning rate and the weight decay that are in force, in words."""
        arms = {run.arm: run for run in self.runs}.values()
        parts = []
        for name, words in (("lr", "learning rate"), ("weight_decay", "weight decay")):
            values = [f"{x.settings[name]:g}" for x in arms if name not in self.unused_settings(x)]
            if values:
                parts.append(f"{words} {' or '.join(dict.fromkeys(values))}")
        return " and ".join(parts) or "the optimiser's own rate and decay"

    def to_plain(self) -> dict[str, Any]:
        """The contents of config.yaml."""
        plain = self._by_names()
        if self.fingerprints:
            plain["fingerprints"] = dict(self.fingerprints)
        return plain

    def _by_names(self) -> dict[str, Any]:
        plain = {"recipe": self.recipe, "task": self.task} | plain_layer(self.settings)
        plain["arms"] = {arm: plain_layer(layer) for arm, layer in self.arms.items()}
        if self.steps_by_run:
            plain[STEPS_BY_RUN] = dict(self.steps_by_run)
        from_python = [part for part in (self.custom_task, *self.measures) if part is not None]
        if from_python:
            plain["from_python"] = [describe_object(part) for part in from_python]
        return plain

    def with_former_defaults(self) -> "SweepConfig":
        former = {name: [FORMER_DEFAULTS[name]] for name in self.chosen_for_it}
        return dataclasses.replace(self, settings=self.settings | former, chosen_for_it=())

    def with_folder(self, path: Path | str) -> "SweepConfig":
        invocation = dataclasses.replace(self.invocation, out=str(path))
        return dataclasses.replace(self, invocation=invocation)

    @property
    def folder(self) -> Path:
        """`out`, or else a folder that the same settings always lead back to."""
        unsaid = self.unrecorded_defaults.items()
        named = dict(item for item in self._by_names().items() if item not in unsaid)
        digest = hashlib.sha256(json.dumps(named, sort_keys=True).encode()).hexdigest()
        return with_home(self.invocation.out or f"runs/{self.recipe}-{digest[:8]}")


def configure(
    source: str | Path | None, typed: Mapping[str, Any], measures: Sequence[Measure] = ()
) -> SweepConfig:
    """Resolve and check everything, before any work is done or any folder made."""
    typed = dict(typed)
    task, custom_task = _which_task(typed.pop("task", None))
    recipe = load_recipe(source, task, custom_task)
    steps_by_run = recipe.settings.pop(STEPS_BY_RUN, {})
    # Where a task's field has the name of one of our settings, the name means ours.
    fields = own_fields(custom_task) | run_fields(recipe.task)
    written = _arms(recipe, typed.pop("arms", None), fields)
    naming = () if custom_task else find_study(recipe.task).naming
    arms, typed_layer = apply_typed(written, _typed_layer(typed, fields), naming)
    recipe_layer = parse_layer(fields, _without_invocation(recipe.settings), recipe.folder)
    given = {name for layer in (recipe_layer, typed_layer, *arms.values()) for name in layer}
    settings = _defaults(recipe.task, custom_task, given) | recipe_layer | typed_layer
    chosen = _rates_chosen_for(custom_task, recipe, typed_layer)
    if "fork_noise" not in recipe_layer | typed_layer and _has_forks(settings, arms):
        settings["fork_noise"], chosen = [USUAL_FORK_NOISE], (*chosen, "fork_noise")
    invocation = Invocation(**pick(Invocation, recipe.settings | typed))
    notices: tuple[str, ...] = ()
    for arm, other in repeated_arms(written, arms, settings).items():
        notices += (f"With what you typed, the arm {arm} would repeat {other}, so it is left out.",)
        del arms[arm]
    config = SweepConfig(
        recipe.name,
        recipe.task,
        settings,
        arms,
        invocation,
        custom_task,
        tuple(measures),
        {},
        notices,
    )
    if steps_by_run and "steps" not in typed:
        longer = _steps_by_run(
            steps_by_run, config, is_as_written=not typed_layer and len(arms) == len(recipe.arms)
        )
        config = dataclasses.replace(config, steps_by_run=longer)
    _check_combinations(config)
    of_task = values_of(custom_task, own_fields(custom_task))
    by_user = _set_by_the_user(config, typed_layer)
    repeats = check_all_apply(settings, arms, by_user, fields | fields_of(Seeds), of_task)
    return dataclasses.replace(config, notices=(*notices, *repeats), chosen_for_it=chosen)


def _has_forks(settings: Layer, arms: Arms) -> bool:
    return any((settings | own)["fork_at"] != [None] for own in (arms or {"": {}}).values())


def _rates_chosen_for(task: Task | None, recipe: Recipe, typed: Layer) -> tuple[str, ...]:
    if recipe.name != find_study(DEFAULT_STUDY).default_recipe:
        return ()
    given = {*part_of(task, "defaults"), *recipe.in_file, *typed}
    return tuple(name for name in usual_rates(task) if name not in given)


def _set_by_the_user(config: SweepConfig, typed: Layer) -> dict[str | None, list[str]]:
    """What is typed, and what a file changes. A sweep's config.yaml repeats all the rest."""
    base = load_recipe(config.recipe, config.task, config.custom_task)
    written = parse_layer(config.fields, _without_invocation(base.settings), base.folder)
    usual = _defaults(config.task, None, set()) | written
    usual_arms = parse_arms(config.fields, base.arms, base.folder)
    changed: dict[str | None, list[str]] = {
        None: [name for name, x in config.settings.items() if name in typed or x != usual.get(name)]
    }
    for arm, own in config.arms.items():
        changed[arm] = [name for name in own if own[name] != usual_arms.get(arm, {}).get(name)]
    return changed


def _steps_by_run(raw: Any, config: SweepConfig, *, is_as_written: bool) -> dict[str, int]:
    """Typed settings may leave out some of the runs that a file names."""
    if not isinstance(raw, Mapping):
        raise InputError(f"Under {STEPS_BY_RUN}, give runs their steps, as in 'seed3: 8000'.")
    names = {run.name for run in config.runs}
    unknown = [name for name in raw if name not in names]
    if unknown and is_as_written:
        raise InputError(
            f"{STEPS_BY_RUN}: there is no run '{unknown[0]}'. {suggest(unknown[0], names)}"
        )
    field = fields_of(Training)["steps"]
    return {name: parse_value(field, steps) for name, steps in raw.items() if name in names}


def _which_task(task: Any) -> tuple[str | None, Task | None]:
    """The name to record, and the object if it is one."""
    if task is None:
        return None, None
    if isinstance(task, str):
        return study_name(task), None
    check_task(task)
    return CUSTOM, task


def _arms(recipe: Recipe, typed: Any, fields: Mapping[str, Field]) -> Arms:
    """`arms=` names some of the recipe's, or from Python gives others in their place."""
    if isinstance(typed, Mapping):
        return parse_arms(fields, typed, recipe.folder)
    arms = parse_arms(fields, recipe.arms, recipe.folder)
    if typed is None:
        return arms
    return arms_by_name(arms, typed)


def _typed_layer(typed: Mapping[str, Any], fields: Mapping[str, Field]) -> Layer:
    layer = parse_layer(fields, _without_invocation(typed))
    if "seeds" not in layer:
        return layer
    if any(layer.get(crossed, [None])[0] for crossed in ("init_seeds", "split_seeds")):
        raise InputError("Give either seeds, or init_seeds and split_seeds, but not both.")
    return layer | {"init_seeds": [None], "split_seeds": [None]}


def _without_invocation(raw: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in raw.items() if name not in fields_of(Invocation)}


def _defaults(task: str, custom_task: Task | None, given: set[str]) -> Layer:
    """A task from Python keeps its fields to itself, but for those that are given."""
    fields = run_fields(task)
    layer = parse_layer(fields, {k: x.default for k, x in (fields_of(Seeds) | fields).items()})
    own = values_of(custom_task, own_fields(custom_task))
    return layer | {name: [value] for name, value in own.items() if name in given - layer.keys()}


def _check_combinations(config: SweepConfig) -> None:
    """Some settings are bad only together, which their classes find on construction."""
    declaring = None
    if not config.custom_task:
        declaring = find_study(config.task).settings
    for run in {(run.arm, run.settings["steps"]): run for run in config.runs}.values():
        Training(**pick(Training, run.settings))
        check_fork(run.settings)
        check_optimizer_function(run.settings["optimizer"], run.settings["weight_decay"])
        if declaring:
            declaring(**pick(declaring, run.settings))
        else:
            config.make_task(run)


def from_source(config: SweepConfig) -> list[str]:
    by_arm = {(run.arm, run.settings["steps"]): run for run in config.runs}
    in_force = [
        {name: x for name, x in run.settings.items() if name not in config.unused_settings(run)}
        for run in by_arm.values()
    ]
    return differences_from_source(config.task, in_force)


def has_source(study_name: str) -> bool:
    study = study_or_none(study_name)
    return bool(study and study.source_recipes)


def differences_from_source(study: str, settings: Iterable[Mapping[str, Any]]) -> list[str]:
    """Phrases such as `lr 0.03 (paper: 0.001)`, on how some runs differ from the published one.

    `settings` are those of each run or arm. A study without `source_recipes` has no such phrases.
    """
    if not has_source(study):
        return []
    record, published = find_study(study), _published(study)
    ours: dict[str, dict] = defaultdict(dict)  # dicts as ordered sets
    theirs: dict[str, dict] = defaultdict(dict)
    for arm in settings:
        own = {k: _short(x) for k, x in arm.items() if k not in _BOOKKEEPING + record.bookkeeping}
        twins = [x for x in published if all(x[name] == own[name] for name in record.naming)]
        twin = (twins or published)[0]
        for name in own:
            if name in twin and own[name] != twin[name]:
                ours[name][own[name]] = theirs[name][twin[name]] = None
    return [f"{x} {'/'.join(ours[x])} ({record.source}: {'/'.join(theirs[x])})" for x in ours]


@functools.cache
def _published(study: str) -> list[dict[str, str]]:
    runs = [run for name in find_study(study).source_recipes for run in configure(name, {}).runs]
    return [{name: _short(value) for name, value in run.settings.items()} for run in runs]


def _short(value: Any) -> str:
    """A setting in words. A file is not what it is named after, so it says that it is one."""
    text = str(to_plain(value))
    if is_copy(text):
        return f"{PurePosixPath(text).stem} from a file"
    return text.removesuffix(".0")
