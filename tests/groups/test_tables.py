import contextlib
import csv
import io
import json
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import run

from repuniv_jax import InputError
from repuniv_jax._config.sweep_config import configure
from repuniv_jax.groups import make_group, subgroups
from repuniv_jax.groups._algebra.table_files import parse_table

TABLE = np.array([2, 0, 1, 5, 3, 4])[make_group("S3").table][np.ix_(*[[1, 2, 0, 4, 5, 3]] * 2)]
NAMES = ["(1,2)", "r", "e", "-1", "a b", "x|y"]


def joined(rows, delimiter):
    return "\n".join(delimiter.join(map(str, row)) for row in rows) + "\n"


def with_labels(names, corner, table=TABLE):
    return [
        [corner, *names],
        *([a, *(names[x] for x in row)] for a, row in zip(names, table, strict=True)),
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


def as_csv(rows, delimiter=",", **options):
    csv.writer(text := io.StringIO(), delimiter=delimiter, **options).writerows(rows)
    return text.getvalue().replace("\r", "")


def markdown(rows):
    header, *body = rows
    bold = [[f"**{label}**", *row] for label, *row in body]
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *bold])


def latex(rows):
    lines = [" & ".join(f"${cell}$" for cell in row) + r" \\ \hline" for row in rows]
    return "\n".join([r"\begin{tabular}{c|" + "c" * len(rows) + "}", *lines, r"\end{tabular}"])


def without_margins(rows):
    return [row[1:] for row in rows[1:]]


def listed(rows):
    return joined([[f"[{', '.join(row)}]," for row in without_margins(rows)]], "\n ")[:-2]


# Each takes a table with labels above and beside it. These keep the order of the elements.
WRITERS = {
    "csv": as_csv,
    "tsv": lambda rows: as_csv(rows, "\t"),
    "semicolons": lambda rows: as_csv([["A title"], [], *rows, ["the end"]], ";"),
    "quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "typed": lambda rows: joined(rows, ", "),
    "spaces": lambda rows: joined(rows, "  "),
    "header only": lambda rows: as_csv(row[1:] for row in rows),
    "rows only": lambda rows: as_csv(rows[1:]),
    "rows out of order": lambda rows: as_csv([rows[0], *rows[:0:-1]]),
    "sage": lambda rows: joined([rows[0], ["+---"], *([f"{a}|", *x] for a, *x in rows[1:])], " "),
    "markdown": markdown,
    "latex": latex,
    "json": json.dumps,
    "json object": lambda rows: json.dumps(
        {"name": "G", "elements": rows[0][1:], "table": without_margins(rows)}, indent=1
    ),
}
# Without margins, only numbers that count the elements say which is which.
BARE_WRITERS = {
    "bare csv": lambda rows: as_csv(without_margins(rows)),
    "bare spaces": lambda rows: joined(without_margins(rows), " "),
    "pandas": lambda rows: pd.DataFrame(without_margins(rows)).to_csv(),
    "python": lambda rows: str(without_margins(rows)),
    "gap": lambda rows: f"gap> T;\n[ {listed(rows)} ]",
    "braces": lambda rows: "{" + listed(rows).replace("[", "{").replace("]", "}") + "}",
    "xml": lambda rows: "<group><multtable>{}</multtable></group>".format(
        "".join(f"<row>{' '.join(row)}</row>" for row in without_margins(rows))
    ),
}
PLAIN_LABELS = {
    "from 0": str,
    "from 1": lambda k: str(k + 1),
    "odd numbers": lambda k: str(2 * k + 1),
    "bits": lambda k: f"{k:04b}",
    "signed": lambda k: f"{'-' * (k % 2)}i{k // 2}",
    "powers": lambda k: f"r^{k // 2}*s^{k % 2}",
    "pairs": lambda k: f"({k // 2}, {k % 2})",
    "matrices": lambda k: f"[[{k % 2}, {1 - k % 2}], [{1 - k % 2}, {k % 2 + k // 2}]]",
}
AWKWARD_LABELS = st.text("01ab ,;|&#*\"'$-.\\()[]{}\t", max_size=4) | st.sampled_from(
    ["", "1", "01", "1.0", "**a**", "a", "---", "[[0,1],[1,0]]", "{{1,2,3},{2,3,1},{3,1,2}}", "0 1"]
)


