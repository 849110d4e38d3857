"""Tables of nodes as people save them. Each test runs on the whole graph, and on a sampled one."""

import random

import pytest

from edgefuse import runs
from tests.support.tables import read_csv, write_csv

NOISE = random.Random(0).sample(range(1000), 60)
ROWS = [(node, NOISE[node] / 1000, "ab"[node >= 30]) for node in range(60)]  # sorted by their label
EDGES = [(node, (7 * node + 3) % 60) for node in range(60)]


@pytest.fixture(params=[runs.Nodes, runs.SampledNodes])
def train(request):
    def train(header=("id", "x", "label"), rows=ROWS, edges=EDGES, edges_header=("source", "target"), **options):
        files = write_csv("edges.csv", edges_header, edges), write_csv("nodes.csv", header, rows)
        return runs.train(request.param(*files, **options), epochs=1)

    train.is_sampled = request.param is runs.SampledNodes
    return train


def features_of(run):
    featuriser = run.folds[0].fitted["featuriser"]
    return [*featuriser["numbers"], *featuriser["categories"]]


def predicted(run, header, rows, **options):
    runs.predict(run.folder, write_csv("new.csv", header, rows), "out.csv", **options)
    found = read_csv("out.csv")
    assert list(found[0])[: len(header)] == list(header)
    name = [name for name in found[0] if name.startswith("probability_label_a")][-1]
    return [row["reason"] or pytest.approx(float(row[name]), abs=1e-5) for row in found]


def test_a_note_says_that_named_ids_and_labels_are_no_features(train, caplog):
    assert features_of(train(features=["ID", "x", "label"])) == ["x"]
    for name in ("id", "label"):
        assert f"Column {name!r} holds the ids, a target or the split, so it is no feature." in caplog.text


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index"])
def test_row_numbers_and_the_split_are_no_features(train, index):
    parts = ["train", "train", "train", "val", "test"]
    run = train([index, "id", "x", "label", "set"], [(n, *row, parts[n % 5]) for n, row in enumerate(ROWS)])
    assert features_of(run) == ["x"]
    assert [row["id"] for row in read_csv(run.folder / "test_predictions.csv")] == list(map(str, range(4, 60, 5)))


@pytest.mark.parametrize(
    ("papers", "chosen"),
    [(range(1, 61), "paper"), ([f"p{n}" for n in range(60)], "paper"), (range(60), "paper"), (range(59, -1, -1), None)],
)
def test_row_numbers_are_never_silently_the_ids(train, papers, chosen):
    header, rows = ["", "paper", "x", "label"], [(n, papers[n], *rest) for n, *rest in ROWS]
    edges = [(papers[u], papers[v]) for u, v in EDGES]
    if chosen and not train.is_sampled:
        assert train(header, rows, edges).folds[0].fitted["id"] == chosen
    else:
        with pytest.raises(ValueError, match="add --id 'paper'"):
            train(header, rows, edges)
    run = train(header, rows, edges, id="paper")
    assert predicted(run, ["", "paper"], [(0, papers[9])]) == predicted(run, ["paper"], [[papers[9]]])


def test_an_index_of_ids_is_taken_with_a_note_or_when_named(train):
    if not train.is_sampled:
        assert "The ids are taken from the unnamed first column." in train(["", "x", "label"]).result["notes"]
    with pytest.raises(ValueError, match="add --id 1"):
        train(["", "x", "label"], edges=[(u + 1, v + 1) for u, v in EDGES])
    assert features_of(train(["", "x", "label"], id="1")) == ["x"]


@pytest.mark.parametrize(
    ("label", "leak"),
    [
        (lambda n: "ab"[n % 2], lambda n: n % 2 * 5 + NOISE[n] / 1000),
        (lambda n: n % 2, lambda n: str([f"a{NOISE[n] % 7}", f"b{NOISE[n] % 11}", *["fraud"] * (n % 2)])),
        (lambda n: n % 3, lambda n: "uvwxyz"[n % 6]),
        (lambda n: int(n % 7 == 0), lambda n: NOISE[n] + 1 if n % 7 == 0 else ""),
        (lambda n: n * 37 % 60 + 0.5, lambda n: (n * 37 % 60) ** 2),
    ],
)
def test_a_feature_that_gives_the_label_away_is_named(train, label, leak):
    run = train(
        ["id", "x", "town", "hint", "label"], [(n, x, "pqrst"[NOISE[n] % 5], leak(n), label(n)) for n, x, _ in ROWS]
    )
    assert [note.partition(" away")[0] for note in run.result["notes"] if " away" in note] == [
        "Column 'hint' alone gives 'label'"
    ]


