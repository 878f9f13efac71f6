"""Probes and patching find what the construction computes, and nothing in an untrained network."""

from functools import partial

import jax
import numpy as np
import pytest

from repuniv_jax import subleq
from repuniv_jax.subleq._analysis.states import contrasting_pairs, separated_states

TASK = subleq.SubleqTask(machine="9x6bit", d_model=16, n_heads=4, d_mlp=8)
ROLES = subleq.role_names(TASK.machine)
# The depth from which the construction has each quantity at the pc's position.
DEPTHS = {"pc": 0, "a": 1, "b": 1, "c": 1, "mem[a]": 2, "mem[b]": 2, "difference": 2, "branch": 2}


@pytest.fixture(scope="module")
def networks():
    untrained, _ = jax.jit(TASK.init)(jax.random.key(0), jax.random.key(0))
    return {"built": subleq.construct(TASK), "untrained": untrained}


def by_quantity(analysis, networks):
    compiled = jax.jit(partial(analysis, TASK))
    return {
        name: dict(zip(subleq.QUANTITIES, np.array(compiled(params)), strict=True))
        for name, params in networks.items()
    }


@pytest.fixture(scope="module")
def probes(networks):
    return by_quantity(subleq.linear_probes, networks)


@pytest.fixture(scope="module")
def patches(networks):
    return by_quantity(subleq.patching_effects, networks)


@pytest.mark.parametrize(("quantity", "depth"), DEPTHS.items())
def test_each_quantity_is_found_where_the_construction_puts_it(quantity, depth, probes, patches):
    r2, moves_the_pc = probes["built"][quantity][:, 0], patches["built"][quantity][:, 0, 0]
    assert r2[depth] > 0.999 and (r2[:depth] < 0.2).all()
    assert moves_the_pc[depth] == 1 and (moves_the_pc[:depth] == 0).all()


def test_patching_follows_a_value_from_its_cell_to_the_one_that_is_written(patches):
    moves_the_value = patches["built"]["mem[a]"][..., 1]
    path = ["mem[a]", "mem[a]", "pc", "mem[b]", "mem[b]"]
    np.testing.assert_array_equal(moves_the_value, [np.isin(ROLES, role) for role in path])
    assert np.isnan(patches["built"]["c"][..., 1]).all()


@pytest.mark.parametrize("value", ["mem[a]", "mem[b]"])
def test_an_untrained_network_has_not_fetched_the_values(value, probes, patches):
    elsewhere = np.delete(probes["untrained"][value][:, : len(ROLES)], ROLES.index(value), axis=1)
    assert elsewhere.max() < 0.05
    assert patches["untrained"][value].max() < 0.2


def test_a_probe_is_least_squares_on_held_out_states(networks, probes):
    states = np.array(jax.jit(lambda: separated_states(TASK.machine, jax.random.key(3), 5120))())
    _, cache = jax.jit(TASK.run_with_cache)(networks["untrained"], states)
    row = np.arange(len(states))
    a = states[row, states[:, 0] + 1]
    stream = np.array(cache["blocks.1.hook_resid_post"], np.float64)[row, a + 1]
    x, y = np.c_[stream, np.ones(len(a))], states[row, a + 1]
    weights = np.linalg.lstsq(x[1024:], y[1024:])[0]
    expected = 1 - np.mean((x[:1024] @ weights - y[:1024]) ** 2) / y[:1024].var()
    found = probes["untrained"]["mem[a]"][2, ROLES.index("mem[a]")]
    assert 0.05 < expected < 0.95 and found == pytest.approx(expected, abs=0.01)


def test_pairs_differ_in_their_own_quantity_alone():
    machine = subleq.make_machine("8x5bit")  # the fewest cells
    bases, donors = map(
        np.array, jax.jit(partial(contrasting_pairs, machine, count=200))(jax.random.key(0))
    )
    assert not subleq.is_halted(machine, np.stack([bases, donors])).any()
    for pair in range(200):
        pc, *memory = donors[1, pair]
        a, b = memory[pc : pc + 2]
        tokens = [[0], [pc + 1], [pc + 2], [pc + 3], [a + 1], [b + 1], *[[a + 1, b + 1]] * 2]
        assert len({x[0] for x in tokens[:6]}) == 6
        for base, donor, allowed in zip(bases[:, pair], donors[:, pair], tokens, strict=True):
            assert set(np.flatnonzero(base != donor)) <= set(allowed)
    assert ((bases != donors).any(axis=-1).mean(axis=-1) > 0.7).all()
