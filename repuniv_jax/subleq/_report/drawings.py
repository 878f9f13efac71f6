"""The report's figures, with their captions."""

from functools import partial

from repuniv_jax.study import Drawing
from repuniv_jax.subleq._report import figures, places_figure

_of_mechanism = partial(Drawing, shows_mechanism=True)

SCORES = _of_mechanism(
    "Score against offset",
    figures.score_offsets,
    "Each line shows how strongly one head scores the cells around the one that it must read, "
    "which is at 0. A smooth hill means that neighbours score nearly as well. A spike means that "
    "only the right cell stands out.",
    "offset_score",
)
PLACES = _of_mechanism(
    "Where each quantity is computed",
    places_figure.where_computed,
    "Each small map is for one quantity. It shows after which block, and at which position, that "
    "quantity can be found. Darker means more clearly. The trained maps are means over runs.",
    "probe_of",
)
KEYS = _of_mechanism(
    "Key overlaps",
    figures.key_overlaps,
    "A cell is red where a pointing head's keys for two positions point the same way, and blue "
    "where they are opposite. The trained network is the first run.",
    "overlap",
)
PATHS = _of_mechanism(
    "Interpolation",
    figures.interpolation_curves,
    "Each line follows the accuracy as the weights move in a straight line to a trained network. "
    "The rescaled copy computes exactly what that network does, so a dip in its line comes from "
    "scale alone.",
    "path_acc",
)
HEADS = _of_mechanism(
    "Head roles",
    figures.head_roles,
    "Each column is one head of one run. A cell shows how much attention that head pays to one "
    "part of the state. The last row is the network's accuracy without that head.",
    "head_attention",
)
OVERLAPS = _of_mechanism(
    "k_off by network",
    figures.k_off_by_network,
    "Each dot is one network, and a bar is an arm's interval. The dashed line is where random keys "
    "would be. The dotted line, the Welch bound, is a floor for so many keys in so few dimensions.",
    "k_off_of",
    across_arms=True,
)
OVER_TIME = Drawing(
    "Pointers through training",
    figures.pointers_over_time,
    "Each line is one run, whether or not it learned the task. All panels but the first are about "
    "the two pointing heads.",
    "progress_s_off",
    needs_history=True,
    across_arms=True,
)
FITS = _of_mechanism(
    "Quadratic fit against k_off",
    figures.fit_against_k_off,
    "Each mark is one network. Those that point as the hand-built one does are at the top right.",
    "k_off_of",
    across_arms=True,
)
PROGRAMS = Drawing(
    "Programs",
    figures.program_table,
    "Each row is one network, and a cell counts the programs of one kind that it runs without a "
    "single wrong step. Orange marks failures.",
    "kind_passed",
    across_arms=True,
)
