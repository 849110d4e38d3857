import gzip
import pickle
from pathlib import Path

import pandas as pd
import pytest
import torch

from edgefuse import Graph
from edgefuse.data import DataError, from_pandas, read_graph, stream_edges
from edgefuse.formats import files

NUMBERS = [("10", "7"), ("7", "1000000000000"), ("10", "3")]
NAMES = [("ann", "007"), ("007", "NA"), ("北京", "7")]


@pytest.fixture
def read(tmp_path):
    def read(text, name="edges.txt", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_graph(tmp_path / name, **options)

    return read


def named_edges(graph):
    return list(zip(*(graph.ids[side.numpy()] for side in graph.edges()), strict=True))


def rows(edges, row):
    return "".join(row.format(*edge) for edge in edges)


@pytest.mark.parametrize("edges", [NUMBERS, NAMES])
@pytest.mark.parametrize("block", [8, files.BLOCK])
@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("", "{},{}\n"),
        ("", "  {}   {} \r"),
        ("", "{}, {}\n\n"),
        ("", "{} {} {{}}\n"),
        ("", "{} {} # a remark\n"),
        ("\ufeffSource;Target;\r\n", "{};{};\r\n;;\r\n"),
        ("Who cites whom, 2024\n\nFROM,TO\n", '"{}","{}"\n'),
        ("Links from papers to papers\n\nsrc dst\n", "{} {}\n"),
        ("target|source\n", "{1}|{0}\n"),
        ("node_1\tnode_2\n", "{}\t{}\n"),
        ("# Directed graph: a.txt\n# Nodes: 4 Edges: 3\n# FromNodeId\tToNodeId\n", "{}\t{}\n# more\n"),
        ("```csv\nsource,target\n", "{},{}\n```\n"),
        ("% asym unweighted\n% 3 4 4\n", "{} {}\n"),
    ],
)
def test_edge_lists_as_people_publish_them(read, monkeypatch, edges, block, top, row):
    monkeypatch.setattr(files, "BLOCK", block)
    graph = read(top + rows(edges, row), "out.edges")
    assert isinstance(graph, Graph)
    assert (named_edges(graph), graph.num_nodes(), dict(graph.edata)) == (edges, len({*sum(edges, ())}), {})


def test_numbers_are_sorted_and_names_keep_their_order(read):
    assert read(rows(NUMBERS, "{} {}\n")).ndata["id"].tolist() == [3, 7, 10, 10**12]
    assert read(rows(NAMES, "{} {}\n")).ids.tolist() == ["ann", "007", "NA", "北京", "7"]
    assert read("2,1.0\n-1,2.000000000000000000e+00\n").ids.tolist() == ["-1", "1", "2"]
    assert read("100000 1\n1e+05 2\n").num_nodes() == read("Zoe\u0308 a\nZo\xeb b\n").num_nodes() == 3
    assert read(f"1.10 1.1\n1 {10**30}\n").num_nodes() == 4


def test_a_name_after_blocks_of_numbers(read, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 64)
    edges = [(str(i), str(i + 1)) for i in range(300)] + [("x", "5")] + [("5", "7")] * 50
    graph = read(rows(edges, "{} {}\n"))
    assert (named_edges(graph), graph.num_nodes()) == (edges, 302)


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("person,friend\n1,2\n2,3\n", ("1", "2")),
        ("person,friend,since\na,b,2001\nb,c,2002\n", ("a", "b")),
        (",p,q\n0,a,b\n1,b,c\n", ("a", "b")),
        ("head,relation,tail\na,likes,b\n", ("a", "b")),
        ("A list of five friends\n1 2\n2 3\n", ("1", "2")),
        ("Link,Link\nsource,target\na,b\n", ("a", "b")),
        ("user_id,item_id\nu1,i1\n", ("u1", "i1")),
        ("源,目标\n张三,李四\n", ("张三", "李四")),
        ("root 1\n1 2\n2 3\n", ("root", "1")),
        ("node1,node2\nnode3,node4\n", ("node1", "node2")),
        ("from to\nto be\nbe from\n", ("from", "to")),
        ("a,b\nc,d,0.5\nd,e,1.5\n", ("a", "b")),
        ("#1,#2\n#2,#3\n", ("#1", "#2")),
        ("payee,payer\nann,bob\nbob,cy\n", ("bob", "ann")),
        ("#ai,#ml\nann,#ai\n# a comment\n", ("#ai", "#ml")),
        ("New York\tLos Angeles\nSan Jose\tNew York\n", ("New York", "Los Angeles")),
    ],
)
def test_the_first_edge(read, text, first):
    assert named_edges(read(text))[0] == first


