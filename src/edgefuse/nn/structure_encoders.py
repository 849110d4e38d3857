"""What tells a graph transformer about the graph: features for its nodes, and biases for its attention."""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.nn.dense import Linear
from edgefuse.nn.inputs import check_option


class DegreeEncoder(nn.Module):
    """Learned rows for degrees, as in Graphormer (arXiv 2106.05234): [graphs, n] to [graphs, n, embedding_dim].

    Degrees above `max_degree` count as that, and 0 gives zeros. For the `direction` "both", in place of "in" or "out",
    the input is the in-degrees stacked on the out-degrees, [2, graphs, n], and their rows are added.
    """

    def __init__(self, max_degree: int, embedding_dim: int, direction: str = "both") -> None:
        super().__init__()
        self.max_degree, self.direction = max_degree, check_option(("in", "out", "both"), direction, "direction")
        if direction == "both":
            self.encoder1, self.encoder2 = (nn.Embedding(max_degree + 1, embedding_dim, padding_idx=0) for _ in "io")
        else:
            self.encoder = nn.Embedding(max_degree + 1, embedding_dim, padding_idx=0)

    def forward(self, degrees: Tensor) -> Tensor:
        degrees = degrees.clamp(0, self.max_degree)
        if self.direction != "both":
            return self.encoder(degrees)
        incoming, outgoing = degrees
        return self.encoder1(incoming) + self.encoder2(outgoing)


class SpatialEncoder(nn.Module):
    """A learned bias for each distance of `shortest_dist`: [graphs, n, n] to [graphs, n, n, num_heads].

    Distances above `max_dist` count as that, and -1 gives zeros.
    """

    def __init__(self, max_dist: int, num_heads: int = 1) -> None:
        super().__init__()
        self.max_dist, self.num_heads = max_dist, num_heads
        self.embedding_table = nn.Embedding(max_dist + 2, num_heads, padding_idx=0)

    def forward(self, dist: Tensor) -> Tensor:
        return self.embedding_table(dist.clamp(-1, self.max_dist) + 1)


class PathEncoder(nn.Module):
    """A bias [graphs, n, n, num_heads] from the edges on the shortest path between two nodes: the mean of w_l·f_l.

    Edge l of a path has the features f_l, of width `feat_dim`. Only the first `max_len` edges count.
    """

    def __init__(self, max_len: int, feat_dim: int, num_heads: int = 1) -> None:
        super().__init__()
        self.max_len, self.feat_dim, self.num_heads = max_len, feat_dim, num_heads
        self.embedding_table = nn.Embedding(max_len * num_heads, feat_dim)

    def forward(self, dist: Tensor, path_data: Tensor) -> Tensor:
        """`dist` is [graphs, n, n], and `path_data` is f, [graphs, n, n, edges, feat_dim], padded with zeros."""
        edges = path_data[:, :, :, : self.max_len]
        weights = self.embedding_table(torch.arange(edges.shape[3] * self.num_heads, device=dist.device))
        weights = weights.view(edges.shape[3], self.num_heads, self.feat_dim)
        return torch.einsum("bijld,lhd->bijh", edges, weights) / dist.clamp(1, self.max_len).unsqueeze(3)


class SpatialEncoder3d(nn.Module):
    """A bias [graphs, n, n, num_heads] from distances in space, as in Transformer-M (arXiv 2210.01765).

    It is a two-layer network of `num_kernels` learned Gaussians of γ |r_i − r_j| + β, where γ and β are learned for the
    types of both nodes. Those are below `max_node_type`, and -1 marks padding.
    """

    def __init__(self, num_kernels: int, num_heads: int = 1, max_node_type: int = 100) -> None:
        super().__init__()
        self.num_kernels, self.num_heads, self.max_node_type = num_kernels, num_heads, max_node_type
        self.means, self.stds = (nn.Parameter(3 * torch.rand(num_kernels)) for _ in "ms")
        self.linear_layer_1, self.linear_layer_2 = Linear(num_kernels, num_kernels), Linear(num_kernels, num_heads)
        self.gamma, self.beta = (nn.Embedding(2 * max_node_type + 3, 1, padding_idx=0) for _ in "gb")
        nn.init.ones_(self.gamma.weight)
        nn.init.zeros_(self.beta.weight)

    def forward(self, coord: Tensor, node_type: Tensor | None = None) -> Tensor:
        """`coord` is r, [graphs, n, 3], and `node_type` is [graphs, n]. Without it, all pairs share γ and β."""
        firsts = seconds = coord.new_zeros(1, dtype=torch.int64)
        if node_type is not None:
            firsts, seconds = node_type.unsqueeze(2) + 2, node_type.unsqueeze(1) + self.max_node_type + 3
        gamma, beta = (table(firsts) + table(seconds) for table in (self.gamma, self.beta))
        widths = self.stds.abs() + 0.01
        deviations = (gamma * torch.cdist(coord, coord).unsqueeze(3) + beta - self.means) / widths
        gaussians = torch.exp(-0.5 * deviations.square()) / (math.sqrt(2 * math.pi) * widths)
        return self.linear_layer_2(F.gelu(self.linear_layer_1(gaussians)))


class LapPosEncoder(nn.Module):
    """Node features [N, dim] from the `k` eigenvectors and eigenvalues of `lap_pe`, as in GraphGPS (arXiv 2205.12454).

    Each pair (entry, eigenvalue), after a BatchNorm with `batch_norm`, goes through `num_layer` layers: of a
    "Transformer" with `n_head` heads, or of a "DeepSet", which treats each apart. Their sum then goes through
    `num_post_layer` more. A NaN marks an eigenvalue that is padding.
    """

    def __init__(
        self,
        model_type: str,
        num_layer: int,
        k: int,
        dim: int,
        n_head: int = 1,
        batch_norm: bool = False,
        num_post_layer: int = 0,
    ) -> None:
        super().__init__()
        self.model_type = check_option(("Transformer", "DeepSet"), model_type, "model_type")
        self.pe_encoder: nn.Module
        if model_type == "Transformer":
            layer = nn.TransformerEncoderLayer(dim, n_head, batch_first=True)
            self.linear = Linear(2, dim)
            self.pe_encoder = nn.TransformerEncoder(layer, num_layer, enable_nested_tensor=False)
        else:
            first, *rest = _layers(2, dim, num_layer)
            self.linear, self.pe_encoder = first, nn.Sequential(*rest)
        self.raw_norm = nn.BatchNorm1d(k) if batch_norm else None
        self.post_mlp = nn.Sequential(*_layers(dim, dim, num_post_layer)) if num_post_layer else None

    def forward(self, eigvals: Tensor, eigvecs: Tensor) -> Tensor:
        """Both are [N, k]."""
        pairs, is_padding = torch.stack([eigvecs, eigvals], 2).to(next(self.parameters()).dtype), eigvals.isnan()
        pairs = pairs.masked_fill(pairs.isnan(), 0)
        rows = self.linear(pairs if self.raw_norm is None else self.raw_norm(pairs))
        masks = {"src_key_padding_mask": is_padding} if self.model_type == "Transformer" else {}
        out = self.pe_encoder(rows, **masks).masked_fill(is_padding.unsqueeze(2), 0).sum(1)
        return out if self.post_mlp is None else self.post_mlp(out)


def _layers(in_width: int, width: int, count: int) -> list:
    """`count` Linears, each with a ReLU. The hidden ones are twice as wide."""
    widths = [in_width, *[2 * width] * (count - 1), width]
    return [part for pair in itertools.pairwise(widths) for part in (Linear(*pair), nn.ReLU())]
