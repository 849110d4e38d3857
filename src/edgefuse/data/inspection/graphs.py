"""Describing one graph, or a set of them."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from edgefuse.data.converters import to_scipy
from edgefuse.data.edges import NamedGraph
from edgefuse.data.inspection.findings import Description, commonest, counted, gaps_and_distinct, problem, spread
from edgefuse.data.labelled import LabelledGraphs
from edgefuse.formats.files import excerpt
from edgefuse.graphs.structure import Graph


def describe_graph(graph: NamedGraph) -> Description:
    from scipy.sparse.csgraph import connected_components

    ids = graph.own_ids
    ndata = {name: values for name, values in graph.ndata.items() if name != "id"}
    structure = _describe_structure(graph)
    problems = structure.pop("problems")
    problems += _doubts_about(ids.tolist()) if ids.dtype == object else []
    return {
        **structure,
        "components": int(connected_components(to_scipy(graph), connection="weak")[0]),
        "ids": "names" if ids.dtype == object else "numbers",
        "kinds_of_node": list(graph.kinds or ()),
        "node_data": _describe_fields(ndata, graph.node_categories),
        "edge_data": _describe_fields(graph.edata, graph.edge_categories),
        "problems": problems,
    }


def _doubts_about(ids: list[str]) -> list[Description]:
    doubts = []
    if twins := len(ids) - len({name.casefold().lstrip("0") for name in ids}):
        doubts.append(f"{counted(twins, 'id')} like another but for letter case or leading zeros")
    if 0 < 10 * len(words := [name for name in ids if not name.isdigit()]) < len(ids):
        doubts.append(f"the ids are numbers but for {len(words):,}, such as {excerpt(words[0])}")
    return list(map(problem, doubts))


def describe_set(data: LabelledGraphs) -> Description:
    whole = data.graphs.batch()
    sizes = {"nodes_per_graph": whole.batch_num_nodes().numpy(), "edges_per_graph": whole.batch_num_edges().numpy()}
    structure = _describe_structure(whole)
    problems = structure.pop("problems")
    if edgeless := int((sizes["edges_per_graph"] == 0).sum()):
        problems.append(problem(f"{counted(edgeless, 'graph')} without an edge"))
    ndata, edata = ({name: x for name, x in frame.items() if name != "feat"} for frame in (whole.ndata, whole.edata))
    return {
        "graphs": len(data.graphs),
        "classes": dict(zip(data.classes, data.labels[data.labels >= 0].bincount().tolist(), strict=True)),
        "folds": len(data.folds),
        **{name: spread(counts) for name, counts in sizes.items()},
        **structure,
        "node_data": _describe_fields(ndata, {}),
        "edge_data": _describe_fields(edata, {}),
        "problems": problems,
    }


def _describe_structure(graph: Graph) -> Description:
    sources, targets = (side.numpy() for side in graph.edges())
    ins, outs = (np.bincount(side, minlength=graph.num_nodes()) for side in (targets, sources))
    pairs = to_scipy(graph).astype(bool)
    faults = {
        "self_loops": (int((sources == targets).sum()), "self loop"),
        "repeated_edges": (graph.num_edges() - pairs.nnz, "repeated edge"),
        "isolated_nodes": (int((ins + outs == 0).sum()), "isolated node"),
    }
    return {
        "nodes": graph.num_nodes(),
        "edges": graph.num_edges(),
        "edges_without_reverse": pairs.nnz - pairs.multiply(pairs.T).nnz,
        **{name: count for name, (count, _) in faults.items()},
        "in_degree": spread(ins),
        "out_degree": spread(outs),
        "problems": [problem(counted(count, noun)) for count, noun in faults.values() if count],
    }


def _describe_fields(fields: Mapping[str, Tensor], categories: Mapping[str, list[str]]) -> list[Description]:
    return [{"name": name} | _describe_field(x.numpy(), categories.get(name)) for name, x in fields.items()]


def _describe_field(values: np.ndarray, categories: list[str] | None) -> Description:
    if categories is not None:
        missing, *counts = np.bincount(values + 1, minlength=len(categories) + 1).tolist()
        often = commonest(zip(categories, counts, strict=True))
        return {"type": "text", "missing": missing, "distinct": len(categories), "commonest": often}
    kind = "number" if values.ndim == 1 else counted(values.shape[1], "number")
    return {"type": kind, **gaps_and_distinct(values), **spread(values + 0)}  # adding 0 makes numbers of booleans