def test_a_first_row_that_may_be_a_header(read):
    text = "wer,wen\n" + "".join(f"{a},{b}\n" for a in "abcd" for b in "abc")
    with pytest.raises(DataError, match=r"line 1: 'wer' and 'wen' .* may be a title or a header"):
        read(text)
    assert [read(text, header=header).num_edges() for header in (True, False)] == [12, 13]
    assert named_edges(read(text, source="Wen"))[1] == ("b", "a")


@pytest.mark.parametrize(
    "text",
    [
        "a b 0.5\nb c 2\n",
        "a b 0,5\nb c 2,0\n",
        "a;b;0,5\nb;c;2\n",
        "1 2\t0.5\n2 3\t2\n",
        "Weight,Source,Target\n.5,a,b\n2,b,c\n",
        "a b {'weight': 0.5}\nb c {'weight': 2}\n",
        "# weight src dst\n0.5 a b\n2 b c\n",
    ],
)
def test_weights(read, text):
    graph = read(text)
    assert (graph.num_nodes(), list(graph.edata)) == (3, ["weight"])
    torch.testing.assert_close(graph.edata["weight"], torch.tensor([0.5, 2]))


def test_further_columns_lose_nothing(read):
    text = "src,dst,kind,tweet,time,score\na,b,likes,123456789012345678,1289241911.5,\nb,c,,1,2,0.25\nc,a,NA,2,3,1\n"
    graph = read(text)
    assert (graph.edata["kind"].tolist(), graph.edge_categories) == ([0, -1, 1], {"kind": ["likes", "NA"]})
    assert (graph.edata["tweet"][0].item(), graph.edata["time"][0].item()) == (123456789012345678, 1289241911.5)
    torch.testing.assert_close(graph.edata["score"], torch.tensor([torch.nan, 0.25, 1]), equal_nan=True)
    assert list(read(text, columns=["Time"]).edata) == ["time"]


def test_konects_two_kinds_of_node(read):
    graph = read("% bip unweighted\n1 1\n1 2\n")
    assert named_edges(graph) == [("row 1", "column 1"), ("row 1", "column 2")]


def test_missing_reverse_edges_are_added_with_their_data(read):
    graph = read("a b 1\nb a 2\nb c 3\nc c 4\n", directed=False)
    assert (named_edges(graph)[4:], graph.edata["weight"].tolist()) == ([("c", "b")], [1, 2, 3, 4, 3])


def test_given_nodes_come_first(read):
    graph = read("1 2\n2 3\n", nodes=["3", "007", "1"])
    assert (graph.ids.tolist(), named_edges(graph)) == (["3", "007", "1", "2"], [("1", "2"), ("2", "3")])
    assert read("1 2\n", nodes=["2.0", "1.0"]).ids.tolist() == ["2.0", "1.0"]
    with pytest.raises(ValueError, match="'3' is given twice"):
        read("1 2\n", nodes=[3, 3])


def test_ids_are_not_left_to_mislead(read):
    graph = read("a b\nb c\n")
    assert graph.clone().ids.tolist() == graph.int().ids.tolist() == ["a", "b", "c"]
    graph.remove_nodes([0])
    with pytest.raises(ValueError, match="no longer fit"):
        _ = graph.ids


