"""`edgefuse train`: a command for each kind of data."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import edgefuse as ef
from edgefuse.cli.graph_options import Categorical, EdgeFiles, GraphOptions, NodeFiles
from edgefuse.cli.help import examples
from edgefuse.cli.options import trains
from edgefuse.cli.parsing import OptionsAnywhere, SeveralValues

if TYPE_CHECKING:
    from edgefuse.runs import Kind

EXAMPLES = {
    "molecules": "train molecules solubility.csv --smiles smiles --target logS --out run",
    "texts": "train texts reviews.csv --text review --label stars --out run",
    "nodes": "train nodes --edges citations.csv --nodes papers.csv --label topic --out run",
    "edges": "train edges --edges payments.csv --nodes users.csv merchants.csv --label fraud --out run",
    "links": "train links --edges friends.csv --out run",
    "graphs": "train graphs MUTAG.zip --out run",
}

app = typer.Typer(
    cls=OptionsAnywhere,
    subcommand_metavar="[KIND] [ARGS]...",
    epilog=examples(*EXAMPLES.values(), "train --dataset esol"),
)

Labels = Annotated[list[str], typer.Option(metavar="COLUMN...", help="What to predict: classes or numbers.")]
RowIds = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="Shown in place of line numbers.", show_default="one named like id or name"),
]
MoreFeatures = Annotated[list[str] | None, typer.Option(metavar="COLUMN...", help="More to predict from, such as pH.")]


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
    edges: EdgeFiles,
    nodes: Annotated[list[Path], typer.Option(metavar="FILE...", help="A table for each kind of node.")],
    label: Labels,
    graph: GraphOptions,
    directed: Annotated[bool, typer.Option("--directed", help="Send messages only along the edges.")] = False,
) -> "Kind":
    """The nodes of a graph. Models: combined, which joins network and boosting; each of those; sage, gcn, gat."""
    if graph.is_typed(edges, nodes):
        if directed:
            raise typer.BadParameter("with several files, direction is always a feature", param_hint="--directed")
        return ef.runs.TypedNodes(edges, nodes, label, **graph.typed())
    if graph.fanout is None:
        return ef.runs.Nodes(edges[0], nodes[0], label, directed=directed, **graph.plain())
    return ef.runs.SampledNodes(edges[0], nodes[0], label, directed=directed, fanout=graph.fanouts(), **graph.plain())


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["edges"]))
@trains
def edges(edges: EdgeFiles, label: Labels, graph: GraphOptions, nodes: NodeFiles = None) -> "Kind":
    """Labelled edges, such as transactions. Models: combined, which joins network and boosting; each of those."""
    return ef.runs.Edges(edges, nodes, label, **graph.typed())


@app.command(cls=SeveralValues, epilog=examples(EXAMPLES["links"]))
@trains
def links(edges: EdgeFiles, graph: GraphOptions, nodes: NodeFiles = None) -> "Kind":
    """Which pairs of nodes are linked. Models: combined, which joins gcn and boosting; each of those; sage, gat."""
    if graph.is_typed(edges, nodes or ()) or graph.fanout:
        return ef.runs.TypedLinks(edges, nodes, **graph.typed())
    return ef.runs.Links(edges[0], nodes[0] if nodes else None, **graph.plain())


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
