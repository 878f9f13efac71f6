"""Where in the residual stream each quantity is.

Linear probes find where it can be read off, and patching where it makes a difference to the answer.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from repuniv_jax.study import (
    Measures,
    Params,
    Replacements,
    RunMapper,
    Trained,
    compute,
    full_precision,
    one_matrix_at_a_time,
    ratio,
    sum_over_blocks,
    take,
)
from repuniv_jax.study._shared import are_same_weights, in_threads, respond_to_each
from repuniv_jax.subleq._analysis.states import (
    QUANTITIES,
    ROLES,
    SIZES,
    contrasting_pairs,
    quantities,
    role_positions,
    separated_states,
    source_positions,
)
from repuniv_jax.subleq._computer.interpreter import (
    States,
    join_instruction,
    split_instruction,
    step,
)
from repuniv_jax.subleq._computer.machine import Machine
from repuniv_jax.subleq._model.construction import construct, native_shape
from repuniv_jax.subleq._model.network import (
    chunk_size,
    forward,
    read_out,
    run_hooked_network,
    stream_names,
)
from repuniv_jax.subleq._settings import SubleqSettings

SITES = (*ROLES, "another cell")
ANSWERS = ("next pc", "written value")

_FEWEST_PAIRS = 8
_FOLDS = 5
_RIDGE = 1e-4  # on coordinates of unit variance; enough for a solve in float32

Products = Float[Array, "2 depth source k k"]
"""On the fitted and on the held-out states, the products of every two columns. Those are the
stream's coordinates, and then the quantities."""


class _Folds(NamedTuple):
    states: Int[Array, "fold chunk batch positions"]
    sources: Int[Array, "fold chunk batch source"]
    wanted: Int[Array, "fold chunk batch quantity"]


class _Pairs(NamedTuple):
    bases: Int[Array, "quantity pair positions"]
    donors: Int[Array, "quantity pair positions"]
    roles: Int[Array, "quantity pair role"]  # the donors' positions
    answers_at: Int[Array, "quantity pair answer"]
    wanted: Int[Array, "quantity pair answer"]  # the donors' answers
    differs: Bool[Array, "quantity pair answer"]  # from the bases'


class _Maps(NamedTuple):
    probes: Float[np.ndarray, "run quantity depth site"]
    effects: Float[np.ndarray, "run quantity depth role answer"]


def locate(task: SubleqSettings, shape: SubleqSettings, trained: Trained) -> Measures:
    """`shape` is `task` without its instruction set."""

    def maps_of(what: str, stack: Params) -> _Maps:
        return _maps(what, shape, task.machine, stack, trained.each_run.repeated(2))

    own = maps_of("probes", trained.params)
    start, null = trained.snapshot(0), trained.untrained()
    initial = untrained = maps_of("untrained probes", null)
    if not are_same_weights(start, null):
        initial = maps_of("probes at step 0", start)
    probes, effects = zip(own, untrained, _of_the_construction(shape.machine), strict=True)
    return {
        "probe_r2": _fetched(own.probes),
        "probe_r2_init": _fetched(initial.probes),
        "probe_of[network,quantity,depth,site]": _side_by_side(probes),
        "patch_of[network,quantity,depth,role,answer]": _side_by_side(effects),
    }


def _maps(
    what: str, shape: SubleqSettings, machine: Machine, stack: Params, each_run: RunMapper
) -> _Maps:
    shared = compute(_states_to_locate_on, *split_instruction(machine))

    def of_wave(first: int) -> tuple[list[Array], Array]:  # since the products are large
        wave = take(stack, slice(first, first + each_run.max_width))
        products, effects = each_run(what, _located, shape, wave, shared=shared)
        return [_held_out_r_squared(x, _least_squares) for x in products], effects

    firsts = range(0, len(stack["W_U"]), each_run.max_width)
    probes, effects = zip(*in_threads(of_wave, firsts, each_run.threads), strict=True)
    by_role, by_cell = np.split(np.concatenate(probes), [len(ROLES)], axis=-1)
    by_site = np.concatenate([by_role, by_cell.max(axis=-1, keepdims=True)], axis=-1)
    return _Maps(by_site, np.concatenate(effects))