def test_packed_and_binary_tables(read, tmp_path):
    assert named_edges(read(gzip.compress(rows(NAMES, "{}\t{}\n").encode("utf-16")), "e.tsv.gz")) == NAMES
    frame = pd.DataFrame(NAMES, columns=["from", "to"])
    frame.to_parquet(tmp_path / "e.parquet")
    frame.to_excel(tmp_path / "e.xlsx", index=False)
    assert named_edges(read_graph(tmp_path / "e.parquet")) == named_edges(read_graph(tmp_path / "e.xlsx")) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("# only a comment\n", "the file is empty"),
        ("source,target\n", "line 1: there are no edges"),
        ("userId,movieId\n", "line 1: there are no edges"),
        (",2\n1,2\n2,3\n", "line 1: the node id in column '1' is missing"),
        ("1,2\n2,NA\n", "line 2: the node id in column '2' is missing, as 'NA'"),
        ("My network\n\na b\nb c\n", "line 1: .* may be a title"),
        ("Export 2024\n1 2\n2 3\n", "line 1: .* may be a title"),
        ("1\n2\n", "line 1: expected two node ids"),
        ("1,2\n# c\n3,\n4,5\n", "line 3: the node id in column '2' is missing"),
        ("1 2\n3\n4 5\n", "line 2: the row has 1 cell and the other rows 2"),
        ("a b\nb New York\nb c\nc d\n", "line 2: the row has 3 cells"),
        ("1 2 0.5\n2 3 1\n3 4 high\n", "line 3: expected a number .* 'high'"),
        ('a,b,"1,234"\n', "line 1: .* could mean thousands"),
        ("1,2\n2,1.23457E+11\n", "line 2: a spreadsheet has left '1.23457E"),
        ("1,2\n#N/A,3\n", "line 2: a spreadsheet has left '#N/A' in place of a node id"),
        ("1,2\n#SPILL!,3\n", "line 2: a spreadsheet has left '#SPILL!'"),
        ("a,b\nb,#CALC!\nc,a\n", "line 2: a spreadsheet has left '#CALC!'"),
        ("a,b\nb,Err:502\nc,a\n", "line 2: a spreadsheet has left 'Err:502'"),
        ("a b {}\nb c {'w': f(1)}\n", "line 2: expected two ids and a dict"),
        (f"a b\nb {'c' * 10_001}\n", "line 2: .* over 10,000 characters"),
        ("0,1,0,1\n1,0,1,0\n0,1,0,0\n1,0,0,0\n", "adjacency matrix"),
        (",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n", "adjacency matrix"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_edge_lists(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


def test_edges_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "BLOCK", 512)
    (tmp_path / "e.csv").write_text("u,v,w\n" + "".join(f"{i},{i + 1},0.5\n" for i in range(1000)) + "x,1,2\n")
    *chunks, last = stream_edges(tmp_path / "e.csv")
    assert len(chunks) > 10
    for chunk in chunks:
        assert chunk.whole_numbers().tolist() == [[line - 2, line - 1] for line in chunk.lines]
        assert set(chunk.data.numbers("w")) == {0.5}
    with pytest.raises(DataError, match=r"line 1002: expected a whole number .* 'x'"):
        last.whole_numbers()


def test_published_edge_lists(data_dir):
    cora = read_graph(data_dir / "cora-linqs" / "cora.cites")
    assert (cora.num_nodes(), cora.num_edges(), named_edges(cora)[0]) == (2708, 5429, ("35", "1033"))
    github = read_graph(data_dir / "github-musae" / "git_edges.csv", directed=False)
    assert (github.num_nodes(), github.num_edges(), github.in_degrees().max()) == (37_700, 578_006, 9458)


PAIRS = [(a, (a + step) % 20) for a in range(20) for step in (1, 3)]
NUMBERED = [(str(a), str(b)) for a, b in PAIRS]


def numbered_rows(row):
    return "".join(row.format(a=a, b=b, i=i, big=9000 + i) for i, (a, b) in enumerate(PAIRS))


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("#BioGRID Interaction ID\tGene Interactor A\tGene Interactor B\tSystem\n", "{big}\t{a}\t{b}\tTwo-hybrid\n"),
        (":START_ID,since:int,:END_ID,:TYPE\n", "{a},2001,{b},KNOWS\n"),
        (":END_ID(Person),:START_ID(Person)\n", "{b},{a}\n"),
        ("transaction_id,timestamp,from_account,to_account,amount\n", "T{big},2024-01-01,{a},{b},1.5\n"),
        ("step,type,amount,nameOrig,balance,nameDest\n", "1,CASH,2.5,{a},7.5,{b}\n"),
        ("to_account,from_account\n", "{b},{a}\n"),
        ("Unnamed: 0,p,q\n", "{i},{a},{b}\n"),
        ("caller,callee,start,end\n", "{a},{b},{i},{big}\n"),
        ("payer,payee,from,to\n", "{a},{b},2024-01-01,2024-02-01\n"),
        ("source_type,target_type,source,target\n", "x,y,{a},{b}\n"),
        ("entity1,relation,entity2\n", "{a},3,{b}\n"),
        ("", "{a} likes {b}\n"),
        ("", "{a} -> {b}\n"),
        ("", "{a} {b} 1 {big}\n"),
    ],
)
def test_ends_that_have_one_reading(read, top, row):
    assert named_edges(read(top + numbered_rows(row))) == NUMBERED


