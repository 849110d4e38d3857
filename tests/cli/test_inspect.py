import json

import pytest

from edgefuse.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    def run(text, *options):
        (tmp_path / "file").write_text(text, "utf-8")
        assert main(["inspect", str(tmp_path / "file"), *options]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in options else output

    return run


def test_a_table(run):
    found = run("Results\n\nName;logS;Dose;\nNA;-0,5;1\nb;;2\nb;;2\nc;1,5;>3\n", "--json")
    assert [found[key] for key in ("kind", "rows", "delimiter", "header_line")] == ["table", 4, ";", 3]
    name, logs, dose = found["columns"]
    assert (found["skipped"], name["commonest"], dose["type"]) == (["Results"], {"b": 2, "c": 1}, "number")
    assert [logs[key] for key in ("type", "missing", "min", "mean", "max")] == ["number", 2, -0.5, 0.5, 1.5]
    assert [problem["line"] for problem in found["problems"]] == [7, 6]


def test_an_edge_list(run):
    found = run("a b 1\nb a 2\na b 3\nc c 4\nc A 5\n", "--json")
    expected = {"nodes": 4, "edges": 5, "self_loops": 1, "repeated_edges": 1, "edges_without_reverse": 1}
    assert {key: found[key] for key in expected} == expected
    assert (found["components"], found["in_degree"]["max"], found["edge_data"][0]["mean"]) == (2, 2, 3)
    assert "letter case" in found["problems"][-1]["cause"]


def test_values_that_stand_out(run):
    assert "line 7: 'r_ed' in column 'y' is nearly 'red'" in run("x,y\n" + "1,red\n" * 5 + "2,r_ed\n")
    assert "line 7: 'RED.' in column 'y' counts as 'red'" in run("x,y\n" + "1,red\n" * 5 + "2,RED.\n")
    assert "numbers but for 1, such as 'l7'" in run("".join(f"{i},{i + 1}\n" for i in range(20)) + "l7,1\n")


def test_a_set_of_graphs(run):
    found = run("2\n3 b\n0 2 1 2\n0 1 0\n0 0\n1 a\n0 0\n", "--json")
    assert (found["classes"], found["nodes_per_graph"]["max"], found["edges"]) == ({"a": 1, "b": 1}, 3, 4)


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("source,target\nx,y\n", "graph"),
        ("p,q\n1,2\n2,3\n3,1\n", "graph"),
        ("%%MatrixMarket matrix coordinate pattern general\n2 2 0\n", "graph"),
        ("<graphml><graph/></graphml>", "graph"),
        ("id,label\n" + "".join(f"{i},{i % 2}\n" for i in range(20)), "table"),
        ("1\ta good film\n0\ta dull film\n", "table"),
        ("smiles\nCCO\n", "table"),
    ],
)
def test_the_kind_is_told_from_the_contents(run, text, kind):
    assert run(text, "--json")["kind"] == kind
    assert f": {kind}\n" in run(text)


def test_the_kind_can_be_given(run):
    assert run("1 2\n2 3\n", "--as", "table", "--json")["rows"] == 2


def test_text_is_not_obeyed(run):
    output = run("[/x]:smile:,y\n\x1b[2J\u202e,1\n[red]北京,2\n")
    assert all(text in output for text in ("[/x]:smile:", r"\x1b[2J\u202e", "[red]北京"))


def test_columns_are_shown_as_training_reads_them(run):
    text = ",when,tags,dose\n0,13/01/2024,['a'],1.5\n1,01/02/2024,\"['a', 'b']\",?\n2,,[],2\n"
    found = run(text, "--json", "--as", "table", "--missing", "?")
    _, when, tags, dose = found["columns"]
    assert (when["type"], when["earliest"], when["latest"], when["missing"]) == ("date", "2024-01-13", "2024-02-01", 1)
    assert (tags["type"], tags["commonest"], dose["missing"], dose["max"]) == ("list", {"a": 2, "b": 1}, 1, 2)
    assert ["number the rows" in problem["cause"] for problem in found["problems"]] == [True]
    assert "2024-01-13 to 2024-02-01" in run(text, "--as", "table")


def test_ends_with_two_readings_are_shown_and_can_be_chosen(run):
    text = "order,customer,product\n" + "".join(f"{i},{i % 3},{i % 4}\n" for i in range(12))
    found = run(text, "--json")
    assert found["kind"] == "table" and "--source" in found["as_edges"]
    found = run(text, "--json", "--source", "customer", "--target", "product", "--bipartite")
    assert (found["nodes"], found["kinds_of_node"]) == (7, ["customer", "product"])


@pytest.mark.parametrize("header", ["name,logS,smiles", "name,size,formula"])
def test_a_plain_table_gets_no_word_on_edges_and_no_trailing_spaces(run, header):
    shown = run(header + "".join(f"\nm{i},-{i}.5,{'C' * i}" for i in range(1, 12)))
    assert "table" in shown and "edges" not in shown and " \n" not in shown
