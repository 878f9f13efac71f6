"""The report's figures, in order, with their captions."""

from repuniv_jax.groups._report import circuit_figures, irrep_figures
from repuniv_jax.study import TRAINING_CURVES, Drawing

DRAWINGS = (
    Drawing(
        "How often each irrep is key",
        irrep_figures.irrep_frequencies,
        "How often each irrep is key, with 95% Wilson intervals. For S5 MLPs, the paper's 50 "
        "seeds are in grey.",
        needs="n_key_irreps",
    ),
    Drawing(
        "Irreps by run",
        irrep_figures.irrep_heatmap,
        "Each run's final logit similarity with each irrep. White is below the threshold for a "
        "key irrep, and runs with the same set stand together.",
        needs="n_key_irreps",
    ),
    TRAINING_CURVES,
    Drawing(
        "Irreps over time",
        irrep_figures.similarity_over_time,
        "Logit similarity through training, one line per run, for up to 12 of the strongest "
        "irreps. An irrep counts as learned when it crosses the dotted line.",
        needs="n_key_irreps",
        needs_history=True,
    ),
    Drawing(
        "Phases",
        circuit_figures.progress_measures,
        "One run's progress measures and phases. Restricted loss keeps only the neurons' key "
        "rho(ab) directions and excluded loss removes them; both come from the snapshots.",
        needs="progress_restricted_loss",
        needs_history=True,
    ),
    Drawing(
        "Ablations",
        circuit_figures.ablations,
        "The loss on all pairs under each ablation of a run's key irreps: one dot per run, and a "
        "bar at the median. The dotted line is the loss of a uniform guess.",
        needs="ablated_loss",
    ),
    Drawing(
        "Neuron clusters",
        circuit_figures.neuron_clusters,
        "Each run's neurons, by the irrep that explains most of their variance.",
        needs="cluster_size",
    ),
    Drawing(
        "Are two runs the same?",
        irrep_figures.run_similarity,
        "Linear CKA between the neurons of every two runs, beside that of untrained networks. "
        "Runs with the same key irreps stand together.",
        needs="cka",
    ),
    Drawing(
        "Time to grok",
        circuit_figures.survival_curves,
        "The share of runs that have not yet grokked (Kaplan-Meier), with 95% bands for up to six"
        " arms. A cross marks runs that were still waiting at the end.",
        needs="n_key_irreps",
        needs_history=True,
        across_arms=True,
    ),
    Drawing(
        "The paper's table",
        circuit_figures.paper_table,
        "The paper's table, averaged over each arm: the share of variance that the key irreps "
        "explain in each part of the network, and the test, excluded and restricted losses.",
        needs="fve_hidden",
        across_arms=True,
    ),
)
