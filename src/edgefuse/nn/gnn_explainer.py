"""Which edges and which features a prediction rests on, by GNNExplainer (Ying et al., arXiv 1903.03894)."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import trange

from edgefuse.graphs.relations import EID, NID
from edgefuse.graphs.structure import Graph
from edgefuse.nn.inputs import check_option
from edgefuse.nn.shapley import edge_and_feature_effects

Masks = dict[Any, Tensor]  # by type of node, or of edge
MaskedLogits = Callable[[Masks, Masks], Tensor]  # one row of them, from masks of the columns and of the edges


class GNNExplainer(nn.Module):
    """Learns masks in (0, 1), M over the edges and F over the feature columns, under which `model` keeps its answer.

    For `num_epochs` steps of Adam at the rate `lr`, with H for the mean entropy, it minimises

        −log p(the predicted class) + alpha1 ΣM + alpha2 H(M) + beta1 mean(F) + beta2 H(F)

    `model(graph, feat, eweight=M)` must give logits, and multiply its messages by M [E], which it may also be called
    without. It can be a function, and `weight_name` renames `eweight`. `num_hops` is how far it sees. Its weights,
    gradients and mode are left as they were. `log` shows a progress bar on a terminal.

    With `method="shapley"`, F and M are signed effects, found as `edgefuse explain` finds them: each column's and
    edge's share in the log odds of the predicted class, or in the output if that is one number. No gradient is needed.

    >>> g, x, layer = ef.graph(([1, 2, 3], [0, 0, 1])), torch.randn(4, 5), ef.nn.GraphConv(5, 2)
    >>> explainer = ef.nn.GNNExplainer(layer, num_hops=1, num_epochs=5, weight_name="edge_weight")
    >>> node, part, columns, edges = explainer.explain_node(0, g, x)
    >>> part.edata[ef.EID].tolist(), edges.shape, columns.shape
    ([0, 1], torch.Size([2]), torch.Size([5]))
    """

    def __init__(
        self,
        model: Callable[..., Any],
        num_hops: int,
        lr: float = 0.01,
        num_epochs: int = 100,
        *,
        alpha1: float = 0.005,
        alpha2: float = 1.0,
        beta1: float = 1.0,
        beta2: float = 0.1,
        log: bool = True,
        weight_name: str = "eweight",
        method: str = "masks",
    ) -> None:
        super().__init__()
        check_option(("masks", "shapley"), method, "method")
        self.model, self.num_hops, self.lr, self.num_epochs = model, num_hops, lr, num_epochs
        self.alpha1, self.alpha2, self.beta1, self.beta2 = alpha1, alpha2, beta1, beta2
        self.log, self.weight_name, self.method = log, weight_name, method

    def explain_node(self, node_id: int, graph: Graph, feat: Tensor, **kwargs: Any) -> tuple[Tensor, Graph, Any, Any]:
        """(the node's new id, the subgraph within `num_hops` of it, F [columns], M [the subgraph's edges]).

        `kwargs` go to the model. Of a tensor with a row for each node or edge, it gets those of the subgraph.
        """
        part, new_id = graph.khop_in_subgraph(node_id, self.num_hops)
        rows = {graph.num_edges(): part.edata[EID], graph.num_nodes(): part.ndata[NID]}
        options = {
            name: value[rows[len(value)]] if isinstance(value, Tensor) and value.dim() and len(value) in rows else value
            for name, value in kwargs.items()
        }
        return new_id, part, *self._explain(part, feat[part.ndata[NID]], lambda logits: logits[new_id], options)

    def explain_graph(self, graph: Graph, feat: Any, **kwargs: Any) -> tuple[Any, Any]:
        """(F [columns], M [edges]) for a model that gives the graph's logits, [1, classes]. `kwargs` go to it."""
        return self._explain(graph, feat, lambda logits: logits[:1], kwargs)

    def _explain(self, g: Graph, feat: Any, pick: Callable[[Any], Tensor], options: dict[str, Any]) -> tuple[Any, Any]:
        """`pick` takes the one row of logits from the model's result."""
        is_typed = isinstance(feat, Mapping)
        features = {ntype: rows.detach() for ntype, rows in (feat if is_typed else {None: feat}).items()}

        def as_given(by_type: Masks) -> Any:
            return by_type if is_typed else next(iter(by_type.values()))

        def masked_logits(columns: Masks, edges: Masks) -> Tensor:
            masked = {ntype: rows * columns[ntype] for ntype, rows in features.items()}
            return pick(self.model(g, as_given(masked), **{self.weight_name: as_given(edges)}, **options))

        with _evaluating(self), torch.no_grad():
            answer = pick(self.model(g, as_given(features), **options)).argmax(-1)
            find = self._learned_masks if self.method == "masks" else _shapley_effects
            columns, edges = find(g, features, masked_logits, answer)
        return as_given(columns), as_given(edges)

    def _learned_masks(self, g: Graph, features: Masks, logits: MaskedLogits, answer: Tensor) -> tuple[Masks, Masks]:
        columns, edges = _first_logits(g, features)
        learned = [*columns.values(), *edges.values()]
        optimiser = torch.optim.Adam(learned, self.lr)
        with torch.enable_grad():
            for _ in trange(self.num_epochs, desc="Explaining", leave=False, disable=None if self.log else True):
                column_masks, edge_masks = _masks(columns), _masks(edges)
                loss = nn.functional.cross_entropy(logits(column_masks, edge_masks), answer)
                for mask in edge_masks.values():
                    loss = loss + self.alpha1 * mask.sum() + self.alpha2 * _entropy(mask)
                for mask in column_masks.values():
                    loss = loss + self.beta1 * mask.mean() + self.beta2 * _entropy(mask)
                optimiser.zero_grad()
                loss.backward(inputs=learned)
                optimiser.step()
        return _masks(columns), _masks(edges)


