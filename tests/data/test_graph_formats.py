import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from edgefuse.data import DataError, read_graph

GRAPHML = """<?xml version="1.0"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns" xmlns:y="y">
<key id="w" for="edge" attr.name="weight" attr.type="double"><default>1.5</default></key>
<key id="k" for="node" attr.name="kind"/><key id="g" for="node"/>
<graph edgedefault="directed">
<edge source="b" target="a"><data key="w">2</data></edge>
<node id="a"><data key="g"><y:Shape><y:node id="no"/>text</y:Shape></data></node>
<node id="b"><graph edgedefault="directed"><node id="007"/></graph><data key="k">R&amp;D</data></node>
<edge source="007" target="c" directed="false"/>
</graph>
</graphml>"""
MATRIX = "%%MatrixMarket matrix coordinate real general\n% a comment\n3 3 2\n1 2 0.5\n2 1 4\n"


def weighted_edges(graph):
    ends = (graph.ids[side.numpy()] for side in graph.edges())
    return list(zip(*ends, graph.edata["weight"].tolist(), strict=True))


@pytest.mark.parametrize("name", ["g.graphml", "g.graphml.gz", "g.unknown"])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_graphml_from_networkx(tmp_path, name, kind):
    made = kind([("a", "北京", {"weight": 0.5}), ("7", "a", {"weight": 2}), ("7", "7", {"weight": 3})])
    made.add_node("alone")
    for number, node in enumerate(made):
        made.nodes[node].update(size=number, odd=bool(number % 2), club="xy"[number // 2])
    nx.write_graphml(made, tmp_path / name)
    graph = read_graph(tmp_path / name)
    assert sorted(weighted_edges(graph)) == sorted(made.to_directed().edges(data="weight"))
    assert (graph.ids.tolist(), graph.node_categories) == (list(made), {"club": ["x", "y"]})
    assert {key: x.tolist() for key, x in graph.ndata.items()} == {
        "size": [0, 1, 2, 3],
        "odd": [False, True, False, True],
        "club": [0, 0, 1, 1],
    }


def test_graphml_with_defaults_nesting_and_drawings(tmp_path):
    (tmp_path / "g.xml").write_text(GRAPHML)
    graph = read_graph(tmp_path / "g.xml")
    assert weighted_edges(graph) == [("b", "a", 2), ("007", "c", 1.5), ("c", "007", 1.5)]
    assert (list(graph.ndata), graph.ndata["kind"].tolist()) == (["kind"], [-1, 0, -1, -1])
    moved = read_graph(tmp_path / "g.xml", nodes=["b", "new"], directed=True)
    assert (moved.ndata["kind"].tolist(), moved.num_edges()) == ([0, -1, -1, -1, -1], 2)


@pytest.mark.filterwarnings("error::DeprecationWarning:edgefuse")
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("store", [scipy.sparse.coo_array, np.asarray])
def test_matrix_market_from_scipy(tmp_path, symmetry, store):
    lower = np.array([[0, 0, 0, 0], [0.5, 0, 0, 0], [2, -3, 0, 0], [0, 0, 0, 0]])
    matrix = {"general": lower, "symmetric": lower + lower.T + np.diag([1, 0, 0, 0]), "skew-symmetric": lower - lower.T}
    scipy.io.mmwrite(tmp_path / "m.mtx", store(matrix[symmetry]), symmetry=symmetry)
    graph = read_graph((tmp_path / "m.mtx").rename(tmp_path / "m.dat"))
    expected = [(str(i + 1), str(j + 1), value) for (i, j), value in np.ndenumerate(matrix[symmetry]) if value]
    assert (sorted(weighted_edges(graph)), graph.num_nodes()) == (expected, 4)


def test_a_matrix_that_is_not_square_has_two_kinds_of_node(tmp_path):
    (tmp_path / "m.mtx").write_text(MATRIX.replace("3 3 2", "2 3 2"))
    assert weighted_edges(read_graph(tmp_path / "m.mtx")) == [("row 1", "column 2", 0.5), ("row 2", "column 1", 4)]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3 3 2", f"{10**12} {10**12} 2", "line 3: .* at most 10,000,000 nodes may be without an edge"),
        ("3 3 2", f"{10**12} {10**12} {10**12}", "line 3: the line promises 1,000,000,000,000 entries, .* has 2"),
        ("3 3 2", "3 3", "line 3: expected the numbers of rows, columns and entries"),
        ("2 1 4", "2 0 4", "line 5: the entry is outside"),
        ("2 1 4", "2 1 x", "line 5: expected 3 numbers"),
        ("2 1 4", "2 1 4,5", "line 5: expected 3 numbers"),
        ("2 1 4", "2 1.5 4", "line 5: expected 3 numbers"),
        ("2 1 4", "2 1 4.5.6", "line 5: expected 3 numbers"),
        ("1 2 0.5", "1 2 ", "line 4: "),
        ("2 1 4", "2 1 4 5", "line 5: expected 3 numbers"),
        ("real", "pattern", "line 4: expected 2 numbers"),
        ("real", "complex", "line 1: .* isn't complex"),
        ("<graphml ", '<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml ', "line 2: XML entities"),
        ("</graphml>", "", "line 11: the XML is broken"),
        ("</graphml>", "<graph/></graphml>", "line 11: the file has several graphs"),
        ("graphml", "html", "line 2: expected GraphML"),
        ('id="007"', 'id="a"', "line 8: the node 'a' is declared twice"),
        ('target="c"', "", "line 9: the edge needs an attribute 'target'"),
        ('key="w">2', 'key="w">two', "line 6: expected a number"),
        ('key="w"', 'key="v"', "line 6: no <key> above has the id 'v'"),
    ],
)
def test_bad_files(tmp_path, old, new, message):
    (tmp_path / "graph").write_text((MATRIX if old in MATRIX else GRAPHML).replace(old, new))
    with pytest.raises(DataError, match=message):
        read_graph(tmp_path / "graph")


