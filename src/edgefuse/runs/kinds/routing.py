"""When a plain graph needs the kinds for typed ones: for a split by date, or because it is too large to pass whole."""

from dataclasses import fields, replace
from itertools import accumulate

from edgefuse.formats.edges.detection import graph_format
from edgefuse.formats.files import as_file
from edgefuse.runs.forecasts import NETWORK
from edgefuse.runs.kind import Kind, as_list
from edgefuse.runs.kinds.edge_features import edge_columns, listed_columns
from edgefuse.runs.kinds.edge_file import OnEdges
from edgefuse.runs.kinds.link_marks import LinkMarks
from edgefuse.runs.kinds.links import Links
from edgefuse.runs.kinds.sampled import SampledNodes
from edgefuse.runs.kinds.typed.base import OnTypedGraph
from edgefuse.runs.kinds.typed.edge_tables import EdgeTable
from edgefuse.runs.kinds.typed.files import NO_DATE
from edgefuse.runs.kinds.typed.links import TypedLinks
from edgefuse.runs.kinds.typed.nodes import TypedNodes
from edgefuse.runs.notes import log
from edgefuse.runs.settings import COMBINED, Settings

MOST_EDGES = 2_000_000  # that a network passes over whole


def suited(kind: Kind, settings: Settings) -> tuple[Kind, Settings]:
    """The kind that can do what `settings` ask, and the settings with its usual split."""
    if isinstance(kind, OnEdges) and kind.edges and _needs_types(kind, settings):
        kind = _typed(kind)
    if isinstance(kind, Links) and listed_columns(kind.edge_features) and not settings.members(kind):
        raise ValueError("--edge-features has no effect, since only boosting learns from them; leave out --model")
    if not isinstance(kind, OnTypedGraph):
        return kind, settings
    if kind.fanout and settings.layers not in (None, len(kind.fanout)):
        raise ValueError(f"--fanout has a number for each layer, so --layers can't be {settings.layers}")
    if not (settings.makes_split or settings.split_column or settings.folds):
        settings = replace(settings, split_date=kind.usual_split_date())
    return replace(kind, date=settings.split_date), settings


def _needs_types(kind: OnEdges, settings: Settings) -> bool:
    if settings.split_date:
        return True
    if kind.edge_time:
        raise ValueError(NO_DATE)
    file, takes_model = as_file(kind.edges), settings.model_name in (COMBINED, NETWORK, *OnTypedGraph.members)
    if not takes_model or getattr(kind, "directed", False) or not file.is_file() or graph_format(file):
        return False
    table = EdgeTable.open(kind.edges, kind.source, kind.target)
    if isinstance(kind, SampledNodes):  # whose own model knows no edge features
        chosen = kind.edge_features and as_list(kind.edge_features)
        top = table.top.select(table.further)
        return bool(edge_columns(top, chosen, [LinkMarks(top, kind.link_column, False, kind.missing).column]))
    if is_large := any(count > MOST_EDGES for count in accumulate(map(len, table.chunks()))):
        log.warning(f"There are over {MOST_EDGES:,} edges, so they stay on disk, and neighbours are sampled.")
    return is_large


def _typed(kind: OnEdges) -> OnTypedGraph:
    if getattr(kind, "directed", False):
        raise ValueError("with --split-date, an edge's direction is always a feature; leave out --directed")
    typed = TypedLinks if isinstance(kind, Links) else TypedNodes
    return typed(**{field.name: getattr(kind, field.name) for field in fields(typed) if hasattr(kind, field.name)})