@pytest.mark.parametrize(
    ("top", "row", "source", "target"),
    [
        ("", "{i},{a},{b}\n", "2", "3"),
        ("", "T{big},{a},{b},2.5\n", "2", "3"),
        ("", "2024-01-01,{a},{b}\n", "2", "3"),
        ("", "{a} 1 {b}\n", "1", "3"),
        ("ref,von,nach\n", "{big},{a},{b}\n", "von", "nach"),
        ("channel,from_account,to_account\n", "web,{a},{b}\n", "from_account", "to_account"),
        ("wer,wen,start,end\n", "{a},{b},{i},{big}\n", "wer", "wen"),
        ("user,friend,source,target\n", "{a},{b},web,app\n", "user", "friend"),
        ("gene1,gene2,from,to\n", "{a},{b},{i},{big}\n", "gene1", "gene2"),
    ],
)
def test_ends_that_have_several_readings(read, top, row, source, target):
    with pytest.raises(DataError, match=f"may be in columns .*'{source}' and '{target}'.*--source and --target"):
        read(top + numbered_rows(row))
    assert named_edges(read(top + numbered_rows(row), source=source, target=target)) == NUMBERED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("".join(f"n{a};n{(a + 1) % 20};n{(a + 7) % 20}\n" for a in range(20)), r"\.adjlist"),
        ("".join(f"{a} {a + 100} {a + 200}\n" for a in range(20)), r"\.adjlist"),
        ("a,b,c,d\nb,c\nc,a,d\nd\n", r"differ in length.*\.adjlist"),
        ('node,neighbors\na,"b,c"\nb,c\n', "lists several nodes in a cell"),
        ("".join(f"drug{a} treats ill{b}\n" for a, b in PAIRS), "Triples have their ends in columns 1 and 3"),
        ("drug,target,source\nd1,p1,ChEMBL\nd2,p1,ChEMBL\n", "'drug' and 'target' .* or 'source' and 'target'"),
        ("id,boss,floor\n" + "".join(f"{i},{i // 2},{100 + i % 2}\n" for i in range(20)), "'id' and 'boss'"),
        ("id,neighbor_1,neighbor_2\n0,1,2\n1,2,0\n2,0,1\n", "'id' and 'neighbor_1'"),
        ("tf pd g1\ntf pd g2\ntf pd g3\n", "Cytoscape's SIF"),
        ("_id,_labels,_start,_end,_type\n1,:P,,,\n2,:P,,,\n,,1,2,KNOWS\n", "Neo4j"),
        ("Interactor A,Interactor B\n1,2\n2,-\n", "line 3: the node id .* is missing, as '-'"),
        ("250,250.1\n250.0,250.1\n", "'250' and '250.0' may be one node or two"),
    ],
    ids=lambda value: value[:20],
)
def test_other_layouts_are_refused_by_name(read, text, message):
    with pytest.raises(DataError, match=message):
        read(text)


@pytest.mark.parametrize(
    "text", ["# made by NetworkX\na b c\nb c\nc\nd\n", "a;b;c\nb;c;\nc;;\nd;;\n", "a: b c\nb: c\nc:\nd:"]
)
def test_adjacency_lists(read, text):
    graph = read(text, "g.adjlist")
    assert (graph.ids.tolist(), named_edges(graph)) == (list("abcd"), [("a", "b"), ("a", "c"), ("b", "c")])