@pytest.mark.parametrize(
    "text",
    [
        MATRIX.replace("1 2 0.5", "1.0 2.000000000000000000e+00 7"),
        MATRIX.replace("0.5", "7").replace("real", "unsigned-integer"),
        "\ufeff" + MATRIX.replace("0.5", "+.7E+1").replace("\n", " \r\n\r\n").replace("1 2", "  1\t2"),
        MATRIX.replace("0.5", "7\n% between entries").replace("%%", "%").upper().strip(),
    ],
)
def test_matrix_market_in_other_spellings(tmp_path, text):
    (tmp_path / "m.mtx").write_bytes(text.encode())
    assert weighted_edges(read_graph(tmp_path / "m.mtx")) == [("1", "2", 7), ("2", "1", 4)]


def graphml_values(tmp_path, kind, values):
    nodes = "".join(f'<node id="n{i}"><data key="x">{value}</data></node>' for i, value in enumerate(values))
    text = f'<graphml><key id="x" for="node" attr.type="{kind}"/><graph>{nodes}</graph></graphml>'
    (tmp_path / "g.graphml").write_text(text)
    graph = read_graph(tmp_path / "g.graphml")
    values, names = graph.ndata["x"].tolist(), graph.node_categories.get("x")
    return [[*names, ""][value] for value in values] if names else values


def test_graphml_numbers_are_exact(tmp_path):
    floats = graphml_values(tmp_path, "double", ["INF", "-Infinity", "0x1.8p1", "-0X1P-1d", "1.5f", "NaN", ""])
    np.testing.assert_equal(floats, [np.inf, -np.inf, 3, -0.5, 1.5, np.nan, np.nan])
    longs = [-(2**63), 2**53 + 1, 2**63 - 1]
    assert graphml_values(tmp_path, "long", longs) == longs
    assert graphml_values(tmp_path, "long", [2**53 + 1, ""]) == [str(2**53 + 1), ""]


@pytest.mark.parametrize("name", ["g.{}", "g.txt"])
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("form", ["gml", "gexf", "pajek"])
def test_other_formats_from_networkx(tmp_path, form, kind, name):
    made = kind([("a", "New York", {"weight": 0.5}), ("007", "a", {"weight": 2.0})])
    made.add_node("alone")
    getattr(nx, f"write_{form}")(made, file := tmp_path / name.format(form))
    graph = read_graph(file)
    assert graph.ids.tolist() == list(made)
    assert sorted(weighted_edges(graph)) == sorted(made.to_directed().edges(data="weight"))


def test_gml_may_repeat_edges_and_labels(tmp_path):
    nodes = 'node [ id 1 label "x" value 3 graphics [ x 1 ] ] node [ id 2 label "x" ]'
    edges = "edge [ source 1 target 2 weight 1 ] edge [ source 1 target 2 weight 2 ]"
    (tmp_path / "g.gml").write_text(f'Creator "a [b]"\ngraph\n[ directed 1 {nodes} {edges} ]')
    graph = read_graph(tmp_path / "g.gml")
    assert weighted_edges(graph) == [("1", "2", 1), ("1", "2", 2)]
    assert (set(graph.ndata), graph.ndata["value"][0]) == ({"id", "label", "value"}, 3)


def test_pajek_mixes_arcs_and_edges(tmp_path):
    (tmp_path / "g.net").write_text("% made by hand\n*Vertices 4\n*Arcs\n1 2 5 c Red\n*Edgeslist\n1 3 4\n")
    expected = [("1", "2", 5), ("1", "3", 1), ("1", "4", 1), ("3", "1", 1), ("4", "1", 1)]
    assert weighted_edges(read_graph(tmp_path / "g.net")) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("g.net", "*Vertices 2\n*Arcs\n1 3\n", "line 3: expected Pajek's numbers of vertices, from 1 to 2"),
        ("g.net", "*Vertices 2\n*Matrix\n0 1\n1 0\n", "line 2: Pajek's '.Matrix' can't be read"),
        ("g.net", f"*Vertices {10**12}\n", "at most 10,000,000 may be without an edge"),
        ("g.gml", "graph [ node [", "not GML"),
        ("g.gexf", "<gexf>", "not GEXF"),
        ("g.sif", "a pp\n", "line 1: expected SIF's source, relation and targets"),
        ("g.txt", "digraph G {\na -> b\n}\n", "DOT format can't be read"),
        ("g.txt", '{"nodes": [1, 2], "links": []}', "JSON format can't be read"),
    ],
)
def test_bad_files_of_other_formats(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_graph(tmp_path / name)
