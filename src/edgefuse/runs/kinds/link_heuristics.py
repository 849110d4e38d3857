"""A pair of a plain graph as the trees see it: the paths between its nodes, their edges, and how alike they are."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from edgefuse.runs.kinds.listed_edges import ListedEdges, pair_keys
from edgefuse.runs.kinds.typed.profiles import describe_rows
from edgefuse.runs.kinds.typed.relations import (
    AFTER_TRAINING,
    Relation,
    Rows,
    TypedGraph,
    chances,
    is_among,
    sorted_keys,
    turned_by_chance,
)
from edgefuse.runs.members.description import chunks, commonest_columns
from edgefuse.training.links import PairFeed

if TYPE_CHECKING:
    from scipy.sparse import csr_array

KINDS = ("node", "node")
SCORES_AT_ONCE, SLOPE_LINKS = 1 << 23, 4096
MOST_COLUMNS = 8  # of the nodes' features. The others count only in how alike two nodes are


@dataclass(frozen=True, eq=False)
class LinkHeuristics:
    """The links that pass messages come in a random order. A training pair sees those before it, and so not itself."""

    listed: ListedEdges
    passing: np.ndarray  # [links, 2]: the pairs of `listed` that pass messages
    features: csr_array
    with_sides: np.ndarray  # [links, 2], which tell whether sources and targets are apart, as users and items are

    @cached_property
    def graph(self) -> TypedGraph:
        ends, is_passing = self.listed.ends, is_among(pair_keys(self.listed.ends), np.sort(pair_keys(self.passing)))
        times = np.where(is_passing, chances(ends.T), AFTER_TRAINING)
        order = times.argsort(kind="stable")
        turned, values = np.ascontiguousarray(self._turned(ends[order])), self.listed.values[order]
        links = Relation("links", KINDS, self.listed.featuriser, turned, values, times[order], sorted_keys(turned))
        columns = commonest_columns(self.features, MOST_COLUMNS, least_rows=2)
        return TypedGraph({KINDS[0]: self.features[:, columns].toarray()}, [links])

    def describe(self, pairs: np.ndarray, training: np.ndarray) -> np.ndarray:
        """[pairs, any], the same for (u, v) and (v, u). `training` has the positions of those that are trained on."""
        times = np.full(len(pairs), AFTER_TRAINING)
        times[training] = chances(pairs[training].T)
        described = describe_rows(self.graph, Rows(KINDS, self._turned(pairs).T, times))
        return np.column_stack([described, self._cosines(pairs).astype(described.dtype)])

    def _turned(self, pairs: np.ndarray) -> np.ndarray:
        ends = turned_by_chance(pairs.T)
        is_source, is_target = (np.bincount(x, minlength=self.features.shape[0]) > 0 for x in self.with_sides.T)
        if (is_source & is_target).any():
            return ends
        return np.where(is_target[ends[0]] | is_source[ends[1]], ends[::-1], ends)

    def _cosines(self, pairs: np.ndarray) -> np.ndarray:
        x, products = self.features, np.empty(len(pairs))
        for part in chunks(len(pairs), 1 << 14):
            products[part] = (x[pairs[part, 0]] * x[pairs[part, 1]]).sum(1)
        return products / np.sqrt((x * x).sum(1)[pairs].prod(1)).clip(1e-9)


def similar_nodes(model: nn.Module, feed: PairFeed) -> Callable[[np.ndarray, np.ndarray, int], np.ndarray]:
    """For `LinkSearch`: by the products of a `LinkPredictor`'s embeddings, each weighted by its head's mean slope."""
    feed, encoder, head = feed.to(next(model.parameters()).device), *map(model.get_submodule, ("encoder", "head"))
    links = feed.known.links[:: len(feed.known.links) // SLOPE_LINKS + 1]
    with torch.no_grad():
        z = encoder(feed.graph.add_self_loop(), feed.features)
        inputs = replace(feed, pairs=links).embeddings(model, torch.arange(len(links)))
    with torch.enable_grad():
        (slopes,) = torch.autograd.grad(head(inputs.requires_grad_()).diff().sum(), inputs)
    weighted = z * slopes.mean(0)[: z.shape[1]]

    def best(sources: np.ndarray, targets: np.ndarray, count: int) -> np.ndarray:
        others, parts = z[targets].T, chunks(len(sources), SCORES_AT_ONCE // len(targets) + 1)
        found = [(weighted[sources[part]] @ others).topk(min(count, len(targets))).indices for part in parts]
        return targets[torch.cat(found).cpu().numpy()]

    return best
