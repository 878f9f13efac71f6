"""The report's figures, in order, with their captions."""

from repuniv_jax.study import TRAINING_CURVES, Drawing
from repuniv_jax.subleq._report import figures, places_figure

DRAWINGS = (
    TRAINING_CURVES,
    Drawing(
        "Where each quantity is computed",
        places_figure.where_computed,
        "For each quantity, by depth and by the role of the position. Probes show where it can be "
        "read off linearly. Patching shows where the residual stream of a state that differs in "
        "it brings that state's next pc or written value with it. Means over runs.",
        needs="probe_of",
        shows_mechanism=True,
    ),
    Drawing(
        "Key overlaps",
        figures.key_overlaps,
        "Cosines between the position keys of one run's two pointing heads. Those are the heads "
        "whose reading of mem[a], and of mem[b], the network can least do without.",
        needs="overlap",
        shows_mechanism=True,
    ),
    Drawing(
        "Score against offset",
        figures.score_offsets,
        "Attention score against the distance from the target, relative to the score at the "
        "target, for each run's two pointing heads. A parabola is a Gaussian pointer; a spike is "
        "not.",
        needs="offset_score",
        shows_mechanism=True,
    ),
    Drawing(
        "Interpolation",
        figures.interpolation_curves,
        "Exact-step accuracy along straight lines in weight space that end at a trained network. "
        "The rescaled copy is the control: it computes exactly what that network does.",
        needs="path_acc",
        shows_mechanism=True,
    ),
    Drawing(
        "Head roles",
        figures.head_roles,
        "The attention that each head of one run pays to each role, from the query position that "
        "pays most; and the exact-step accuracy when that head is removed.",
        needs="head_attention",
        shows_mechanism=True,
    ),
    Drawing(
        "k_off by network",
        figures.k_off_by_network,
        "k_off and s_off of each network, trained and untrained, with 95% intervals for arms of "
        "several seeds. Read k_off beside that of random keys, which is above the Welch bound. "
        "Also, k_off can change while attention does not; s_off cannot.",
        needs="k_off_of",
        shows_mechanism=True,
        across_arms=True,
    ),
    Drawing(
        "Pointers through training",
        figures.pointers_over_time,
        "One line for each run, whether or not it learned the step. The last three panels are of "
        "the two pointing heads. Where a run ends by needing no head, they are those that "
        "attend most at each step.",
        needs="progress_s_off",
        needs_history=True,
        across_arms=True,
    ),
    Drawing(
        "Quadratic fit against k_off",
        figures.fit_against_k_off,
        "Two measures of how Gaussian a pointer is: the fit of a parabola to score against "
        "offset, and k_off.",
        needs="k_off_of",
        shows_mechanism=True,
        across_arms=True,
    ),
    Drawing(
        "Programs",
        figures.program_table,
        "How many programs of each kind a network runs with every step exact. No written program "
        "appears in training.",
        needs="kind_passed",
        across_arms=True,
    ),
)
