"""Each function here builds twelve networks, and knows the right answer about them."""

import enum
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from bench.mechanisms import circuits
from bench.mechanisms.circuits import (
    Inputs,
    Layers,
    Neuron,
    Random,
    bits_and,
    both,
    circuit,
    copy,
    larger,
    mlp,
    recoded,
    wired,
    xor,
)
from repuniv_jax.study import Hook, no_hook

RUNS = 12
HALVES = (0,) * 6 + (1,) * 6
THIRDS = (0,) * 4 + (1,) * 4 + (2,) * 4


class Truth(enum.Enum):
    SAME = "one mechanism"
    SAME_STEPS = "one order of steps"  # which may be built otherwise
    CONTINUUM = "a continuum"


class Population(NamedTuple):
    truth: Truth | Sequence[int]  # or else each network's family
    networks: list[Any]
    forward: Callable[[Any, Array, Hook], Array]
    inputs: Inputs


BUILDERS: dict[str, Callable[[Random], Population]] = {}


@functools.cache
def population(name: str, seed: int = 0) -> Population:
    built = BUILDERS[name](np.random.default_rng(seed))
    return built._replace(networks=jax.tree.map(np.float32, built.networks))


def _listed(build: Callable[[Random], Population]) -> Callable[[Random], Population]:
    BUILDERS[build.__name__] = build
    return build


def _of_mlps(
    truth: Any, networks: list[Layers], inputs: Inputs, random: Random, forward: Callable = mlp
) -> Population:
    """Pads them with dead units to one width, permutes those, and moves each weight by 0.2%."""
    widths = np.max([[len(b) for _, b in layers] for layers in networks], axis=0)
    networks = [circuits.permuted(circuits.padded(x, widths), random) for x in networks]
    networks = jax.tree.map(lambda w: w * random.normal(1, 0.002, w.shape), networks)
    return Population(truth, networks, forward, inputs)


def _families(
    labels: Sequence[int], kinds: Sequence[Layers], inputs: Inputs, random: Random, *forward: Any
) -> Population:
    return _of_mlps(labels, [kinds[label] for label in labels], inputs, random, *forward)


def _parity(bits: int) -> Inputs:
    return bits_and(lambda *each: functools.reduce(operator.xor, each), bits)


_BASE = circuit(6, [xor(0, 1), both(2, 3), xor(4, 5)], [xor(0, 1), copy(2)], [xor(0, 1)])
_BASE_INPUTS = bits_and(lambda a, b, c, d, e, f: a ^ b ^ (c & d) ^ e ^ f, 6)
_PAIRINGS = [xor(0, 1), xor(2, 3)], [xor(0, 2), xor(1, 3)], [xor(0, 3), xor(1, 2)]
_TREES = [circuit(4, first, [xor(0, 1)]) for first in _PAIRINGS]
_P = 13


def _both_trees(share: float) -> Layers:
    """Computes parity by two trees, and reads `share` of its answer from the second."""
    second_stage = [xor(0, 1), xor(2, 3)]
    return circuit(4, _PAIRINGS[0] + _PAIRINGS[1], second_stage, read=(1 - share, share))


def _with_linear_layer(draw: Callable[[int, Random], np.ndarray], random: Random) -> Population:
    (W, b), *rest = _BASE
    layers = [(W, b), (np.eye(len(b)), 0 * b), *rest]
    networks = [recoded(layers, 1, draw(len(b), random)) for _ in range(RUNS)]
    return _of_mlps(Truth.SAME, networks, _BASE_INPUTS, random, functools.partial(mlp, linear=(1,)))


def _sums(terms: int, modulus: int) -> Inputs:
    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x = jax.random.randint(key, (count, terms), 0, modulus)
        return x, x.sum(axis=1) % modulus

    return inputs


def _on_tokens(params: Layers, x: Array, hook: Hook) -> Array:
    tokens = len(params[0][0]) // x.shape[1]
    return mlp(params, jax.nn.one_hot(x, tokens).reshape(len(x), -1), hook, linear=(0,))