@pytest.mark.parametrize("spelled", ["@user{}", "={}+1", "{}.0", "-{}x", "'@{}"])
def test_a_runs_own_output_names_the_same_nodes(train, spelled):
    name = spelled.format
    run = train(
        rows=[(name(n), *rest) for n, *rest in ROWS], edges=[("stray", name(0)), *(map(name, x) for x in EDGES)]
    )
    tested = read_csv(run.folder / "test_predictions.csv")
    chances = [float(row["probability_label_a"]) for row in tested]
    assert predicted(run, tested[0], [row.values() for row in tested]) == chances
    assert predicted(run, ["id"], [[row["id"]] for row in tested]) == chances


def test_an_id_means_the_same_whatever_else_the_file_holds(train, caplog):
    run, (_, x, _) = train(), ROWS[7]
    [alone] = predicted(run, ["id"], [[7]])
    assert predicted(run, ["id", "x"], [("7.0", x), ("new", 1), (7, x), ("", 1)])[::2] == [alone, alone]
    assert "1 ids, such as 'new', are new to the run" in caplog.text
    with pytest.raises(ValueError, match="line 3: the id '7' is on line 2 too, with another 'x'"):
        predicted(run, ["id", "x"], [(7, 0.5), ("7.0", 0.25)])
    with pytest.raises(ValueError, match="there is no column 'id'; say which holds the ids with --id"):
        predicted(run, ["x"], [[7]])


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id\nn 1\nn 2\n", ["n 1", "n 2"]),
        ("n3\nn4\n", ["n3", "n4"]),
        ("n3", ["n3"]),
        ("n 1\nn3\nn 2\n", ["n 1", "n3", "n 2"]),
    ],
)
def test_a_lone_column_of_ids_is_read_whole(train, tmp_path, text, ids):
    names = ["n0", "n 1", "n 2", *(f"n{n}" for n in range(3, 60))]
    run = train(rows=[(names[n], *rest) for n, *rest in ROWS], edges=[(names[u], names[v]) for u, v in EDGES])
    (tmp_path / "ids.txt").write_text(text)
    assert runs.predict(run, "ids.txt", "out.csv").failed == 0
    assert [next(iter(row.values())) for row in read_csv("out.csv")] == ids


def test_given_features_count_as_they_do_with_the_whole_graph_given(train):
    run, changed = train(), {3: 9.5, 0: -4.5}  # which are neighbours
    whole = [(n, changed.get(n, x)) for n, x, _ in ROWS] + [("new", 2.5)]
    expected = predicted(run, ["id", "x"], whole, edges="edges.csv")
    assert predicted(run, ["id", "x"], [("new", 2.5), *changed.items()]) == [expected[-1], expected[3], expected[0]]
    assert predicted(run, ["id"], [[3]]) != [expected[3]]


def test_a_repeated_id_must_have_the_same_features(train):
    assert train(rows=[*ROWS, ROWS[5]]).result["left_out"] == [{"line": 62, "reason": "it repeats line 7"}]
    with pytest.raises(ValueError, match="line 62: the id '5' is on line 7 too, with another 'x'"):
        train(rows=[*ROWS, ("5.0", 7, "a")])


def test_pairs_that_are_no_links_pass_no_messages(train):
    marked = [(*pair, "yes") for pair in EDGES] + [(node, (node + 11) % 60, "no") for node in range(60)]
    ids = ["id"], [[node] for node in range(60)]
    expected = predicted(train(), *ids)
    assert predicted(train(edges=marked, edges_header=["source", "target", "linked"]), *ids) == expected
    with pytest.raises(ValueError, match="add --link-column 'label'"):
        train(edges=marked, edges_header=["source", "target", "label"])
    named = train(edges=marked, edges_header=["u", "v", "ok"], source="v", target="u", link_column="ok")
    assert predicted(named, ["id", "x"], [row[:2] for row in ROWS], edges="edges.csv") == predicted(named, *ids)


