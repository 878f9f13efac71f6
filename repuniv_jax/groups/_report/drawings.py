"""The report's figures, with captions that fit the runs at hand."""

from functools import partial

from repuniv_jax.groups._report import circuit_figures, circuits, irrep_figures, lottery, mechanisms
from repuniv_jax.groups._report.features import (
    are_on_several_groups,
    irreps_of,
    is_the_papers_problem,
    key_table,
    used_or_key,
)
from repuniv_jax.study import Arm, Drawing, Sweeps, arms_with, waiting_caption

_of_mechanism = partial(Drawing, shows_mechanism=True)


def _frequencies(arm: Arm) -> str:
    caption = "A bar shows the share of runs in which an irrep is key, and its line the interval."
    if not key_table(arm.successful).equals(used_or_key(arm.successful)):
        caption += " Where fewer or more runs really use it, a diamond marks how many do."
    return caption + " The paper's 50 runs are in grey." * is_the_papers_problem(arm)


def _heat_map(arm: Arm) -> str:
    caption = (
        "Each column is one run, numbered by its seed, and each row is one irrep. A cell is blue "
        "if that irrep shows in that network's answers, and darker means more strongly."
    )
    key, used = key_table(arm.successful), used_or_key(arm.successful)
    if (key & ~used).any(axis=None):
        caption += " A cross means that it shows, but the network does not need it."
    if (used & ~key).any(axis=None):
        caption += " A ring means that the network needs it, though it hardly shows."
    return caption + " The hatched runs have not generalised." * (len(arm.successful) < len(arm))


def _over_time(arm: Arm) -> str:
    is_cut = len(irreps_of(arm)) > irrep_figures.MOST_PANELS
    which = f"one of the {irrep_figures.MOST_PANELS} strongest irreps" if is_cut else "one irrep"
    caption = (
        f"Each panel shows how strongly {which} shows in the logits, with a line for each run."
    )
    if "test_similarity" not in arm.metrics:
        return f"{caption} Memorising the training pairs raises it too."
    return (
        f"{caption} It is measured on held-out pairs, so memorising cannot raise it. An irrep "
        "counts as learned once it stays above the dotted line."
    )


def _group_arms(sweeps: Sweeps) -> list[Arm]:
    return arms_with("n_key_irreps", sweeps)


HEAT_MAP = _of_mechanism("Irreps by run", irrep_figures.irrep_heatmap, _heat_map, "n_key_irreps")
FREQUENCIES = _of_mechanism(
    "How often each irrep is key", irrep_figures.irrep_frequencies, _frequencies, "n_key_irreps"
)
OVER_TIME = _of_mechanism(
    "Irreps over time",
    irrep_figures.similarity_over_time,
    _over_time,
    "n_key_irreps",
    needs_history=True,
)
REBUILT = _of_mechanism(
    "A real network and its rebuilt one",
    mechanisms.rebuilt_network,
    "On the left are a typical network's logits for some pairs, where red is high. In the middle "
    "are those of its rebuilt copy. On the right, each dot is one logit, and it lies on the line "
    "if the two agree.",
    "rebuilt_logits",
)
PHASES = _of_mechanism(
    "Phases",
    circuit_figures.progress_measures,
    "This is one typical run. Green is the loss that it would have with only its circuit, and pink "
    "the loss on its training pairs without the circuit. The circuit has taken over where pink "
    "rises above green. The lower panel shows the size of the weights.",
    "progress_restricted_loss",
    needs_history=True,
)
ABLATIONS = _of_mechanism(
    "Ablations",
    circuit_figures.ablations,
    "Each row is one ablation of the key irreps. A dot is one run's loss after it, and the bar is "
    "their median. Further right is worse, and the dotted line is a blind guess.",
    "ablated_loss",
)
CLUSTERS = _of_mechanism(
    "Neuron clusters",
    circuit_figures.neuron_clusters,
    "Each bar is one run. Its neurons are coloured by the irrep that they mostly work in, and a "
    "dead neuron never fires.",
    "cluster_size",
)
CORRUPTED = Drawing(
    "The wrongly labelled pairs",
    circuit_figures.corrupted_pairs,
    "For the pairs that were given a wrong label, one line for each run shows how often it "
    "repeats that label, and another how often it gives the true answer.",
    "corrupted_label_acc",
    needs_history=True,
)
DOSES = _of_mechanism(
    "Dose and response",
    lottery.dose_response,
    "One irrep's part of the first embeddings was multiplied by the boost. Each point is for the "
    "runs of one arm that generalised, and its bar is its interval.",
    "cluster_size",
    across_arms=True,
    when=lambda sweeps: bool(lottery.dose_series(arms_with("cluster_size", sweeps))),
)
PERIODIC_TABLE = _of_mechanism(
    "The periodic table of circuits",
    circuits.periodic_table,
    circuits.periodic_caption,
    "circuit_neurons",
    across_arms=True,
)
BY_TYPE = Drawing(
    "Irreps by dimension and type",
    irrep_figures.irreps_by_type,
    "Irreps of different groups can be compared by the size of their matrices, and by the kind of "
    "number in them. A bar shows what share of such irreps a run uses. Grey marks the kinds that "
    "a group has.",
    "n_key_irreps",
    across_arms=True,
    when=lambda sweeps: are_on_several_groups(_group_arms(sweeps)),
)
TIME_TO_GROK = Drawing(
    "Time to grok",
    circuit_figures.survival_curves,
    lambda sweeps: waiting_caption(_group_arms(sweeps), "grok_step", "grokked"),
    "grok_step",
    needs_history=True,
    across_arms=True,
)