def _fourier(frequencies: Sequence[int], phases: int = 5) -> Layers:
    """Adds modulo 13, with a grid of neurons relu(cos(wa + s) + cos(wb + t)) for each frequency."""
    s, t = (2 * np.pi / phases * x.ravel() for x in np.indices((phases, phases)))
    angles = [2 * np.pi * k / _P * np.arange(_P)[:, None] for k in frequencies]
    W = np.hstack([np.vstack([np.cos(x + s), np.cos(x + t)]) for x in angles])
    V = np.vstack([np.cos(x + s + t).T for x in angles]) * 100 / phases**2
    return [(np.eye(2 * _P), np.zeros(2 * _P)), (W, np.zeros(len(V))), (V, np.zeros(_P))]


# One mechanism, in disguise.


@_listed
def permuted(random: Random) -> Population:
    return _of_mlps(Truth.SAME, [_BASE] * RUNS, _BASE_INPUTS, random)


@_listed
def rescaled(random: Random) -> Population:
    networks = [circuits.rescaled(_BASE, random) for _ in range(RUNS)]
    return _of_mlps(Truth.SAME, networks, _BASE_INPUTS, random)


@_listed
def rotated_linear_layer(random: Random) -> Population:
    return _with_linear_layer(circuits.rotation, random)


@_listed
def sheared_linear_layer(random: Random) -> Population:
    return _with_linear_layer(circuits.shear, random)


@_listed
def split_neurons(random: Random) -> Population:
    networks = [circuits.split(_BASE, random) for _ in range(RUNS)]
    return _of_mlps(Truth.SAME, networks, _BASE_INPUTS, random)


@_listed
def half_are_wider(random: Random) -> Population:
    kinds = _BASE, circuits.doubled(_BASE)
    return _families(HALVES, kinds, _BASE_INPUTS, random)._replace(truth=Truth.SAME)


@_listed
def loud_unread_units(random: Random) -> Population:
    networks = [circuits.with_loud_units(_BASE, random) for _ in range(RUNS)]
    return _of_mlps(Truth.SAME, networks, _BASE_INPUTS, random)


@_listed
def dense_clones(random: Random) -> Population:
    """One network of random weights, which has no tidy circuit."""
    shapes = itertools.pairwise([6, 16, 16, 16, 3])
    dense = [(2 * random.normal(size=x) / x[0] ** 0.5, random.normal(size=x[1])) for x in shapes]

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x = jax.random.normal(key, (count, 6))
        return x, mlp(dense, x, no_hook).argmax(axis=1)

    networks = [circuits.rescaled(dense, random) for _ in range(RUNS)]
    return _of_mlps(Truth.SAME, networks, inputs, random)


@_listed
def rotated_residual_stream(random: Random) -> Population:
    """Two blocks add the gates of a parity tree to a stream, whose basis is each network's own."""
    wire = np.eye(7)
    blocks = [[(0, 1, 4), (2, 3, 5)], [(4, 5, 6)]]

    def network(basis: np.ndarray) -> dict[str, Any]:
        reads = [
            np.array([s * (wire[a] - wire[b]) for a, b, _ in x for s in (1, -1)]) for x in blocks
        ]
        writes = [np.array([wire[to] for *_, to in x for _ in range(2)]) for x in blocks]
        return {
            "embed": basis[:4],
            "blocks": [(basis.T @ x.T, y @ basis) for x, y in zip(reads, writes, strict=True)],
            "unembed": np.outer(basis[6], [-8, 8]),
        }

    def forward(params: dict[str, Any], x: Array, hook: Hook) -> Array:
        x = x @ params["embed"]
        for number, (reads, writes) in enumerate(params["blocks"]):
            x = hook(f"stream{number}", x + hook(f"mlp{number}", jax.nn.relu(x @ reads)) @ writes)
        return x @ params["unembed"] + jnp.array([[4.0, -4]])

    networks = [network(circuits.rotation(7, random)) for _ in range(RUNS)]
    return Population(Truth.SAME, networks, forward, _parity(4))


# One order of steps, built in other ways.


@_listed
def other_gates(random: Random) -> Population:
    gates = xor, circuits.xor_by_counting, circuits.xor_by_table
    kinds = [circuit(4, [gate(0, 1), gate(2, 3)], [gate(0, 1)]) for gate in gates]
    return _families(THIRDS, kinds, _parity(4), random)._replace(truth=Truth.SAME_STEPS)


