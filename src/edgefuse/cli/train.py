"""`edgefuse train`: a command for each kind of data."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import edgefuse as ef
from edgefuse.cli.help import examples
from edgefuse.cli.options import trains
from edgefuse.cli.parsing import OptionsAnywhere, SeveralValues

if TYPE_CHECKING:
    from edgefuse.runs import Kind

EXAMPLES = {
    "molecules": "train molecules solubility.csv --smiles smiles --target logS --out run",
    "texts": "train texts reviews.csv --text review --label stars --out run",
    "nodes": "train nodes --edges citations.csv --nodes papers.csv --label topic --out run",
    "links": "train links --edges friends.csv --out run",
    "graphs": "train graphs MUTAG.zip --out run",
}

app = typer.Typer(
    cls=OptionsAnywhere,
    subcommand_metavar="[KIND] [ARGS]...",
    epilog=examples(*EXAMPLES.values(), "train --dataset esol"),
)

Labels = Annotated[list[str], typer.Option(metavar="COLUMN...", help="What to predict: classes or numbers.")]
Edges = Annotated[Path, typer.Option(metavar="FILE", help="An edge list, or a file such as GraphML.")]
Ids = Annotated[str | None, typer.Option(metavar="COLUMN", help="The nodes' ids.", show_default="id, or the first")]
RowIds = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Shown in place of line numbers.", show_default="one named like id or name"),
]
Features = Annotated[list[str] | None, typer.Option(metavar="COLUMN...", show_default="all the others")]
MoreFeatures = Annotated[list[str] | None, typer.Option(metavar="COLUMN...", help="More to predict from, such as pH.")]
EdgeFeatures = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN...", help="The edges' columns to learn from, or none.", show_default="all"),
]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COLUMN...", help="Features whose numbers are names.")]

_edges = partial(typer.Option, metavar="COLUMN", rich_help_panel="Reading the edges")
Source = Annotated[str | None, _edges(help="The edges' first ends, by name or position.")]
Target = Annotated[str | None, _edges(help="Their second ends.")]
Bipartite = Annotated[
    bool | None,
    _edges("--bipartite/--no-bipartite", metavar=None, help="Whether the same id at the two ends means two nodes."),
]
LinkColumn = Annotated[str | None, _edges(help="Has 0, false or no for pairs without a link; none if all are links.")]
IdOf = Annotated[str | None, _edges(metavar="KIND", help="With two kinds of node, the one that the table describes.")]


@app.callback(invoke_without_command=True)
@trains
def _dataset(
    context: typer.Context,
    dataset: Annotated[
        str, typer.Option(metavar="NAME", help="A public data set, such as pubmed, MUTAG, esol or mr.")
    ] = "cora",
    data: Annotated[
        Path | None,
        typer.Option(
            envvar="EDGEFUSE_DATA", metavar="FOLDER", help="A folder with the data set, instead of a download."
        ),
    ] = None,
) -> "Kind | None":
    """Train and score a model, on your own files or on a public data set."""
    return None if context.invoked_subcommand else ef.runs.dataset(dataset, data)


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["nodes"]))
@trains
def nodes(
    edges: Edges,
    nodes: Annotated[Path, typer.Option(metavar="FILE", help="A table with a row for each node.")],
    label: Labels,
    id: Ids = None,
    features: Features = None,
    categorical: Categorical = None,
    edge_features: EdgeFeatures = None,
    directed: Annotated[bool, typer.Option("--directed", help="Send messages only along the edges.")] = False,
    fanout: Annotated[
        str | None,
        typer.Option(metavar="N,N...", help="Keep the graph on disk, and sample N neighbours in each layer."),
    ] = None,
    source: Source = None,
    target: Target = None,
    bipartite: Bipartite = None,
    link_column: LinkColumn = None,
    id_of: IdOf = None,
) -> "Kind":
    """The nodes of one graph. Models: combined, which joins network and boosting; each of those; sage, gcn, gat."""
    options: dict[str, Any] = {"id": id, "features": features, "categorical": categorical, "id_of": id_of}
    options |= {"source": source, "target": target, "bipartite": bipartite, "link_column": link_column}
    if fanout is None:
        return ef.runs.Nodes(edges, nodes, label, directed=directed, edge_features=edge_features, **options)
    try:
        counts = [int(count) for count in fanout.split(",")]
    except ValueError:
        raise typer.BadParameter("expected a number for each layer, such as 10,10", param_hint="--fanout") from None
    return ef.runs.SampledNodes(edges, nodes, label, directed=directed, fanout=counts, **options)


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["links"]))
@trains
def links(
    edges: Edges,
    nodes: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of the nodes' features.")] = None,
    id: Ids = None,
    features: Features = None,
    categorical: Categorical = None,
    source: Source = None,
    target: Target = None,
    bipartite: Bipartite = None,
    link_column: LinkColumn = None,
    id_of: IdOf = None,
) -> "Kind":
    """Which pairs of nodes are linked. Models: gcn, sage, gat."""
    options: dict[str, Any] = {"source": source, "target": target, "bipartite": bipartite, "link_column": link_column}
    return ef.runs.Links(edges, nodes, id, features, categorical=categorical, id_of=id_of, **options)


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["graphs"]))
@trains
def graphs(path: Annotated[Path, typer.Argument(help="A TU folder or zip, or a file in GIN's format.")]) -> "Kind":
    """Whole graphs. Models: gin, dmpnn."""
    return ef.runs.Graphs(path)


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["molecules"]))
@trains
def molecules(
    file: Annotated[Path, typer.Argument(help="A table, a .smi or an SDF file.")],
    target: Labels,
    smiles: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN...", help="The molecules, such as a solute and a solvent.", show_default="smiles"),
    ] = None,
    features: MoreFeatures = None,
    categorical: Categorical = None,
    keep_salts: Annotated[
        bool, typer.Option("--keep-salts", help="Read salts as drawn, not as their neutral parents.")
    ] = False,
    id: RowIds = None,
) -> "Kind":
    """Molecules. Models: combined, which joins attentive, kernel and trees; each of those; dmpnn, gilmer, gin."""
    return ef.runs.Molecules(
        file, target, smiles or "smiles", keep_salts, id=id, features=features, categorical=categorical
    )


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["texts"]))
@trains
def texts(
    file: Annotated[Path, typer.Argument(help="A table.")],
    label: Labels,
    text: Annotated[str, typer.Option(metavar="COLUMN", help="The texts.")] = "text",
    features: MoreFeatures = None,
    categorical: Categorical = None,
    words: Annotated[
        str | None,
        typer.Option(
            metavar="SOURCE",
            help="Word features: learned, a file of vectors, or an encoder's name or folder.",
            show_default="an encoder if edgefuse's text extra is installed",
        ),
    ] = None,
    id: RowIds = None,
) -> "Kind":
    """Texts. Models: combined, which joins texting and linear; each of those; mpad."""
    return ef.runs.Texts(file, text, label, words, id=id, features=features, categorical=categorical)
