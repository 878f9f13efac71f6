"""Every analysis of the group study, applied to a stack of runs."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from repuniv_jax.groups._algebra.fourier import IrrepMask
from repuniv_jax.groups._algebra.subgroups import subgroups
from repuniv_jax.groups._analysis import neurons
from repuniv_jax.groups._analysis.ablations import ablations_given, progress_measures
from repuniv_jax.groups._analysis.applicability import (
    has_barriers,
    has_distance_irrelevance,
    has_plain_neurons,
    why_no_circuits,
)
from repuniv_jax.groups._analysis.circuit import DEAD, clusters_given, recovery_errors, shares_given
from repuniv_jax.groups._analysis.compare import barriers_of_pairs, sampled_neurons
from repuniv_jax.groups._analysis.cosets import cosets_given
from repuniv_jax.groups._analysis.definitions import (
    ABLATIONS,
    GROK_ACCURACY,
    KEY_THRESHOLD,
    LEARNED_THRESHOLD,
)
from repuniv_jax.groups._analysis.outcomes import judged_accuracy, outcomes
from repuniv_jax.groups._analysis.pairs import NeuronMeans, neuron_means
from repuniv_jax.groups._analysis.phases import Phases, phases
from repuniv_jax.groups._analysis.symmetry import distance_irrelevance, fve_equivariant
from repuniv_jax.groups._analysis.usage import is_used
from repuniv_jax.groups._model.view import neuron_weights
from repuniv_jax.groups._model.weights import initial_weights
from repuniv_jax.groups._settings import GroupSettings
from repuniv_jax.stats import pairwise_cka
from repuniv_jax.study import Measures, Params, Trained, first_step, labelled, ratio, take

Described = tuple[Float[np.ndarray, "runs neurons"], xr.Dataset]
"""The variance of each neuron, and the measures."""

_PARTS = ("embed_a", "embed_b", "unembed", "hidden_a", "hidden_b", "hidden_ab")
_MOST_RUNS_COMPARED = 50


def summarise(task: GroupSettings, history: xr.Dataset) -> xr.Dataset:
    similarity = history.similarity.isel(step=-1, drop=True)
    is_key = similarity > KEY_THRESHOLD
    has_history = history.sizes["step"] > 1
    learned_at = first_step((history.similarity > LEARNED_THRESHOLD) & has_history)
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


def analyse(task: GroupSettings, trained: Trained) -> xr.Dataset:
    # Arms that differ only in how they were started or fed share their compiled analyses.
    shape = dataclasses.replace(task, init_scale=1, batch_size="full", boost_irrep=None, boost=1)
    is_key = trained.history.similarity.isel(step=-1).values > KEY_THRESHOLD
    has_history, untrained = len(trained.snapshot_steps) > 1, None
    if not task.is_recorded:
        untrained = trained.snapshot(0) if has_history else _fresh_weights(task, trained)
    variance, dataset = _final_weights(shape, trained, is_key)
    parts = [_fractions_explained(dataset.share, is_key), dataset]
    parts.append(_compare(shape, trained, untrained))
    if untrained is None:
        return xr.merge(parts, join="exact", compat="equals")
    progress = _progress(shape, trained, is_key)
    parts.insert(1, progress)
    untrained_variance, initial = _untrained(shape, trained, untrained)
    parts += [initial, _phases(trained.history, progress)]
    if not why_no_circuits(task):
        parts.append(_circuits(shape, trained, untrained, (variance, untrained_variance)))
    if has_history and has_plain_neurons(task):
        leaning = trained.each_run("the neurons' starts", neurons.head_starts, shape, untrained)
        parts.append(neurons.lottery(task.group, leaning, dataset.neuron_irrep.values))
    analysis = xr.merge(parts, join="exact", compat="equals")
    return analysis.assign(_usage(analysis, trained.history))


def _final_weights(task: GroupSettings, trained: Trained, is_key: np.ndarray) -> Described:
    means, found = trained.each_run("irreps and cosets", _describe, task, trained.params)
    found |= trained.each_run(
        "neurons and ablations", _dissect, task, trained.params, means, is_key
    )
    return means.variance, _labelled(task, found)


def _untrained(task: GroupSettings, trained: Trained, untrained: Params) -> Described:
    means, initial = trained.each_run("untrained weights", _describe, task, untrained)
    found = {f"untrained_{name}": values for name, values in initial.items() if "coset" in name}
    if len(trained.snapshot_steps) > 1:
        found["initial_share[part,irrep]"] = initial["share[part,irrep]"]
    return means.variance, _labelled(task, found)


def _circuits(
    task: GroupSettings, trained: Trained, untrained: Params, variances: tuple[np.ndarray, ...]
) -> xr.Dataset:
    stacks = trained.params, untrained
    weights = [trained.each_run("rho-sets", neuron_weights, task, stack) for stack in stacks]
    return neurons.circuits(task.group, *zip(weights, variances, strict=True))


def _labelled(task: GroupSettings, measures: Measures) -> xr.Dataset:
    found = subgroups(task.group)
    axes = {
        "irrep": task.group.irrep_names,
        "part": _PARTS,
        "ablation": ABLATIONS,
        "subgroup": found.class_names if found else [],
        "input": ("a", "b"),
        "neuron": range(task.n_neurons),
    }
    return labelled(measures, ["run"], axes)


def _usage(analysis: xr.Dataset, history: xr.Dataset) -> dict[str, xr.DataArray]:
    used = is_used(analysis, judged_accuracy(history).isel(step=-1).values >= GROK_ACCURACY)
    names = [" ".join(used.irrep.values[row]) for row in used.values]
    return {
        "used_irreps": xr.DataArray(np.array(names, dtype=object), dims="run"),
        "n_used_irreps": used.sum("irrep"),
    }


def _fresh_weights(task: GroupSettings, trained: Trained) -> Params:
    """The untrained baseline for networks whose own initial weights are unknown."""
    numbers = np.arange(trained.history.sizes["run"], dtype=np.uint32)
    return trained.each_run("drawing untrained weights", _draw, task, numbers)


def _draw(task: GroupSettings, number: Int[Array, ""]) -> Params:
    return initial_weights(task, jax.random.fold_in(jax.random.key(0), number))


def _describe(task: GroupSettings, params: Params) -> tuple[NeuronMeans, Measures]:
    """The analyses that are also made of untrained weights."""
    means = neuron_means(task, params)
    shares = shares_given(task, params, means)
    described = {"share[part,irrep]": jnp.stack([shares[part] for part in _PARTS])}
    if task.n_neurons and (found := subgroups(task.group)):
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
    return means, described


def _dissect(task: GroupSettings, params: Params, means: NeuronMeans, key: IrrepMask) -> Measures:
    clusters, losses = (
        clusters_given(task, params, means),
        ablations_given(task, params, means, key),
    )

    def if_clustered(share: Float[Array, "irrep"]) -> Float[Array, "irrep"]:
        return jnp.where(clusters.size > 0, share, jnp.nan)

    found = {
        "fve_equivariant": fve_equivariant(task, params),
        "ablated_loss[ablation]": jnp.stack([losses[name] for name in ABLATIONS]),
    }
    if has_distance_irrelevance(task):
        found["distance_irrelevance"] = distance_irrelevance(task, params)
    if not task.n_neurons:
        return found
    return found | {
        "dead_neurons": jnp.sum(clusters.irrep == DEAD),
        "neuron_irrep[neuron]": clusters.irrep,
        "cluster_size[irrep]": clusters.size,
        "cluster_variance_share[irrep]": if_clustered(clusters.variance_share),
        "cluster_readout_share[irrep]": if_clustered(clusters.readout_share),
        "recovery_error[irrep]": recovery_errors(task, params, means, key),
    }


def _fractions_explained(share: xr.DataArray, is_key: np.ndarray) -> xr.Dataset:
    fve = (share * is_key[:, None]).sum("irrep", skipna=False).to_dataset("part")
    fve["hidden"] = fve.hidden_a + fve.hidden_b + fve.hidden_ab
    parts = ("embed_a", "embed_b", "unembed", "hidden", "hidden_ab")
    return xr.Dataset({f"fve_{part}": fve[part] for part in parts})


def _progress(task: GroupSettings, trained: Trained, is_key: np.ndarray) -> xr.Dataset:
    """The progress measures at each snapshot, and the key set's two losses at the last."""
    steps, measured = trained.snapshot_steps, []
    for step in steps:
        stacks = trained.snapshot(step), trained.data, is_key
        measured.append(
            trained.each_run(f"progress at step {step}", progress_measures, task, *stacks)
        )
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


