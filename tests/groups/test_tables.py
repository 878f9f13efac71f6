import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run

from repuniv_jax import InputError
from repuniv_jax.groups import make_group, subgroups
from repuniv_jax.groups._algebra.table_files import parse_table

TABLE = np.array([2, 0, 1, 5, 3, 4])[make_group("S3").table][np.ix_(*[[1, 2, 0, 4, 5, 3]] * 2)]
NAMES = ["(1,2)", "r", "e", "-1", "a b", "x|y"]


def joined(rows, delimiter):
    return "\n".join(delimiter.join(map(str, row)) for row in rows) + "\n"


def with_labels(names, corner):
    return [
        [corner, *names],
        *([a, *(names[x] for x in row)] for a, row in zip(names, TABLE, strict=True)),
    ]


def sage(names):
    rows = [f"{a}| {' '.join(row)}" for a, *row in with_labels(names, "*")[1:]]
    return "\n".join([f"*  {' '.join(names)}", " +------------", *rows])


FORMS = {
    "csv": joined(TABLE, ","),
    "from one": joined(TABLE + 1, ", "),
    "floats": joined(TABLE.astype(float), "\t"),
    "savetxt": joined([[f"{x:.18e}" for x in row] for row in TABLE], " "),
    "spaces": joined(TABLE, "  "),
    "title": "My group, v2\n\n" + joined(TABLE, ",").replace("\n", "\n,,,\n") + "made by hand\n",
    "windows": "\ufeff" + joined(TABLE, ";").replace("\n", "\r\n"),
    "labels": joined(with_labels(NAMES, "*"), ";"),
    "quoted": joined([[f'"{x}"' for x in row] for row in with_labels(NAMES, "")], ","),
    "numbered": joined(with_labels([str(k) for k in range(6)], ""), ","),
    "header only": joined([range(6), *TABLE], ","),
    "rows only": joined(with_labels(NAMES, "")[1:], ";"),
    "sage": sage("abcdef"),
    "sage list": str(TABLE.tolist()),
    "gap": "gap> MultiplicationTable(G);\n" + str((TABLE + 1).tolist()).replace("],", "\n ],"),
    "xml": f"<group><multtable>{''.join(f'<row>{joined([r], chr(32))}</row>' for r in TABLE)}"
    "</multtable></group>",
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_form_gives_the_same_table(form, encoding, tmp_path):
    text = FORMS[form] if encoding == "utf-8" else FORMS[form].lstrip("\ufeff")
    (path := tmp_path / "mine.txt").write_bytes(text.encode(encoding))
    np.testing.assert_array_equal(make_group(path).table, TABLE)


def test_npy_is_read_but_never_unpickled(tmp_path):
    np.save(path := tmp_path / "mine.npy", TABLE + 1)
    np.testing.assert_array_equal(make_group(path).table, TABLE)
    np.save(path, TABLE.astype(object))
    with pytest.raises(InputError, match="without Python objects"):
        make_group(path)


def test_xml_entities_are_refused():
    with pytest.raises(InputError, match="entities"):
        parse_table('<!DOCTYPE g [<!ENTITY z "0">]><g><multtable><row>&z;</row></multtable></g>')


def kinds(irreps):
    return sorted((irrep["degree"], irrep["indicator"]) for irrep in irreps)


@settings(max_examples=4)
@given(seed=st.integers(0, 2**32))
def test_reference_tables_give_gaps_irreps_under_any_labelling(reference, seed):
    expected = json.loads((reference / "tables/expected.json").read_text())
    paths = [x for x in (reference / "tables").iterdir() if x.name.split(".")[0] in expected]
    assert len(paths) == 11
    for path in paths:
        group, answer = make_group(path), expected[path.name.split(".")[0]]
        new = np.random.default_rng(seed).permutation(group.order)
        shuffled = parse_table(joined(new[group.table[np.ix_(*[np.argsort(new)] * 2)]], ","))
        for each in (group, make_group(shuffled)):
            assert each.order == answer["order"]
            assert kinds(map(vars, each.irreps)) == kinds(answer["real_irreps"])
            assert len(subgroups(each).class_names) == answer["subgroup_classes"]


@settings(max_examples=20)
@given(new=st.permutations(range(5)))
def test_the_triple_that_is_not_associative_is_named(reference, new):
    loop = np.loadtxt(reference / "tables/not_associative.csv", int, delimiter=",")
    table = np.array(new)[loop[np.ix_(*[np.argsort(new)] * 2)]]
    with pytest.raises(InputError, match="not associative") as refusal:
        parse_table(joined(table, ","))
    a, b, c = [int(x) for x in str(refusal.value) if x.isdigit()][:3]
    assert table[table[a, b], c] != table[a, table[b, c]]


@settings(max_examples=500)
@given(
    st.sampled_from(list(FORMS.values())),
    st.integers(0, 300),
    st.integers(0, 9),
    st.text(max_size=4) | st.text(',;"[]\n 019|<', max_size=4),
)
def test_mangled_tables_give_a_group_or_an_error(text, start, length, insert):
    with contextlib.suppress(InputError):
        table = parse_table(text[:start] + insert + text[start + length :])
        np.testing.assert_array_equal(table[table], table[:, table])


def test_the_groups_command():
    described = json.loads(run("groups", "group=Q8", "format=json"))
    assert described["order"] == 8
    assert kinds(described["real_irreps"]) == [(1, 1)] * 4 + [(2, -1)]
    assert "1.618" in run("groups", "group=A5")
    assert "limit" in run("groups", "group=S12", status=2)
