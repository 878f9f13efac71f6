import numpy as np
import pytest
from sympy.combinatorics import Permutation, PermutationGroup
from sympy.combinatorics.named_groups import DihedralGroup

from repuniv_jax import InputError
from repuniv_jax.groups import gcr_logits, irrep_matrices, make_group, subgroups
from repuniv_jax.groups._algebra.automorphisms import (
    automorphisms,
    canonical_set,
    known_relabellings,
)

ORDERS = {"C2": 2, "C7": 7, "C12": 12, "D2": 4, "D5": 10, "D6": 12, "S3": 6, "S4": 24, "S5": 120}
ORDERS |= {"A4": 12, "A5": 60, "Q8": 8, "Dic3": 12, "SL(2,3)": 24, "PSL(2,7)": 168, "C3xS4": 72}


def relabelled(table, seed):
    new = np.random.default_rng(seed).permutation(len(table))
    old = np.argsort(new)
    return new[table[np.ix_(old, old)]], old


@pytest.mark.parametrize("name", ORDERS)
def test_built_in_tables_are_groups(name):
    table = make_group(name).table
    assert len(table) == ORDERS[name]
    np.testing.assert_array_equal(table[table], table[:, table])
    assert (np.sort(table) == np.arange(len(table))).all()


@pytest.mark.parametrize("name", ORDERS)
def test_projectors_are_orthogonal_and_complete(name):
    group = make_group(name)
    projectors = np.array([group.projector(irrep) for irrep in group.irrep_names])
    np.testing.assert_allclose(projectors.sum(0), np.eye(group.order), atol=1e-9)
    np.testing.assert_allclose(projectors, projectors.mT, atol=1e-9)
    for index, projector in enumerate(projectors):
        expected = projectors * (np.arange(len(projectors)) == index)[:, None, None]
        np.testing.assert_allclose(projectors @ projector, expected, atol=1e-9)
    assert len({*group.irrep_names}) == len(projectors) and " " not in "".join(group.irrep_names)


@pytest.mark.parametrize("name", ["C7", "D6", "S5", "A4", "A5", "Q8", "SL(2,3)"])
def test_matrices_are_orthogonal_representations_with_that_character(name):
    group = make_group(name)
    for irrep in group.irreps:
        rho = irrep_matrices(group, irrep.name)
        np.testing.assert_allclose(rho[:, None] @ rho[None], rho[group.table], atol=1e-8)
        np.testing.assert_allclose(rho.mT, rho[group.inverse], atol=1e-8)
        np.testing.assert_allclose(np.trace(rho, axis1=1, axis2=2), irrep.character, atol=1e-8)


def test_gcr_computes_products_with_a_faithful_irrep():
    group = make_group("S4")
    logits = gcr_logits(group, {"standard": 1.0}, *np.indices((24, 24)))
    np.testing.assert_array_equal(logits.argmax(-1), group.table)
    assert logits.max() == pytest.approx(3)


def test_s6_has_the_eleven_known_irreps():
    degrees = {irrep.name: irrep.degree for irrep in make_group("S6").irreps}
    assert degrees == {
        **{"trivial": 1, "sign": 1, "standard": 5, "standard_sign": 5, "[3,3]": 5, "[2,2,2]": 5},
        **{"[4,2]": 9, "[2,2,1,1]": 9, "[4,1,1]": 10, "[3,1,1,1]": 10, "[3,2,1]": 16},
    }