@st.composite
def shuffled_tables(draw):
    names = ["C2", "C3", "C4", "C2xC2", "C5", "C6", "S3", "C8", "C2xC4", "D4", "Q8", "A4", "Dic3"]
    table = make_group(draw(st.sampled_from(names))).table
    new = np.array(draw(st.permutations(range(len(table)))))
    return new[table][np.ix_(*[np.argsort(new)] * 2)]


def element_orders(table):
    """They tell apart all groups with fewer than 16 elements."""
    orders, power = np.zeros(len(table), int), np.arange(len(table))
    for exponent in range(1, len(table) + 1):
        power = table[power, np.arange(len(table))]
        orders[(orders == 0) & (power == np.arange(len(table)))] = exponent
    return sorted(orders)


@pytest.mark.parametrize("form", WRITERS | BARE_WRITERS)
@settings(max_examples=3)
@given(table=shuffled_tables())
def test_any_group_is_read_in_any_form(form, table):
    for style, label in PLAIN_LABELS.items():
        if form == "xml" and style in ("pairs", "matrices"):  # its cells hold no spaces
            continue
        rows = with_labels([label(k) for k in range(len(table))], "*", table)
        found = parse_table((WRITERS | BARE_WRITERS)[form](rows))
        assert element_orders(found) == element_orders(table), style
        if form in WRITERS or style.startswith("from"):
            np.testing.assert_array_equal(found, table, style)


@settings(max_examples=100)
@given(shuffled_tables(), st.lists(AWKWARD_LABELS, min_size=1, max_size=12, unique=True))
def test_awkward_labels_never_give_another_group(table, awkward):
    labels = [*awkward, *(f"g{k}" for k in range(len(table)))][: len(table)]
    for form, write in (WRITERS | BARE_WRITERS).items():
        if form == "bare spaces" and not all(re.fullmatch(r"[^\s,;|&]+", x) for x in labels):
            continue  # such labels leave the very text of another group's table
        with contextlib.suppress(InputError):
            found = parse_table(write(with_labels(labels, "", table)))
            assert element_orders(found) == element_orders(table), form


SWAP, C3 = "[[0, 1], [1, 0]]", "[[0, 1, 2], [1, 2, 0], [2, 0, 1]]"


