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
        ("2 1 4", "2 0 4", "line 5: row 2, column 0 is outside"),
        ("2 1 4", "2 1 x", "line 5: expected a number"),
        ("real", "pattern", "line 4: expected 2 numbers"),
        ("real", "complex", "line 1: .* isn't complex"),
        ("<graphml ", '<!DOCTYPE x [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><graphml ', "line 2: XML entities"),
        ("</graphml>", "", "line 11: the XML is broken"),
        ("</graphml>", "<graph/></graphml>", "line 11: the file has several graphs"),
        ("graphml", "gexf", "line 2: expected GraphML"),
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
