"""Every figure of the report, as a function of saved results that returns a matplotlib Figure."""

from repuniv_jax._report.forks import fork_agreement
from repuniv_jax._report.grids import phase_diagram
from repuniv_jax._report.page import write_report
from repuniv_jax._report.sameness.across_arms import agreement_along
from repuniv_jax._report.sameness.families import input_reliance
from repuniv_jax._report.sameness.pictures import agreement_over_time, run_similarity
from repuniv_jax._report.sameness.trees import steps_taken
from repuniv_jax._report.training import endings, loss_curves
from repuniv_jax.groups._report.circuits import periodic_table
from repuniv_jax.groups._report.foresight import dose_response
from repuniv_jax.groups._report.irreps import irrep_frequencies, irrep_heatmap
from repuniv_jax.groups._report.kinds import irreps_by_type
from repuniv_jax.groups._report.learning import survival_curves
from repuniv_jax.groups._report.mechanism import ablations, neuron_clusters, rebuilt_network
from repuniv_jax.groups._report.order import progress_measures, similarity_over_time
from repuniv_jax.groups._report.paper import paper_table
from repuniv_jax.subleq._report.exactness import program_table
from repuniv_jax.subleq._report.heads import attention_on_state, head_roles
from repuniv_jax.subleq._report.paths import interpolation_curves
from repuniv_jax.subleq._report.places import where_computed
from repuniv_jax.subleq._report.pointing import (
    fit_against_k_off,
    k_off_by_network,
    key_overlaps,
    pointers_over_time,
    score_offsets,
)

__all__ = [
    "ablations",
    "agreement_along",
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
    "steps_taken",
    "survival_curves",
    "where_computed",
    "write_report",
]