def test_names_mean_what_they_say():
    on_a_transposition = {x.name: round(x.character[1]) for x in make_group("S5").irreps}
    assert on_a_transposition == {
        **{"trivial": 1, "sign": -1, "standard": 2, "standard_sign": -2},
        **{"[3,2]": 1, "[2,2,1]": -1, "[3,1,1]": 0},
    }
    wave = 2 * np.cos(2 * np.pi * 3 * np.arange(10) / 10)
    np.testing.assert_allclose(make_group("C10").irrep("freq_3").character, wave, atol=1e-9)
    np.testing.assert_allclose(make_group("D10").irrep("freq_3").character[:10], wave, atol=1e-9)
    assert make_group("D4").irrep_names == ["trivial", "sign", "parity", "parity_sign", "freq_1"]
    assert make_group("A5").irrep_names == ["trivial", "[3,1,1]+", "[3,1,1]-", "standard", "[3,2]"]


@pytest.mark.parametrize("name", ["S4", "S5", "A4", "PSL(2,7)", "SL(2,3)"])
def test_names_survive_relabelling_the_elements(name):
    group = make_group(name)
    table, old = relabelled(group.table, 0)
    for ours, theirs in zip(group.irreps, make_group(table).irreps, strict=True):
        assert ours.name == theirs.name
        np.testing.assert_allclose(theirs.character, ours.character[old], atol=1e-8)


@pytest.mark.parametrize("name", ["C12", "D7", "S5", "A5"])
def test_a_bare_table_is_named_after_its_family(name):
    assert make_group(relabelled(make_group(name).table, 1)[0]).name == name


@pytest.mark.parametrize(
    ("source", "name"),
    [
        *[(spelling, "S5") for spelling in ("s5", "S_5", " S 5", "S_{5}", "(1,2),(1,2,3,4,5)")],
        ("z6", "C6"),
        ("psl(2, 7)", "PSL(2,7)"),
        ("c3 X s4", "C3xS4"),
        ("Group([ (1,2)(3,4), (1,2,3) ])", "A4"),
        ("<(0 1 2 3); (0 2)>", "D4"),
        (DihedralGroup(5), "D5"),
        (PermutationGroup(Permutation(0, 1), Permutation(0, 1, 2, 3)), "S4"),
        (np.array([[2, 1], [1, 2]]), "C2"),
    ],
)
def test_ways_to_name_a_group(source, name):
    assert make_group(source).name == name


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("S12", "limit is 5,040"),
        ("C100xC100", "limit is 5,040"),
        ("(1,2),(1,2,3,4,5,6,7,8)", "limit of 5,040"),
        ("S999999999", "limit"),
        ("C1", "trivial"),
        ("PSL(2,9)", "not prime"),
        ("Q6", "multiple of 4"),
        ("(1,1)", "repeats"),
        ("E8", "neither"),
        (np.zeros((2, 3)), "square"),
        ([[0, 1], [1, 1]], "twice"),
        ([[0, 1], [1, 0.5]], "must be 0 to 1"),
    ],
)
def test_bad_groups_are_refused_with_the_reason(source, reason):
    with pytest.raises(InputError, match=reason):
        make_group(source)


@pytest.mark.parametrize(
    ("name", "count", "classes"), [("S4", 30, 11), ("A5", 59, 9), ("S5", 156, 19)]
)
def test_subgroup_counts_are_the_known_ones(name, count, classes):
    found = subgroups(make_group(name))
    assert (len(found.members), len(found.class_names)) == (count, classes)


@pytest.mark.parametrize(
    ("name", "count"), [("C12", 4), ("D7", 42), ("Q8", 24), ("A5", 120), ("C2xC2xC2", 168)]
)
def test_automorphisms_are_the_known_number_and_keep_the_table(name, count):
    group = make_group(name)
    maps = automorphisms(group)
    assert len(np.unique(maps, axis=0)) == len(maps) == count
    np.testing.assert_array_equal(
        maps[:, group.table], group.table[maps[:, :, None], maps[:, None]]
    )


def test_frequencies_are_interchangeable_only_by_units():
    relabellings = known_relabellings(make_group("C12"))
    one, five, two = (canonical_set([f"freq_{k}", "sign"], relabellings) for k in (1, 5, 2))
    assert one == five != two
    assert known_relabellings(make_group("S4")) == []
