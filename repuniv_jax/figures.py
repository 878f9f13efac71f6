"""Every figure of the report, as a function of saved results that returns a matplotlib Figure."""

from repuniv_jax._report.forks import fork_agreement
from repuniv_jax._report.grid_figures import endings, phase_diagram
from repuniv_jax._report.page import write_report
from repuniv_jax._report.similarity_figures import (
    agreement_over_time,
    input_reliance,
    run_similarity,
)
from repuniv_jax._report.training import loss_curves
from repuniv_jax.groups._report.circuit_figures import (
    ablations,
    neuron_clusters,
    paper_table,
    progress_measures,
    survival_curves,
)
from repuniv_jax.groups._report.circuits import periodic_table
from repuniv_jax.groups._report.irrep_figures import (
    irrep_frequencies,
    irrep_heatmap,
    irreps_by_type,
    similarity_over_time,
)
from repuniv_jax.groups._report.lottery import dose_response
from repuniv_jax.groups._report.mechanisms import rebuilt_network
from repuniv_jax.subleq._report.attention import attention_on_state
from repuniv_jax.subleq._report.figures import (
    fit_against_k_off,
    head_roles,
    interpolation_curves,
    k_off_by_network,
    key_overlaps,
    pointers_over_time,
    program_table,
    score_offsets,
)
from repuniv_jax.subleq._report.places_figure import where_computed

__all__ = [
    "ablations",
    "agreement_over_time",
    "attention_on_state",
    "dose_response",
    "endings",
    "fit_against_k_off",
    "fork_agreement",
    "head_roles",
    "input_reliance",
    "interpolation_curves",
    "irrep_frequencies",
    "irrep_heatmap",
    "irreps_by_type",
    "k_off_by_network",
    "key_overlaps",
    "loss_curves",
    "neuron_clusters",
    "paper_table",
    "periodic_table",
    "phase_diagram",
    "pointers_over_time",
    "program_table",
    "progress_measures",
    "rebuilt_network",
    "run_similarity",
    "score_offsets",
    "similarity_over_time",
    "survival_curves",
    "where_computed",
    "write_report",
]