def _compare(task: GroupSettings, trained: Trained, untrained: Params | None) -> xr.Dataset:
    """CKA among the first runs. Barriers for runs 0 and 1, 2 and 3, ...: independent pairs."""
    names = trained.history.run.values
    is_healthy = np.isfinite(trained.history.similarity.isel(step=-1)).all("irrep")
    chosen = np.flatnonzero(is_healthy)[:_MOST_RUNS_COMPARED]
    if len(chosen) < 2 or not task.n_neurons:
        return xr.Dataset()
    compared = {}
    for prefix, stack in (("", trained.params), ("untrained_", untrained)):
        if stack is None:
            continue
        networks = take(stack, chosen)
        sampled = trained.each_run("comparing runs", sampled_neurons, task, networks)
        cka, barriers = np.full((len(names), len(chosen)), np.nan), np.full((len(names), 2), np.nan)
        cka[chosen] = pairwise_cka(list(sampled))
        compared[f"{prefix}cka[other_run]"] = cka
        if has_barriers(task):
            seconds = np.arange(1, len(chosen), 2)
            left, right = (take((networks, sampled), rows) for rows in (seconds - 1, seconds))
            barriers[chosen[seconds - 1]] = barriers_of_pairs(task, left, right, trained.each_run)
            compared[f"{prefix}barrier[neurons]"] = barriers
    return labelled(
        compared, ["run"], {"other_run": names[chosen], "neurons": ("direct", "matched")}
    )
