"""The report's figures, in order, with captions that fit the runs at hand."""

import numpy as np

from repuniv_jax.groups._report import (
    circuit_figures,
    circuits,
    irrep_figures,
    likeness,
    lottery,
    mechanisms,
)
from repuniv_jax.groups._report.features import (
    are_on_several_groups,
    has_test_pairs,
    irreps_of,
    is_the_papers_problem,
    key_table,
    used_or_key,
)
from repuniv_jax.study import TRAINING_CURVES, Arm, Drawing, Sweeps, arms_with, waiting_caption


def _frequencies(arm: Arm) -> str:
    caption = "How often each irrep is key, with 95% Wilson intervals."
    if not key_table(arm.successful).equals(used_or_key(arm.successful)):
        caption += " A diamond marks how often it is used, where ablation disagrees."
    return caption + " The paper's 50 seeds are in grey." * is_the_papers_problem(arm)


def _heat_map(arm: Arm) -> str:
    caption = (
        "Each run's final logit similarity with each irrep. Darker is stronger, and white is below "
        "the threshold for a key irrep."
    )
    key, used = key_table(arm.successful), used_or_key(arm.successful)
    caption += " A cross marks a key irrep that is not used." * bool((key & ~used).any(axis=None))
    caption += " A ring marks a used irrep that is not key." * bool((used & ~key).any(axis=None))
    if len(arm.successful) < len(arm):
        caption += " The hatched runs did not generalise, so theirs is no mechanism."
    return caption


def _over_time(arm: Arm) -> str:
    is_cut = len(irreps_of(arm)) > irrep_figures.MOST_PANELS
    which = f"the {irrep_figures.MOST_PANELS} strongest irreps" if is_cut else "each irrep"
    caption = f"Logit similarity with {which} through training, one line per run."
    if "test_similarity" not in arm.metrics:
        return f"{caption} Memorising the training pairs raises it too."
    return (
        f"{caption} It is taken on the test pairs, where memorising earns nothing. A key irrep "
        "counts as learned once it stays above the dotted line."
    )


def _phases(arm: Arm) -> str:
    runs = arm.successful
    caption = (
        "One typical run. Restricted loss keeps only the neurons' key rho(ab) directions, and "
        "excluded loss removes them; both come from the snapshots."
    )
    if not has_test_pairs(arm):
        return caption
    if with_phases := np.isfinite(runs.column("cleanup_end")).sum():
        return f"{caption} {with_phases} of {len(runs)} pass through the three shaded phases."
    return (
        f"{caption} No run has three phases. For that, the circuit must take the lead after "
        "memorising and before grokking, and the norm must then fall."
    )


def _likeness(arm: Arm) -> str:
    caption = (
        "How alike the neurons of two runs are, for the first few runs and for untrained networks. "
        "It is the linear CKA at its best over the task's symmetries. Runs with the same key "
        "irreps stand together."
    )
    if arm.successful.runs.final_step.nunique() > 1:
        caption += " Runs that ended at different steps are not compared."
    return caption


def _group_arms(sweeps: Sweeps) -> list[Arm]:
    return arms_with("n_key_irreps", sweeps)


DRAWINGS = (
    Drawing(
        "A real network and its rebuilt one",
        mechanisms.rebuilt_network,
        "The logits of a typical run on some pairs, where red is high. Beside them are those of a "
        "network built only from the circuits that were read in its weights.",
        needs="rebuilt_logits",
        shows_mechanism=True,
    ),
    Drawing(
        "How often each irrep is key",
        irrep_figures.irrep_frequencies,
        _frequencies,
        needs="n_key_irreps",
        shows_mechanism=True,
    ),
    Drawing(
        "Irreps by run",
        irrep_figures.irrep_heatmap,
        _heat_map,
        needs="n_key_irreps",
        shows_mechanism=True,
    ),
    TRAINING_CURVES,
    Drawing(
        "Irreps over time",
        irrep_figures.similarity_over_time,
        _over_time,
        needs="n_key_irreps",
        needs_history=True,
        shows_mechanism=True,
    ),
    Drawing(
        "Phases",
        circuit_figures.progress_measures,
        _phases,
        needs="progress_restricted_loss",
        needs_history=True,
        shows_mechanism=True,
    ),
    Drawing(
        "Ablations",
        circuit_figures.ablations,
        "The loss on all pairs under each ablation of a run's key irreps: one dot per run, and a "
        "bar at the median. The dotted line is the loss of a uniform guess.",
        needs="ablated_loss",
        shows_mechanism=True,
    ),
    Drawing(
        "Neuron clusters",
        circuit_figures.neuron_clusters,
        "Each run's neurons, by the irrep that explains most of their variance.",
        needs="cluster_size",
        shows_mechanism=True,
    ),
    Drawing(
        "Are two runs the same?",
        likeness.run_similarity,
        _likeness,
        needs="cka",
        shows_mechanism=True,
        when=lambda arm: len(arm.successful) > 1 and mechanisms.has_verdicts(arm),
    ),
    Drawing(
        "Dose and response",
        lottery.dose_response,
        "An irrep was scaled in the initial embeddings. Each point is an arm's runs that "
        "generalised, with a 95% interval.",
        needs="cluster_size",
        across_arms=True,
        shows_mechanism=True,
        when=lambda sweeps: bool(lottery.dose_series(arms_with("cluster_size", sweeps))),
    ),
    Drawing(
        "The periodic table of circuits",
        circuits.periodic_table,
        circuits.periodic_caption,
        needs="circuit_neurons",
        across_arms=True,
        shows_mechanism=True,
    ),
    Drawing(
        "Irreps by dimension and type",
        irrep_figures.irreps_by_type,
        "The share of a group's irreps of each complex dimension and type that a run uses: the "
        "mean over the runs that generalised, with its 95% interval. Grey shows what a group has.",
        needs="n_key_irreps",
        across_arms=True,
        when=lambda sweeps: are_on_several_groups(_group_arms(sweeps)),
    ),
    Drawing(
        "Time to grok",
        circuit_figures.survival_curves,
        lambda sweeps: waiting_caption(_group_arms(sweeps), "grok_step", "grokked"),
        needs="grok_step",
        needs_history=True,
        across_arms=True,
    ),
    Drawing(
        "The paper's table",
        circuit_figures.paper_table,
        "The paper's table, averaged over the runs that generalised: the share of variance that "
        "the key irreps explain in each part of the network, and three losses.",
        needs="fve_hidden",
        across_arms=True,
        shows_mechanism=True,
    ),
)