def _states_to_locate_on(plain: Machine, instruction: Int[Array, ""]) -> tuple[_Folds, _Pairs]:
    machine = join_instruction(plain, instruction)
    return _states_for_probes(machine), _states_for_patching(machine)


def _located(
    shape: SubleqSettings, params: Params, folds: _Folds, pairs: _Pairs
) -> tuple[Products, Float[Array, "quantity depth role answer"]]:
    return _products_on(shape, params, folds), _effects_on(shape, params, pairs)


@functools.lru_cache(maxsize=4)
def _of_the_construction(machine: Machine) -> _Maps:
    native = SubleqSettings(**native_shape(machine))
    stack = jax.tree.map(lambda x: x[None], construct(native))
    return _maps("", native, machine, stack, RunMapper())


def _fetched(probes: Float[np.ndarray, "run quantity depth site"]) -> Float[np.ndarray, "run"]:
    """The best R^2 away from the value's own cell, as a mean over mem[a] and mem[b]."""
    best = [
        np.delete(probes[:, QUANTITIES.index(name)], SITES.index(name), axis=-1).max(axis=(1, 2))
        for name in ("mem[a]", "mem[b]")
    ]
    return np.mean(best, axis=0)


def _side_by_side(
    maps: Sequence[Float[np.ndarray, "run quantity depth ..."]],
) -> Float[np.ndarray, "run network quantity depth ..."]:
    """The hand-built network has four blocks. Depths that a network lacks are NaN."""
    deepest = max(x.shape[2] for x in maps)
    padded = []
    for x in maps:
        widths = np.zeros((x.ndim, 2), int)
        widths[2, 1] = deepest - x.shape[2]
        padded.append(np.pad(x, widths, constant_values=np.nan))
    return np.stack(np.broadcast_arrays(*padded), axis=1)


@full_precision
def linear_probes(task: SubleqSettings, params: Params) -> Float[Array, "quantity depth source"]:
    """The held-out R^2 of a linear probe for each quantity, at each depth and position.

    Probes are fitted on 4,096 random states, and scored on 1,024 others. The axes follow
    `QUANTITIES`, depth and `source_names`. Depth 0 is the embeddings, and depth k is the residual
    stream after k blocks.
    """
    products = _products_on(task, params, _states_for_probes(task.machine))
    solve = one_matrix_at_a_time(_least_squares)
    return _held_out_r_squared(products, jnp.vectorize(solve, signature="(k,k)->(d,q)"))


def _states_for_probes(machine: Machine) -> _Folds:
    size = 2 ** (min(64, chunk_size(machine)).bit_length() - 1)  # so that it divides a fold
    states = separated_states(machine, jax.random.key(3), _FOLDS * SIZES.states_in_a_fold)
    flat = states, source_positions(machine, states), quantities(machine, states)
    return _Folds(*(x.reshape(_FOLDS, -1, size, x.shape[-1]) for x in flat))


def _products_on(task: SubleqSettings, params: Params, folds: _Folds) -> Products:
    def products(chunk: _Folds) -> Float[Array, "depth source k k"]:
        _, cache = run_hooked_network(task, params, chunk.states)
        streams = jnp.stack([cache[name] for name in stream_names(task)])
        features = jnp.take_along_axis(streams, chunk.sources[None, :, :, None], axis=2)
        wanted = chunk.wanted[None, :, None].astype(features.dtype)
        wanted = jnp.broadcast_to(wanted, (*features.shape[:-1], len(QUANTITIES)))
        columns = jnp.concatenate([features, wanted], axis=-1).transpose(0, 2, 1, 3)
        columns -= columns.mean(axis=2, keepdims=True)  # in place of an intercept
        return columns.mT @ columns

    by_fold = jax.lax.map(lambda chunks: sum_over_blocks(products, chunks), folds)
    return jnp.stack([by_fold[1:].sum(axis=0), by_fold[0]])


