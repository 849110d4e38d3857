"""The GAT made of DGL's or PyG's layers, and a task that spares it the nodes that can't reach the loss."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.data import LabelledGraph
from edgefuse.models import GAT
from edgefuse.nn import GATConv
from edgefuse.nn.sparse import dense
from edgefuse.training import Metrics

warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


@dataclass(frozen=True, eq=False)
class Block:
    """All the edges into some nodes, the targets, which are the first of the sources."""

    edges: Tensor  # [2, E], as positions in `sources`
    sources: Tensor  # ids in the whole graph
    num_targets: int

    @classmethod
    def into(cls, targets: Tensor, all_edges: Tensor) -> "Block":
        edges = all_edges[:, torch.isin(all_edges[1], targets)]
        senders = edges[0].unique()
        sources = torch.cat([targets, senders[~torch.isin(senders, targets)]])
        ids, positions = sources.sort()
        return cls(positions[torch.searchsorted(ids, edges)], sources, len(targets))

    @cached_property
    def for_dgl(self) -> Any:
        """A plain graph: on a block of its own, DGL's layer would slice its input, which a CSR matrix can't bear."""
        return _dgl().graph(tuple(self.edges), num_nodes=len(self.sources))


class TwoHops:
    """`NodeClassification` for two layers, which see only the edges within two hops of a split's nodes."""

    def __init__(self, data: LabelledGraph, device: str) -> None:
        edges = torch.stack(data.graph.remove_self_loop().add_self_loop().edges()).to(device)
        features, labels = dense(data.features).to(device), data.labels.to(device)
        self._splits = {}
        for name, chosen in data.splits.items():
            nodes = torch.arange(len(labels))[chosen].to(device)
            last = Block.into(nodes, edges)
            first = Block.into(last.sources, edges)
            self._splits[name] = (first, last, features[first.sources].to_sparse_csr()), labels[nodes]

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        inputs, labels = self._splits["train"]
        yield F.cross_entropy(model(*inputs), labels)

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        inputs, labels = self._splits[split]
        logits = model(*inputs)
        accuracy = (logits.argmax(1) == labels).double().mean()
        return {"accuracy": float(accuracy), "loss": float(F.cross_entropy(logits, labels))}


class PeerGAT(nn.Module):
    """Starts from the weights of our two-layer `model`, and has its three dropouts, with PyTorch's masks."""

    def __init__(self, model: GAT, peer: str) -> None:
        super().__init__()
        self.hidden, self.output = LAYERS[peer](model.hidden), LAYERS[peer](model.output)
        self.dropout = nn.Dropout(model.hidden.feat_drop.p)

    def forward(self, first: Block, last: Block, words: Tensor) -> Tensor:
        """`words` is a CSR matrix. A zero stays zero under dropout, so only the stored values need a mask."""
        kept = self.dropout(words.values())
        x = torch.sparse_csr_tensor(
            words.crow_indices(), words.col_indices(), kept, words.shape, check_invariants=False
        )
        h = F.elu(self.hidden(first, x.to_dense() if self.training else x)).flatten(1)
        return self.output(last, self.dropout(h)).mean(1)


class _Layer(nn.Module, ABC):
    """Neither peer's layer can drop the rows that it sends, so a hook does, once the layer has scored them."""

    def __init__(self, ours: GATConv, conv: nn.Module, names: tuple[str, str, str, str]) -> None:
        super().__init__()
        conv.load_state_dict(dict(zip(names, (ours.fc.weight, ours.attn_l, ours.attn_r, ours.bias), strict=True)))
        self.conv: Any = conv
        self.message_drop = nn.Dropout(ours.message_drop.p)

    @abstractmethod
    def forward(self, block: Block, h: Tensor) -> Tensor:
        """From [sources, in_feats] to [targets, heads, out_feats]."""


class _DglLayer(_Layer):
    def __init__(self, ours: GATConv) -> None:
        widths = ours.fc.in_features, ours.out_feats, ours.num_heads
        conv = _dgl().nn.GATConv(*widths, attn_drop=ours.attn_drop.p, allow_zero_in_degree=True)
        super().__init__(ours, conv, ("fc.weight", "attn_l", "attn_r", "bias"))

    def forward(self, block: Block, h: Tensor) -> Tensor:
        def drop_messages(*_: object) -> None:
            block.for_dgl.srcdata["ft"] = self.message_drop(block.for_dgl.srcdata["ft"])

        with self.conv.attn_drop.register_forward_pre_hook(drop_messages):
            return self.conv(block.for_dgl, h)[: block.num_targets]


class _PygLayer(_Layer):
    def __init__(self, ours: GATConv) -> None:
        from torch_geometric.nn import GATConv as PygConv

        widths = ours.fc.in_features, ours.out_feats, ours.num_heads
        conv = PygConv(*widths, dropout=ours.attn_drop.p, add_self_loops=False)
        super().__init__(ours, conv, ("lin.weight", "att_src", "att_dst", "bias"))

    def forward(self, block: Block, h: Tensor) -> Tensor:
        def drop_messages(_: nn.Module, inputs: tuple[Tensor, Any, dict[str, Any]]) -> tuple[Any, ...]:
            edges, size, rows = inputs
            sent, received = rows["x"]
            return edges, size, rows | {"x": (self.message_drop(sent), received)}

        with self.conv.register_propagate_forward_pre_hook(drop_messages):
            return self.conv(h, block.edges)[: block.num_targets].unflatten(1, (self.conv.heads, -1))


LAYERS = {"dgl": _DglLayer, "pyg": _PygLayer}


def _dgl() -> Any:
    from benchmarks import peers  # slow to import, and most rows don't need it

    return peers.dgl()