class HeteroGNNExplainer(GNNExplainer):
    """`GNNExplainer` for a typed graph. Features, F and nodes' logits are dicts by type, and M is one by relation."""

    def explain_node(  # type: ignore[override]
        self, ntype: str, node_id: int, graph: Graph, feat: Mapping[str, Tensor], **kwargs: Any
    ) -> tuple[Tensor, Graph, Masks, Masks]:
        """As for `GNNExplainer`, for a node of `ntype`. Of the `kwargs`, dicts of tensors by type are cut down too."""
        part, new_ids = graph.khop_in_subgraph({ntype: node_id}, self.num_hops)
        rows: Masks = {own: part.nodes[own].data[NID] for own in part.ntypes}
        rows |= {own: part.edges[own].data[EID] for own in part.canonical_etypes}

        def cut(value: Any) -> Any:
            is_by_type = isinstance(value, Mapping) and value.keys() <= rows.keys()
            return {key: own[rows[key]] for key, own in value.items()} if is_by_type else value

        def pick(logits: Any) -> Tensor:
            return (logits[ntype] if isinstance(logits, Mapping) else logits)[new_ids[ntype]]

        options = {name: cut(value) for name, value in kwargs.items()}
        return new_ids[ntype], part, *self._explain(part, cut(feat), pick, options)


def _shapley_effects(g: Graph, features: Masks, logits: MaskedLogits, answer: Tensor) -> tuple[Masks, Masks]:
    like, label = next(iter(features.values())), int(answer)
    widths = {ntype: rows.shape[-1] for ntype, rows in features.items()}
    sizes = {etype: own.num_edges for etype, own, _ in g.relations}

    def by_type(values: np.ndarray, counts: Mapping[Any, int], dtype: torch.dtype = like.dtype) -> Masks:
        parts = torch.from_numpy(values).to(like.device, dtype).split(list(counts.values()))
        return dict(zip(counts, parts, strict=True))

    def log_odds(edges: np.ndarray, columns: np.ndarray) -> float:
        row = logits(by_type(columns, widths), by_type(edges, sizes)).flatten().double()
        others = torch.cat([row[:label], row[label + 1 :]])
        return float(row[label] - others.logsumexp(0) if len(others) else row[label])

    no_groups = np.empty((0, sum(sizes.values())), int)
    of_edges, of_columns = edge_and_feature_effects(log_odds, no_groups, sum(widths.values()))
    exact = torch.promote_types(like.dtype, torch.float32)  # the features may be whole numbers
    return by_type(of_columns, widths, exact), by_type(of_edges, sizes, exact)


def _first_logits(g: Graph, features: Masks) -> tuple[Masks, Masks]:
    """Of the masks of the columns and of the edges, which start near a half."""
    like = next(iter(features.values()))

    def drawn(count: int, spread: float) -> Tensor:
        return (spread * torch.randn(count, dtype=like.dtype, device=like.device)).requires_grad_()

    columns = {ntype: drawn(rows.shape[-1], 0.1) for ntype, rows in features.items()}
    return columns, {
        etype: drawn(own.num_edges, 2 / math.sqrt(max(own.num_sources + own.num_targets, 1)))
        for etype, own, _ in g.relations
    }


def _masks(logits: Masks) -> Masks:
    return {key: own.sigmoid() for key, own in logits.items()}


def _entropy(mask: Tensor) -> Tensor:
    tiny = 1e-15  # keeps the gradient finite at 0 and 1
    return -(mask * (mask + tiny).log() + (1 - mask) * (1 - mask + tiny).log()).sum() / max(len(mask), 1)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