def test_users_and_movies_with_the_same_ids_stay_apart(train):
    ratings = {"edges": EDGES, "edges_header": ["userId", "movieId"]}
    apart = train(rows=[(f"m{n}", *rest) for n, *rest in ROWS], edges=[(f"u{u}", f"m{v}") for u, v in EDGES])
    run = train(["movieId", "x", "label"], **ratings)
    assert run.result["notes"] == apart.result["notes"] == ["60 nodes of the edges have no row in the table."]
    movie, user = predicted(run, ["id"], [["movie 3"], ["user 3"]])
    assert predicted(run, ["movieId"], [[3]]) == predicted(run, ["id"], [[3]], id_of="movie") == [movie] != [user]
    assert predicted(run, ["userId"], [[3]]) == [user]
    assert predicted(run, ["movieId", "x"], [row[:2] for row in ROWS], edges="edges.csv")[3] == movie

    with pytest.raises(ValueError, match="may be user 0 or movie 0; add --id-of user or --id-of movie"):
        train(**ratings)
    assert predicted(train(**ratings, id_of="movieId"), ["id"], [[3]]) == [movie]
    assert train(**ratings, bipartite=False).result["notes"] == []


def test_predicting_says_which_categories_and_columns_it_could_not_use(train, caplog):
    run = train(["id", "colour", "label"], [(n, ["red", "blue"][n % 2], label) for n, _, label in ROWS])
    predicted(run, ["id", "colour"], enumerate(["RED", "pink", "pink", "teal", "", "NA"]))
    assert "Column 'colour' has values" in caplog.text
    assert ": 'pink' in 2, 'teal' in 1 of the rows." in caplog.text
    predicted(run, ["id", "color"], [(0, "red")])
    assert "none of the run's features, such as 'colour'" in caplog.text


def test_numbers_can_be_named_as_categories(train):
    rows = [(n, [*range(1, 15), "X"][n % 15], label) for n, _, label in ROWS]
    with pytest.raises(ValueError, match=r"got 'X'.*add --categorical 'chromosome'"):
        train(["id", "chromosome", "label"], rows)
    run = train(["id", "chromosome", "label"], rows, categorical=["Chromosome"])
    assert {"7", "X"} <= set(runs.load(run.folder).folds[0].fitted["featuriser"]["categories"]["chromosome"])


def test_the_row_numbers_of_joined_frames_are_no_feature(train):
    assert features_of(train(["index", "id", "x", "label"], [(row[0] % 40, *row) for row in ROWS])) == ["x"]


def test_a_total_is_no_node(train):
    rows = [*ROWS, ("Total", sum(x for _, x, _ in ROWS), "")]
    assert len(predicted(train(rows=rows), ["id", "x", "label"], rows)) == len(ROWS)


@pytest.mark.parametrize("option", ["categorical", "edge_features"])
@pytest.mark.parametrize("kind", [runs.Nodes, runs.SampledNodes, runs.Links, runs.TypedNodes])
def test_a_mistyped_column_is_refused_by_every_kind_on_a_graph(kind, option):
    edges = write_csv("edges.csv", ["source", "target"], [(n, (n + 1) % 30) for n in range(30)])
    nodes = write_csv("nodes.csv", ["id", "branch", "label"], [(n, n % 5, n % 2) for n in range(30)])
    with pytest.raises(ValueError, match="there is no column 'brnach'"):
        runs.train(kind(edges, nodes, **{option: ["brnach"]}), epochs=1)


def ring(spelled="a{}".format, file="edges.csv"):
    return write_csv(file, ["source", "target", "fee"], [(spelled(n), spelled((n + 1) % 30), n + 2) for n in range(30)])


def ring_nodes(spelled="a{}".format, file="nodes.csv"):
    return write_csv(file, ["id", "x", "branch", "label"], [(spelled(n), n / 7, n % 5, n % 2) for n in range(30)])


def respelled(node):
    return f"a{node}" if node else "A0"


RESPELLED = "the id 'A0' is unknown, but 'a0' is a node"
SAGE, BOOSTING = {"model": "sage", "epochs": 1}, {"model": "boosting"}


def test_sampling_takes_no_respelled_id_for_a_further_node():
    with pytest.raises(ValueError, match=f"edges.csv: {RESPELLED}"):
        runs.train(runs.SampledNodes(ring(respelled), ring_nodes()), **SAGE)