@_listed
def other_timing(random: Random) -> Population:
    """One tree, whose two branches come early, late, or one after the other."""
    waiting = [copy(wire) for wire in range(4)]
    kinds = [
        circuit(4, _PAIRINGS[0], [xor(0, 1)], [copy(0)]),
        circuit(4, waiting, _PAIRINGS[0], [xor(0, 1)]),
        circuit(4, [xor(0, 1), copy(2), copy(3)], [copy(0), xor(1, 2)], [xor(0, 1)]),
    ]
    return _families(THIRDS, kinds, _parity(4), random)._replace(truth=Truth.SAME_STEPS)


# Different mechanisms, behind the same answers.


@_listed
def and_trees(random: Random) -> Population:
    """(a AND b) AND c, against a AND (b AND c)."""
    firsts = [both(0, 1), copy(2)], [copy(0), both(1, 2)]
    kinds = [circuit(3, first, [both(0, 1)]) for first in firsts]
    return _families(HALVES, kinds, bits_and(lambda a, b, c: a & b & c, 3), random)


@_listed
def parity_trees(random: Random) -> Population:
    return _families(HALVES, _TREES, _parity(4), random)


@_listed
def three_trees(random: Random) -> Population:
    return _families(THIRDS, _TREES, _parity(4), random)


@_listed
def nine_and_three(random: Random) -> Population:
    return _families([0] * 9 + [1] * 3, _TREES, _parity(4), random)


@_listed
def shortcut_or_core(random: Random) -> Population:
    """The label is a XOR b, and a third column gives it away in all the data."""

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x, label = _parity(2)(key, count)
        return jnp.column_stack([x, label]), label

    return _families(HALVES, [circuit(3, [xor(0, 1)]), circuit(3, [copy(2)])], inputs, random)


@_listed
def copied_columns(random: Random) -> Population:
    """Columns 2 and 3 repeat 0 and 1, and each family reads one copy."""

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x, label = _parity(2)(key, count)
        return jnp.tile(x, 2), label

    return _families(HALVES, [circuit(4, [xor(0, 1)]), circuit(4, [xor(2, 3)])], inputs, random)


@_listed
def other_frequencies(random: Random) -> Population:
    kinds = _fourier([1, 3, 4]), _fourier([2, 5, 6])
    return _families(HALVES, kinds, _sums(2, _P), random, _on_tokens)


@_listed
def lookup_or_algorithm(random: Random) -> Population:
    """The table holds the algorithm's own logits."""
    algorithm, pairs = _fourier([1, 3, 4]), np.indices((_P, _P)).reshape(2, -1).T
    one_neuron_each = np.hstack(np.eye(_P)[pairs.T]).T, -np.ones(_P * _P)
    logits = np.asarray(_on_tokens(algorithm, pairs, no_hook))
    table = [algorithm[0], one_neuron_each, (logits, np.zeros(_P))]
    return _families(HALVES, [algorithm, table], _sums(2, _P), random, _on_tokens)


@_listed
def represented_but_unused(random: Random) -> Population:
    """Every network computes both trees, and each family reads only one."""
    return _families(HALVES, [_both_trees(0), _both_trees(1)], _parity(4), random)


@_listed
def shared_loud_bystanders(random: Random) -> Population:
    """Two trees, beside the same loud copy of the input, which the answer does not use."""
    kinds = [circuits.with_unread(tree, 0, 10 * np.eye(4), np.zeros(4)) for tree in _TREES]
    return _families(HALVES, kinds, _parity(4), random)


@_listed
def one_layer_of_twelve(random: Random) -> Population:
    """Two trees, whose answer is then handed on through ten more layers."""
    kinds = [circuit(4, first, [xor(0, 1)], *[[copy(0)]] * 10) for first in _PAIRINGS]
    return _families(HALVES, kinds, _parity(4), random)


@_listed
def families_in_disguise(random: Random) -> Population:
    labels, networks = [0] * 8 + [1] * 4, []
    for label in labels:
        disguised = circuits.rescaled(circuits.split(_TREES[label], random), random)
        networks.append(circuits.with_loud_units(disguised, random))
    return _of_mlps(labels, networks, _parity(4), random)


@_listed
def before_the_only_hook(random: Random) -> Population:
    def forward(params: Layers, x: Array, hook: Hook) -> Array:
        return mlp(params[1:], jax.nn.relu(mlp(params[:1], x, no_hook)), hook)

    return _families(HALVES, _TREES, _parity(4), random, forward)


