"""The options of the commands that train on one graph, declared once."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from edgefuse.cli.options import unwrapped

EdgeFiles = Annotated[list[Path], typer.Option(metavar="FILE...", help="Edge lists, or files such as GraphML.")]
NodeFiles = Annotated[list[Path] | None, typer.Option(metavar="FILE...", help="A table for each kind of node.")]

_columns = partial(typer.Option, metavar="COLUMN...")
_edges = partial(_columns, rich_help_panel="Reading the edges")
Names = list[str] | None
Categorical = Annotated[Names, _columns(help="Features whose numbers are names.")]
Bipartite = Annotated[
    bool | None,
    _edges("--bipartite/--no-bipartite", metavar=None, help="Whether the same id at the two ends means two nodes."),
]
Source = Annotated[str | None, _edges(metavar="COLUMN", help="The edges' first ends, by name or position.")]
Target = Annotated[str | None, _edges(metavar="COLUMN", help="Their second ends.")]


@dataclass(frozen=True)
class GraphOptions:
    id: Annotated[Names, _columns(help="The nodes' ids.", show_default="id, or the first")] = None
    features: Annotated[Names, _columns(help="The nodes' columns to learn from.", show_default="all the others")] = None
    edge_features: Annotated[Names, _columns(help="The edges' columns to learn from, or none.", show_default="all")] = (
        None
    )
    categorical: Categorical = None
    fanout: Annotated[
        str | None,
        typer.Option(metavar="N,N...", help="Keep the graph on disk, and sample N neighbours in each layer."),
    ] = None
    source: Annotated[Names, _edges(help="The first ends, by name or position, in each file that needs it.")] = None
    target: Annotated[Names, _edges(help="The second ends.")] = None
    edge_time: Annotated[Names, _edges(help="When each edge came about, or none.", show_default="the dates")] = None
    kinds: Annotated[Names, _edges(metavar="COLUMN=KIND...", help="The ends' kinds of node, as in sender=user.")] = None
    bipartite: Bipartite = None
    link_column: Annotated[
        str | None, _edges(metavar="COLUMN", help="Has 0, false or no for pairs without a link; none if all are links.")
    ] = None
    id_of: Annotated[
        str | None, _edges(metavar="KIND", help="With two kinds of node, the one that the table describes.")
    ] = None

    def is_typed(self, edges: Sequence[Path], nodes: Sequence[Path]) -> bool:
        return len(edges) > 1 or len(nodes) > 1 or bool(self.kinds)

    def typed(self) -> dict[str, Any]:
        return asdict(self) | {"fanout": None if self.fanout is None else self.fanouts()}

    def plain(self) -> dict[str, Any]:
        """For one file of edges and one of nodes."""
        options = {name: value for name, value in asdict(self).items() if name not in ("fanout", "kinds")}
        for name in ("id", "source", "target"):
            if len(values := options[name] or ()) > 1:
                raise typer.BadParameter(
                    f"it takes one value for each file, and got {len(values)}", param_hint=f"--{name}"
                )
            options[name] = unwrapped(values)
        return options

    def fanouts(self) -> list[int]:
        try:
            return [int(count) for count in str(self.fanout).split(",")]
        except ValueError:
            raise typer.BadParameter("expected a number for each layer, such as 10,10", param_hint="--fanout") from None