def _held_out_r_squared(products: Products, fit: Callable) -> Float[Array, "quantity depth source"]:
    """In NumPy or JAX."""
    fitted, held_out = products
    return _r_squared(fit(fitted), held_out).transpose(2, 0, 1)


def _least_squares(products: Float[Array, "... k k"]) -> Float[Array, "... d_model quantity"]:
    width = products.shape[-1] - len(QUANTITIES)
    spread = products.diagonal(0, -2, -1)[..., :width, None] ** 0.5
    correlations = ratio(products[..., :width, :width], spread * spread.mT)
    targets = ratio(products[..., :width, width:], spread)
    solve = products.__array_namespace__().linalg.solve
    return ratio(solve(correlations + _RIDGE * np.eye(width, dtype="float32"), targets), spread)


def _r_squared(
    probes: Float[Array, "... d_model quantity"], products: Float[Array, "... k k"]
) -> Float[Array, "... quantity"]:
    width = probes.shape[-2]
    own, shared = products[..., :width, :width], products[..., :width, width:]
    explained = (probes * (2 * shared - own @ probes)).sum(axis=-2)
    return explained / products.diagonal(0, -2, -1)[..., width:]


@full_precision
def patching_effects(
    task: SubleqSettings, params: Params
) -> Float[Array, "quantity depth role answer"]:
    """Run one state with the residual stream of another, at one depth and position.

    The two states differ in one quantity. There are 64 such pairs, or fewer on a large machine.

    The result is the share of pairs in which the answer becomes the other state's, among those
    whose answers differ, or NaN if none do. Its axes follow `QUANTITIES`, depth as for
    `linear_probes`, `role_names`, and the answer: the next pc, then the value written to cell b.
    """
    return _effects_on(task, params, _states_for_patching(task.machine))


def _states_for_patching(machine: Machine) -> _Pairs:
    count = min(SIZES.most_patched_pairs, max(_FEWEST_PAIRS, chunk_size(machine)))
    bases, donors = contrasting_pairs(machine, jax.random.key(4), count)
    roles = jax.vmap(functools.partial(role_positions, machine))(donors)
    at = roles[..., [0, ROLES.index("mem[b]")]]
    own, wanted = jnp.take_along_axis(step(machine, jnp.stack([bases, donors])), at[None], axis=-1)
    return _Pairs(bases, donors, roles, at, wanted, wanted != own)


def _effects_on(
    task: SubleqSettings, params: Params, pairs: _Pairs
) -> Float[Array, "quantity depth role answer"]:
    return jax.lax.map(functools.partial(_effects, task, params), pairs)


def _effects(task: SubleqSettings, params: Params, pairs: _Pairs) -> Float[Array, "depth role 2"]:
    streams = stream_names(task)
    _, donated = run_hooked_network(task, params, pairs.donors)

    def patching(bases: States, place: Int[Array, "2"]) -> tuple[States, Replacements]:
        depth, role = place
        is_here = jax.nn.one_hot(pairs.roles[:, role], bases.shape[1], dtype=bool)[..., None]
        replacements = {
            name: functools.partial(jnp.where, is_here & (depth == index), donated[name])
            for index, name in enumerate(streams)
        }
        return bases, replacements

    def share_as_donors(outputs: Array, _: Int[Array, "2"]) -> Float[Array, "answer"]:
        at_answers = jnp.take_along_axis(outputs, pairs.answers_at[..., None], axis=1)
        is_as_donor = read_out(task.machine, at_answers) == pairs.wanted
        return jnp.mean(is_as_donor, axis=0, where=pairs.differs)

    network = functools.partial(forward, task)
    places = jnp.array(list(np.ndindex(len(streams), len(ROLES))))
    effects = respond_to_each(network, params, pairs.bases, patching, places, share_as_donors)
    return effects.reshape(len(streams), len(ROLES), len(ANSWERS))