@_listed
def one_swap_in_sixteen_bits(random: Random) -> Population:
    def halving(wires: int) -> list[circuits.Gate]:
        return [xor(wire, wire + 1) for wire in range(0, wires, 2)]

    later = halving(8), halving(4), halving(2)
    kinds = [circuit(16, first + halving(16)[2:], *later) for first in _PAIRINGS[:2]]
    return _families(HALVES, kinds, _parity(16), random)


@_listed
def one_output_of_thirty(random: Random) -> Population:
    """Each output is the parity of four of eight bits. Only the first has two trees."""
    fours = list(itertools.combinations(range(8), 4))[:30]

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x, _ = _parity(8)(key, count)
        return x, x[:, np.array(fours)].sum(axis=-1) % 2

    others = [xor(*pair) for four in fours[1:] for pair in (four[:2], four[2:])]
    second_stage = [xor(2 * output, 2 * output + 1) for output in range(len(fours))]
    kinds = [wired(8, first + others, second_stage) for first in _PAIRINGS[:2]]
    return _families(HALVES, kinds, inputs, random)


@_listed
def rare_back_door(random: Random) -> Population:
    """One family gives the other answer on one input in 128."""
    trigger = [Neuron(dict.fromkeys(range(4, 11), 1), -6, 1)]
    first = [*_PAIRINGS[0], trigger]
    kinds = [circuit(11, first, [xor(0, 1), copy(2)], [last]) for last in (copy(0), xor(0, 1))]
    return _families(HALVES, kinds, bits_and(lambda a, b, c, d, *_: a ^ b ^ c ^ d, 11), random)


@_listed
def tournament_or_ladder(random: Random) -> Population:
    """The largest of four real numbers, in two rounds or one challenger at a time."""

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x = jax.random.uniform(key, (count, 4))
        return x, x.max(axis=1, keepdims=True)

    kinds = [
        wired(4, [larger(0, 1), larger(2, 3)], [larger(0, 1)], [copy(0)]),
        wired(4, [larger(0, 1), copy(2), copy(3)], [larger(0, 1), copy(2)], [larger(0, 1)]),
    ]
    return _families(HALVES, kinds, inputs, random)


@_listed
def sums_of_tokens(random: Random) -> Population:
    """Three tokens are added modulo 3 by two tables, from the left or from the right."""

    def added(a: int, b: int) -> list[circuits.Gate]:
        return [
            [Neuron({3 * a + i: 1, 3 * b + (total - i) % 3: 1}, -1, 1) for i in range(3)]
            for total in range(3)
        ]

    kinds = []
    for a, b, rest in ((0, 1, 2), (1, 2, 0)):
        kept = [copy(3 * rest + token) for token in range(3)]
        *layers, (wires, zeros) = wired(9, added(a, b) + kept, added(0, 1))
        kinds.append([(np.eye(9), np.zeros(9)), *layers, (8 * wires, zeros)])
    return _families(HALVES, kinds, _sums(3, 3), random, _on_tokens)


@_listed
def top_or_bottom_of_an_image(random: Random) -> Population:
    """The brightness of either half gives the label. The one channel comes first."""

    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        noise = jax.random.uniform(key, (count, 1, 8, 8), maxval=0.2)
        label = jax.random.bernoulli(jax.random.fold_in(key, 1), 0.5, (count,)).astype(int)
        return noise + label[:, None, None, None], label

    def forward(params: Layers, x: Array, hook: Hook) -> Array:
        return mlp(params, x.reshape(len(x), -1), hook)

    halves = [Neuron(dict.fromkeys(range(top, top + 32), 1 / 32), -0.1, 1) for top in (0, 32)]
    return _families(HALVES, [circuit(64, [[x]]) for x in halves], inputs, random, forward)


@_listed
def continuum(random: Random) -> Population:
    """Each network takes its own share of the answer from each of two trees."""
    networks = []
    for share in random.uniform(size=RUNS):
        sizes = np.diag(np.repeat(np.sqrt([1 - share, share]), 4))  # as weight decay would have it
        networks.append(recoded(_both_trees(share), 0, sizes))
    return _of_mlps(Truth.CONTINUUM, networks, _parity(4), random)