@pytest.mark.parametrize(
    "text",
    [
        f'{{"generator": {SWAP}, "table": {C3}}}',
        f'{{"classes": [[0], [1], [2]], "products": {C3}}}',
        f"gap> T := {C3};\n{C3}",
        str(np.array(json.loads(C3), float)),
        "[0 1 2]\n[1 2 0]\n[2 0 1]",
        ",e,a,b\ne,0,1,2\na,1,2,0\nb,2,0,1",
    ],
)
def test_the_table_is_found_among_other_things(text):
    assert parse_table(text).tolist() == json.loads(C3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{SWAP}\n{C3}", "either the 3 rows .* or the 2 rows .* could be the table"),
        (f"acts by {SWAP}\n0,1,2\n1,2,0\n2,0,1", "could be the table"),
        (f"{SWAP}\n[[0, 1, 2], [1, 2, 0]]", "could be the table"),
        ("[[0, 1], 7, [1, 0]]", "has no row"),
        ("*,e,a\ne,e,a\na,a,e\ne,a,e\na,e,a", "'e' twice"),
        ("*,e,a,b\ne,e,a,b\na,a,b,e", "'b' has no row"),
        ("0,1,2\n1,2,0\n2,0,7", "row of 2 holds '7'"),
        ("0,1,2\n1,,0\n2,0,1", "empty cell"),
        ("a b c\nc a b\nb c a", "no row equals its column"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_doubt(text, message):
    with pytest.raises(InputError, match=message):
        parse_table(text)


def test_a_spreadsheet_is_to_be_exported(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "mine.xlsx", "w") as workbook:
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    with pytest.raises(InputError, match="export it as CSV"):
        make_group(path)


@pytest.mark.parametrize(
    ("name", "group"),
    {
        **dict.fromkeys(["D4_matrix_labels.csv", "D4_matrices_then_table.json"], "D4"),
        **dict.fromkeys(["named.json", "braces.txt", "bold.md", "table.tex"], "C3"),
        "units_mod_12.txt": "C2xC2",
        "pd_1based.csv": "S3",
    }.items(),
)
def test_the_reference_inputs(name, group, reference):
    found = make_group(reference / "inputs" / name)
    assert element_orders(found.table) == element_orders(make_group(group).table)


@pytest.mark.parametrize(
    ("generators", "order"),
    [
        ("(123),(12)", 6),
        ("<(12)(34), (123)>", 12),
        ("(12345),(12)", 120),
        ("(12,34),(34,56)", 6),
        ("(11)(0 1 2)", 3),
        ("(1 2) (3 4)", 2),
        ("(1,2)(2,3)", 3),
    ],
)
def test_cycles_with_one_reading(generators, order):
    assert make_group(generators).order == order


@pytest.mark.parametrize(
    ("generators", "rewritten", "order"),
    [
        ("(12)(34),(1,2,3)", "(1,2)(3,4),(1,2,3)", 12),
        ("(12),(1,2,3,4)", "(1,2),(1,2,3,4)", 24),
        ("(1,2) (1,2,3)", "(1,2),(1,2,3)", 6),
    ],
)
def test_cycles_with_two_readings_are_shown_the_commas(generators, rewritten, order):
    with pytest.raises(InputError, match="could be") as refusal:
        make_group(generators)
    assert rewritten in str(refusal.value)
    assert make_group(rewritten).order == order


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


MAGMA = "Permutation group G acting on a set of cardinality 6\nOrder = 8 = 2^3\n"


@pytest.mark.parametrize(
    ("printed", "order"),
    [
        ("(1, 2, 3, 4)\n(5, 6)", 8),
        (f"{MAGMA}    (1, 2, 3, 4)\n    (5, 6)\n", 8),
        ("PermutationGroup<6 | (1,2,3,4), (5,6)>;", 8),
        ("G := sub<Sym(6) | (1,2,3,4)(5,6)>", 4),
        ("Group([ (1,2,3,4)\n  (5,6), (7,8) ])", 8),
        ("[[(1,2,3,4),(5,6)]]", 4),
        ("[[(1,2,3,4),(5,6)],[(7,8)]]", 8),
        ("[(1,2,3,4),(5,6)]", 8),
        ("PermutationGroup(['(1,2,3,4)(5,6)', '(7,8)'])", 8),
        ("Permutation Group with generators [(5,6), (1,2,3,4)]", 8),
        ("PermutationGroup([\n    (0 1 2 3 4),\n    (0 4)(1 3)])", 10),
        ("PermutationGroup([Permutation(10)(0, 1, 2), Permutation(0, 1)(9, 10)])", 6),
        ("PermutationGroup[{Cycles[{{1, 2, 3, 4}, {5, 6}}], Cycles[{{7, 8}}], Cycles[{}]}]", 8),
    ],
)
def test_generators_as_other_programs_print_them(printed, order):
    (run,) = configure(None, {"group": printed, "seeds": 1}).runs
    assert make_group(printed).order == run.settings["group"].order == order


@pytest.mark.parametrize(
    ("printed", "message"),
    [("(1,2),(3,4)\n(5,6)", "end without a comma"), (f"{MAGMA}(1,2)\n(3,4)", "the order is 8")],
)
def test_lines_that_may_not_be_generators_are_refused(printed, message):
    with pytest.raises(InputError, match=message):
        make_group(printed)


@pytest.mark.parametrize("rule", ["|-|-|-|", "| :-: | :- | -: |", "-|-|-"])
def test_a_short_alignment_row_is_no_row_though_a_dash_may_be_an_element(rule):
    table = parse_table(f"| x | + | - |\n{rule}\n| + | + | - |\n| - | - | + |")
    assert table.tolist() == [[0, 1], [1, 0]]