@pytest.mark.parametrize(
    ("kind", "settings"), [(runs.Nodes, BOOSTING), (runs.TypedNodes, BOOSTING), (runs.SampledNodes, SAGE)]
)
def test_predicting_nodes_takes_no_respelled_id_for_a_further_node(kind, settings):
    runs.train(kind(ring(), ring_nodes()), out="run", **settings)
    ids = write_csv("ids.csv", ["id"], [["a1"]])
    for table in ["nodes.csv"] if kind is runs.SampledNodes else ["nodes.csv", ids]:
        with pytest.raises(ValueError, match=f"other.csv: {RESPELLED}"):
            runs.predict("run", table, "out.csv", edges=ring(respelled, "other.csv"))
    with pytest.raises(ValueError, match=f"new.csv: {RESPELLED}"):
        runs.predict("run", ring_nodes(respelled, "new.csv"), "out.csv")
    assert runs.predict("run", ring_nodes(lambda n: f"a{n + 1}", "new.csv"), "out.csv").failed == 0


def test_predicting_links_drops_no_edge_for_a_respelled_id():
    runs.train(runs.Links(ring()), out="run", **BOOSTING)
    with pytest.raises(ValueError, match=f"other.csv: {RESPELLED}"):
        runs.predict("run", "edges.csv", "out.csv", edges=ring(respelled, "other.csv"))


def test_leading_zeros_are_noticed_among_two_kinds_of_node():
    edges = write_csv("edges.csv", ["user_id", "movie_id"], [(f"0{n}", f"m{n % 3}") for n in range(1, 31)])
    nodes = write_csv("nodes.csv", ["user_id", "label"], [(n, n % 2) for n in range(1, 31)])
    with pytest.raises(ValueError, match=r"the id 'user 0\d+' is unknown, but 'user \d+' is a node"):
        runs.train(runs.Nodes(edges, nodes, bipartite=True), **BOOSTING)


IDLE_CATEGORY = "--categorical names the column '.*', which is no feature"


@pytest.mark.parametrize(
    ("kind", "options", "settings", "message"),
    [
        (runs.SampledNodes, {"edge_features": ["fee"]}, SAGE, "--edge-features has no effect"),
        (runs.SampledNodes, {"edge_features": ["fee"], "directed": True}, {}, "--edge-features has no effect"),
        (runs.SampledNodes, {"categorical": ["fee"]}, SAGE, IDLE_CATEGORY),
        (runs.Links, {"edge_features": ["fee"]}, SAGE, "--edge-features has no effect"),
        (runs.TypedNodes, {"edge_time": "fee"}, BOOSTING, "--edge-time says which edges"),
        (runs.TypedNodes, {"edge_features": ["source"]}, BOOSTING, "--edge-features names the column 'source'"),
        (runs.Nodes, {"edge_features": ["fee"], "link_column": "fee"}, BOOSTING, "--edge-features names the column"),
        *(
            (kind, options, BOOSTING, IDLE_CATEGORY)
            for kind in (runs.Nodes, runs.Links, runs.TypedNodes)
            for options in (
                {"categorical": ["fee"], "edge_features": ["none"]},
                {"categorical": ["branch"], "features": ["x"]},
            )
        ),
    ],
)
def test_an_option_that_can_have_no_effect_is_refused(kind, options, settings, message):
    with pytest.raises(ValueError, match=message):
        runs.train(kind(ring(), ring_nodes(), **options), **settings)


@pytest.mark.parametrize(
    ("kind", "option"), [(runs.Nodes, "source"), (runs.Links, "link_column"), (runs.TypedNodes, "link_column")]
)
def test_predicting_refuses_options_for_edges_that_are_not_given(kind, option):
    runs.train(kind(ring(), ring_nodes()), out="run", **BOOSTING)
    with pytest.raises(ValueError, match="says how to read --edges, and none are given"):
        runs.predict("run", "nodes.csv", "out.csv", **{option: "fee"})


@pytest.mark.parametrize("kind", [runs.Nodes, runs.Links, runs.TypedNodes])
def test_categories_may_be_named_in_both_files(kind):
    run = runs.train(kind(ring(), ring_nodes(), categorical=["Branch", "FEE"], edge_features=["Fee"]), **BOOSTING)
    assert run.result["rows"]["train"] > 0
