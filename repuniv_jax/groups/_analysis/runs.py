"""Every analysis of the group study, applied to a stack of runs."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float

from repuniv_jax.groups._algebra.fourier import IrrepMask
from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.groups._analysis.ablations import ablations_given, progress_measures
from repuniv_jax.groups._analysis.applicability import (
    class_names,
    has_distance_irrelevance,
    has_plain_neurons,
    is_narrow,
)
from repuniv_jax.groups._analysis.circuits import Mlps, circuits_of_runs
from repuniv_jax.groups._analysis.cosets import cosets_given, turned_at_random
from repuniv_jax.groups._analysis.definitions import (
    ABLATIONS,
    GROK_ACCURACY,
    KEY_THRESHOLD,
    LEARNED_THRESHOLD,
)
from repuniv_jax.groups._analysis.irreps import (
    DEAD,
    clusters_given,
    head_starts,
    lottery,
    recovery_errors,
    shares_given,
)
from repuniv_jax.groups._analysis.mechanism import InIrreps, in_irreps, judge
from repuniv_jax.groups._analysis.older import with_test_similarity
from repuniv_jax.groups._analysis.outcomes import has_succeeded, outcomes
from repuniv_jax.groups._analysis.pairs import (
    NeuronMeans,
    Profile,
    distance_irrelevance,
    logit_profile,
    neuron_means,
    shown_pairs,
)
from repuniv_jax.groups._analysis.progress import Phases, is_used, phases
from repuniv_jax.groups._model.view import neuron_weights, view_of
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.study import (
    Measures,
    Params,
    Trained,
    first_step,
    labelled,
    ratio,
    unchecked_replace,
)
from repuniv_jax.study._shared import are_same_weights

_PARTS = ("embed_a", "embed_b", "unembed", "hidden_a", "hidden_b", "hidden_ab")
_PLAINLY_STARTED = {"init_scale": 1, "boost_irrep": None, "boost": 1}
_PLAINLY_FED = {
    "batch_size": "full",
    "label_noise": 0,
    "train_mask": None,
    "split": "random",
    "train_frac": 1,
}


class _Described(NamedTuple):
    """What is found of untrained weights too."""

    means: NeuronMeans
    logits: Profile
    measures: Measures


def summarise(task: GroupSettings, history: xr.Dataset) -> xr.Dataset:
    similarity = history.similarity.isel(step=-1, drop=True)
    is_key = similarity > KEY_THRESHOLD
    learned_at = _learned_at(history).where(is_key)
    # Irreps learned at the same step, or never, go by their final similarity.
    order = np.lexsort((-similarity.values, learned_at.fillna(np.inf).values))
    keys = [history.irrep.values[o[key[o]]] for o, key in zip(order, is_key.values, strict=True)]
    dimensions = [irrep.dimension for irrep in task.group.irreps]
    return xr.Dataset(
        {
            "key_irreps": ("run", np.array([" ".join(names) for names in keys], dtype=object)),
            "outcome": ("run", np.array([str(x) for x in outcomes(history)], dtype=object)),
            "n_key_irreps": is_key.sum("irrep"),
            "fve_logits": (similarity**2).sum("irrep", skipna=False),
            "similarity": similarity,
            "learned_at": learned_at,
            "dimension": xr.DataArray(dimensions, dims="irrep").broadcast_like(similarity),
        }
    )


def _learned_at(history: xr.Dataset) -> xr.DataArray:
    """By the similarity on the test pairs, where memorising earns nothing."""
    is_above = with_test_similarity(history).test_similarity > LEARNED_THRESHOLD
    last_below = history.step.where(~is_above).max("step")
    is_for_good = is_above & ~(history.step <= last_below)
    succeeded = has_succeeded(history.isel(step=-1, drop=True))
    return first_step(is_for_good & succeeded & (history.sizes["step"] > 1))


def shape_of(task: GroupSettings) -> GroupSettings:
    """Arms that differ only in how they were started or fed share their compiled analyses."""
    if not task.has_known_weights:
        return task
    return unchecked_replace(task, **_PLAINLY_STARTED, **_PLAINLY_FED)


def analyse(task: GroupSettings, trained: Trained) -> xr.Dataset:
    shape, each_run = shape_of(task), trained.each_run
    last = trained.history.isel(step=-1)
    is_key = last.similarity.values > KEY_THRESHOLD
    succeeded = has_succeeded(last).values

    final = each_run("irreps and cosets", _describe, shape, trained.params)
    dissected = each_run("ablations", _dissect, shape, trained.params, final.means, is_key)
    dataset = _labelled(task, final.measures | dissected | {"fve_equivariant": final.logits.share})
    parts = [_fractions_explained(dataset.share, is_key)]
    if task.has_known_weights:
        progress = _progress(shape, trained, is_key)
        parts += [progress, dataset, *_beside_untrained(shape, trained, final)]
        parts.append(_phases(trained.history, progress))
    else:
        parts.append(dataset)
    if has_plain_neurons(task) and _has_its_start(trained):
        leaning = each_run("the neurons' starts", head_starts, shape, trained.snapshot(0))
        parts.append(lottery(task.group, leaning, dataset.neuron_irrep.values))

    analysis = _with_verdicts(xr.merge(parts, join="exact", compat="equals"), succeeded)
    if task.has_known_weights and task.loss_name == "cross_entropy":
        return analysis.assign(_usage(analysis, succeeded))
    return analysis


def _has_its_start(trained: Trained) -> bool:
    """Of an imported network, only the end is known."""
    return len(trained.snapshot_steps) > 1


def _beside_untrained(task: GroupSettings, trained: Trained, final: _Described) -> list[xr.Dataset]:
    each_run, untrained = trained.each_run, trained.untrained()
    null = each_run("untrained weights", _describe, task, untrained)
    found = {f"untrained_{name}": x for name, x in null.measures.items() if "coset" in name}
    if _has_its_start(trained):
        start, initial = trained.snapshot(0), null
        if not are_same_weights(start, untrained):
            initial = each_run("starting weights", _describe, task, start)
        found["initial_share[part,irrep]"] = initial.measures["share[part,irrep]"]
    if not has_plain_neurons(task):
        return [_labelled(task, found)]

    def as_mlps(params: Params, described: _Described) -> Mlps:
        weights = each_run("circuits", neuron_weights, task, params)
        return Mlps(weights, described.means.variance, described.logits)

    circuits = circuits_of_runs(task, as_mlps(trained.params, final), as_mlps(untrained, null))
    return [_labelled(task, found), circuits]


def _with_verdicts(analysis: xr.Dataset, succeeded: Bool[np.ndarray, "runs"]) -> xr.Dataset:
    unknown = xr.full_like(analysis.fve_equivariant, np.nan)
    rebuilt = {name: analysis.get(name, unknown) for name in ("rebuilt_r2", "rebuilt_numbers")}
    shares = map(InIrreps, *(analysis[name].values for name in InIrreps._fields))
    verdicts = list(map(judge, succeeded, rebuilt["rebuilt_r2"].values, shares))
    return analysis.assign(rebuilt | {"mechanism": ("run", np.array(verdicts, dtype=object))})


def _labelled(task: GroupSettings, measures: Measures) -> xr.Dataset:
    axes = {
        "irrep": task.group.irrep_names,
        "part": _PARTS,
        "ablation": ABLATIONS,
        "subgroup": class_names(task),
        "input": ("a", "b"),
        "neuron": range(task.n_neurons),
    }
    return labelled(measures, ["run"], axes)


def _usage(analysis: xr.Dataset, succeeded: Bool[np.ndarray, "runs"]) -> dict[str, xr.DataArray]:
    used = is_used(analysis, succeeded)
    names = [" ".join(used.irrep.values[row]) for row in used.values]
    return {
        "used_irreps": xr.DataArray(np.array(names, dtype=object), dims="run"),
        "n_used_irreps": used.sum("irrep"),
    }


def _describe(task: GroupSettings, params: Params) -> _Described:
    means = neuron_means(task, params)
    shares = shares_given(task, params, means)
    described = {"share[part,irrep]": jnp.stack([shares[part] for part in _PARTS])}
    found = subgroups(task.group)
    if task.n_neurons and found:
        cosets = cosets_given(task, means)
        classes = jnp.asarray(found.conjugacy_class)[cosets.subgroup]
        weight = ratio(means.variance, means.variance.sum())  # dead neurons should not count
        in_class = jax.nn.one_hot(classes, len(found.class_names)).mean(0)
        described |= {
            "coset_explained": cosets.explained.mean(0) @ weight,
            "coset_excess": cosets.excess.mean(0) @ weight,
            "coset_share[subgroup]": weight @ in_class,
            "neuron_coset_explained[input,neuron]": cosets.explained,
            "neuron_coset_class[input,neuron]": classes,
        }
    return _Described(means, logit_profile(task, params), described)


def _dissect(task: GroupSettings, params: Params, means: NeuronMeans, key: IrrepMask) -> Measures:
    clusters = clusters_given(task, params, means)
    losses = ablations_given(task, params, means, key)

    def if_clustered(share: Float[Array, "irrep"]) -> Float[Array, "irrep"]:
        return jnp.where(clusters.size > 0, share, jnp.nan)

    found = in_irreps(task, params, means)._asdict()
    found["ablated_loss[ablation]"] = jnp.stack([losses[name] for name in ABLATIONS])
    if has_plain_neurons(task):
        shown = view_of(task, params).run(*shown_pairs(task))[1]
        found["real_logits[shown_pair,element]"] = shown - shown.mean(-1, keepdims=True)
    if has_distance_irrelevance(task):
        found["distance_irrelevance"] = distance_irrelevance(task, params)
    if not task.n_neurons:
        return found
    if subgroups(task.group):
        explained = cosets_given(task, turned_at_random(task, means)).explained.mean(0)
        found["null_coset_explained"] = ratio(explained @ means.variance, means.variance.sum())
    if is_narrow(task):
        found["recovery_error[irrep]"] = recovery_errors(task, params, means, key)
    return found | {
        "dead_neurons": jnp.sum(clusters.irrep == DEAD),
        "neuron_irrep[neuron]": clusters.irrep,
        "cluster_size[irrep]": clusters.size,
        "cluster_variance_share[irrep]": if_clustered(clusters.variance_share),
        "cluster_readout_share[irrep]": if_clustered(clusters.readout_share),
    }


def _fractions_explained(share: xr.DataArray, is_key: Bool[np.ndarray, "runs irrep"]) -> xr.Dataset:
    fve = (share * is_key[:, None]).sum("irrep", skipna=False).to_dataset("part")
    fve["hidden"] = fve.hidden_a + fve.hidden_b + fve.hidden_ab
    parts = ("embed_a", "embed_b", "unembed", "hidden", "hidden_ab")
    return xr.Dataset({f"fve_{part}": fve[part] for part in parts})


def _progress(
    task: GroupSettings, trained: Trained, is_key: Bool[np.ndarray, "runs irrep"]
) -> xr.Dataset:
    """The progress measures at each snapshot, and the key set's two losses at the last."""

    steps = trained.snapshot_steps
    each_run = trained.each_run.repeated(len(steps))

    def at(step: int) -> Measures:
        stacks = trained.snapshot(step), trained.data, is_key
        return each_run(f"progress at step {step}", progress_measures, task, *stacks)

    measured = [at(step) for step in steps]
    curves = {f"progress_{name}": np.stack([x[name] for x in measured], 1) for name in measured[0]}
    final = {name: ("run", measured[-1][name]) for name in ("restricted_loss", "excluded_loss")}
    axes = {"snapshot": steps, "irrep": task.group.irrep_names}
    return labelled(curves, ["run", "snapshot"], axes).assign(final)


def _phases(history: xr.Dataset, progress: xr.Dataset) -> xr.Dataset:
    fitted, grokked = (first_step(history[x] >= GROK_ACCURACY) for x in ("train_acc", "test_acc"))
    found = [
        phases(
            history.step.values,
            history.weight_norm_sq.values[row],
            progress.snapshot.values,
            progress.progress_restricted_loss.values[row],
            progress.progress_excluded_loss.values[row],
            fitted.values[row],
            grokked.values[row],
        )
        for row in range(history.sizes["run"])
    ]
    return labelled(dict(zip(Phases._fields, np.transpose(found), strict=True)), ["run"], {})
