"""Circuits of gates as ReLU networks, and disguises that leave their mechanism as it is."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from repuniv_jax.study import Hook

Layers = list[tuple[np.ndarray, np.ndarray]]
"""Each layer's weights and biases."""
Inputs = Callable[[Array, int], tuple[Array, Array]]
Random = np.random.Generator


class Neuron(NamedTuple):
    reads: dict[int, float]  # its weight on each wire
    bias: float
    writes: float  # its weight in the gate's output


Gate = list[Neuron]


def copy(a: int) -> Gate:
    return [Neuron({a: 1}, 0, 1)]


def both(a: int, b: int) -> Gate:
    return [Neuron({a: 1, b: 1}, -1, 1)]


def larger(a: int, b: int) -> Gate:
    """Of bits, this is OR."""
    return [Neuron({a: 1, b: -1}, 0, 1), Neuron({b: 1}, 0, 1)]


def xor(a: int, b: int) -> Gate:
    return [Neuron({a: 1, b: -1}, 0, 1), Neuron({a: -1, b: 1}, 0, 1)]


def xor_by_counting(a: int, b: int) -> Gate:
    return [Neuron({a: 1, b: 1}, 0, 1), Neuron({a: 1, b: 1}, -1, -2)]


def xor_by_table(a: int, b: int) -> Gate:
    return [Neuron({a: 2, b: -2}, -1, 1), Neuron({a: -2, b: 2}, -1, 1)]


def wired(inputs: int, *stages: Sequence[Gate]) -> Layers:
    """A stage's gates read the wires of the stage before. The outputs are the last wires."""
    layers, wires = [], np.eye(inputs)
    for gates in stages:
        neurons = [(number, neuron) for number, gate in enumerate(gates) for neuron in gate]
        columns = [sum(w * wires[:, wire] for wire, w in x.reads.items()) for _, x in neurons]
        layers.append((np.stack(columns, axis=1), np.array([x.bias for _, x in neurons], float)))
        wires = np.array([x.writes * np.eye(len(gates))[number] for number, x in neurons])
    return [*layers, (wires, np.zeros(wires.shape[1]))]


def circuit(bits: int, *stages: Sequence[Gate], read: Sequence[float] = (1,)) -> Layers:
    """It has two logits, for which `read` weighs the last wires."""
    *layers, (wires, _) = wired(bits, *stages)
    return [*layers, (np.outer(wires @ np.array(read, float), [-8, 8]), np.array([4.0, -4]))]


def mlp(params: Layers, x: Array, hook: Hook, linear: Sequence[int] = ()) -> Array:
    for number, (W, b) in enumerate(params[:-1]):
        x = x @ W + b[None]
        if number not in linear:
            x = jax.nn.relu(x)
        x = hook(f"layer{number}", x)
    W, b = params[-1]
    return x @ W + b[None]


def bits_and(rule: Callable[..., Array], bits: int) -> Inputs:
    def inputs(key: Array, count: int) -> tuple[Array, Array]:
        x = jax.random.bernoulli(key, 0.5, (count, bits)).astype(int)
        return x.astype(jnp.float32), rule(*x.T)

    return inputs


def recoded(layers: Layers, k: int, into: np.ndarray, back: np.ndarray | None = None) -> Layers:
    """Layer k's units become `units @ into`, and the next layer undoes that."""
    (W, b), (V, c) = layers[k : k + 2]
    if back is None:
        back = np.linalg.inv(into)
    return [*layers[:k], (W @ into, b @ into), (back @ V, c), *layers[k + 2 :]]


def with_unread(layers: Layers, k: int, W_new: np.ndarray, b_new: np.ndarray) -> Layers:
    (W, b), (V, c) = layers[k : k + 2]
    wider = np.hstack([W, W_new]), np.append(b, b_new)
    return [*layers[:k], wider, (np.pad(V, ((0, len(b_new)), (0, 0))), c), *layers[k + 2 :]]


def width(layers: Layers, k: int) -> int:
    return len(layers[k][1])


def hidden(layers: Layers) -> range:
    return range(len(layers) - 1)


def permuted(layers: Layers, random: Random) -> Layers:
    for k in hidden(layers):
        layers = recoded(layers, k, random.permutation(np.eye(width(layers, k))))
    return layers


def rescaled(layers: Layers, random: Random) -> Layers:
    for k in hidden(layers):
        layers = recoded(layers, k, np.diag(random.lognormal(size=width(layers, k))))
    return layers


def doubled(layers: Layers) -> Layers:
    for k in hidden(layers):
        twice = np.tile(np.eye(width(layers, k)), 2)
        layers = recoded(layers, k, twice, twice.T / 2)
    return layers


def split(layers: Layers, random: Random) -> Layers:
    """Each neuron becomes up to three, which share its work unequally."""
    for k in hidden(layers):
        units = width(layers, k)
        copies = np.repeat(np.eye(units), random.integers(1, 4, units), axis=1)
        shares = copies * random.uniform(0.2, 1, copies.shape)
        layers = recoded(layers, k, copies, (shares / shares.sum(axis=1, keepdims=True)).T)
    return layers


def with_loud_units(layers: Layers, random: Random) -> Layers:
    for k in hidden(layers):
        layers = with_unread(layers, k, 3 * random.normal(size=(len(layers[k][0]), 4)), np.ones(4))
    return layers


def padded(layers: Layers, widths: Sequence[int]) -> Layers:
    for k in hidden(layers):
        spare = widths[k] - width(layers, k)
        layers = with_unread(layers, k, np.zeros((len(layers[k][0]), spare)), np.zeros(spare))
    return layers


def rotation(size: int, random: Random) -> Float[np.ndarray, "size size"]:
    return np.linalg.qr(random.normal(size=(size, size)))[0]


def shear(size: int, random: Random) -> Float[np.ndarray, "size size"]:
    return rotation(size, random) * random.lognormal(0, 0.7, size) @ rotation(size, random)