def test_sif(read):
    graph = read("a b\tpp\tc\td\nc\tpd\td\nalone\n", "g.sif")
    assert (named_edges(graph), graph.num_nodes()) == ([("a b", "c"), ("a b", "d"), ("c", "d")], 4)
    assert (graph.edata["label"].tolist(), graph.edge_categories) == ([0, 0, 1], {"label": ["pp", "pd"]})


@pytest.mark.parametrize("comment", ["% sym unweighted", "# Undirected graph: a.txt"])
def test_a_comment_may_declare_edges_undirected(read, comment):
    assert named_edges(read(f"{comment}\n1 2\n2 2\n")) == [("1", "2"), ("2", "2"), ("2", "1")]
    assert read(f"{comment}\n1 2\n", directed=True).num_edges() == 1


@pytest.mark.parametrize(
    ("header", "kinds"),
    [
        ("userId,movieId", ("user", "movie")),
        ("CUSTOMERID,Product ID", ("customer", "product")),
        (":START_ID(Actor),:END_ID(Film)", ("actor", "film")),
        ("user_id,friend_id", None),
        ("paper_id,cited_paper_id", None),
        ("source,target", None),
    ],
)
def test_two_kinds_of_node(read, tmp_path, header, kinds):
    graph = read(f"{header}\n1,2\n2,2\n")
    expected = [tuple(map("{} {}".format, kinds, edge)) if kinds else edge for edge in [("1", "2"), ("2", "2")]]
    assert (graph.kinds, named_edges(graph)) == (kinds, expected)
    assert [tuple(map(str, ends)) for x in stream_edges(tmp_path / "edges.txt") for ends in x.ends] == expected
    assert from_pandas(pd.read_csv(tmp_path / "edges.txt")).ids.tolist() == graph.ids.tolist()
    assert read(f"{header}\n1,2\n2,2\n", bipartite=False).num_nodes() == 2


def test_unknown_kinds_matter_only_where_numbers_are_shared(read):
    assert read("kunde,ware\n1,7\n2,8\n").ids.tolist() == ["1", "2", "7", "8"]
    with pytest.raises(DataError, match=r"2 is both in column 'kunde' and in 'ware'.*--bipartite"):
        read("kunde,ware\n1,2\n2,3\n")
    assert read("kunde,ware\n1,2\n2,3\n", bipartite=True).ids.tolist() == ["kunde 1", "kunde 2", "ware 2", "ware 3"]


@pytest.mark.parametrize("other", ["5", "ann", "007"])
def test_an_id_means_the_same_beside_any_other(read, tmp_path, other):
    edges = [("1", "100000"), ("1", "07"), ("7", other)]
    assert named_edges(read(f"source,target\n1.0,1e+05\n1,07\n7,{other}\n")) == edges
    assert list(map(tuple, next(stream_edges(tmp_path / "edges.txt")).ends)) == edges


def test_long_integers_are_never_rounded(read):
    graph = read(f"src,dst,hash,reply\na,b,{-(2**53) - 1},{2**53 + 1}\nb,c,1,\n")
    assert graph.edata["hash"].tolist() == [-(2**53) - 1, 1]
    assert (graph.edata["reply"].tolist(), graph.edge_categories) == ([0, -1], {"reply": [str(2**53 + 1)]})


def test_a_graph_pickled_by_the_first_release():
    graph = pickle.loads(Path(__file__).with_name("named_graph.pickle").read_bytes())
    assert (named_edges(graph), graph.edge_categories, graph.kinds) == ([("a", "b")], {"label": ["likes"]}, None)


def test_a_row_that_may_be_a_comment_or_start_with_a_hashtag_is_refused(read):
    with pytest.raises(DataError, match="line 2: '#python,ann' may be an edge or a comment"):
        read("bob,ann\n#python,ann\nann,eve\n")
    assert named_edges(read('bob,ann\n"#python",ann\n# eve,ann\n')) == [("bob", "ann"), ("#python", "ann")]
