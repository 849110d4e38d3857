"""Predicting which pairs of nodes are linked. A link has no direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from edgefuse.dataloading.negative_sampler import draw_pairs
from edgefuse.graphs.building.construction import graph
from edgefuse.graphs.structure import Graph
from edgefuse.models.links import common_neighbours, is_among
from edgefuse.nn.sparse import Features
from edgefuse.training.feeds import Device, method_of
from edgefuse.training.progress import Metrics
from edgefuse.training.scores import Weights, ranking_scores
from edgefuse.training.sharing import shared
from edgefuse.training.tasks import Supervised

BATCHES = 10  # in an epoch; so a batch's messages lack at most a tenth of the links
MOST_LINKS = 1 << 16  # in a batch
HITS = (10, 50)
# The baselines. A user and an item share no neighbours, so their popularity takes that place.
SHARED_NEIGHBOURS = "the number of neighbours that the two nodes share"
POPULARITY = "the product of the two nodes' numbers of links"


@dataclass(frozen=True, eq=False)
class KnownLinks:
    """Links on the CPU. An unlinked pair has a node from each of `sides`, such as users and items, or any two."""

    links: Tensor  # [links, 2], each once, and none from a node to itself
    num_nodes: int
    sides: tuple[Tensor, Tensor] | None = None

    def graph(self, without: Tensor | None = None) -> Graph:
        """The graph with an edge each way for each link, except those at the positions `without`."""
        links = self.links
        if without is not None:
            links = links[torch.ones(len(links), dtype=torch.bool).index_fill_(0, without, False)]
        return graph((links.flatten(), links.flip(1).flatten()), num_nodes=self.num_nodes)

    def unlinked_pairs(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Draws [count, 2] pairs that are no links, uniformly. If nearly all pairs are linked, there may be fewer."""
        first, second = self.sides or (torch.arange(self.num_nodes),) * 2

        def nodes(positions: Tensor) -> Tensor:
            return torch.stack([first[positions[:, 0]], second[positions[:, 1]]], 1)

        def is_refused(positions: Tensor) -> Tensor:
            pairs = nodes(positions)
            return (pairs[:, 0] == pairs[:, 1]) | is_among(pair_keys(pairs), self._keys)

        return nodes(draw_pairs((len(first), len(second)), count, is_refused, generator))

    @cached_property
    def _keys(self) -> Tensor:
        return pair_keys(self.links).sort().values


def pair_keys(pairs: Tensor) -> Tensor:
    """A number for each pair, the same for (u, v) and (v, u)."""
    low, high = pairs.aminmax(dim=1)
    return low << 32 | high


@dataclass(frozen=True, eq=False)
class PairFeed:
    """A row is a pair of nodes. The model is called as `model(graph, features, pairs)`."""

    known: KnownLinks  # those that pass messages
    features: Features
    pairs: Tensor  # [rows, 2]
    num_listed: int = 0  # the first rows are a user's, and any others were drawn
    device: Device = "cpu"

    def __len__(self) -> int:
        return len(self.pairs)

    @cached_property
    def graph(self) -> Graph:
        return self.known.graph().to(self.device)

    def to(self, device: Device) -> PairFeed:
        return replace(self, features=self.features.to(device), device=device)

    def outputs(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._pass(model, rows)

    def embeddings(self, model: nn.Module, rows: Tensor) -> Tensor:
        return self._pass(method_of(model, "embed_pairs"), rows)

    def _pass(self, function: Callable[..., Tensor], rows: Tensor) -> Tensor:
        return function(self.graph, self.features, self.pairs[rows].to(self.device))


class LinkPrediction(Supervised):
    """The rows are pairs, with the value 1 for a link and 0 for none. The feed knows the training links alone.

    A batch is some of those links, which are then left out of the messages, and some of the unlinked training pairs
    that the user listed. Where those are fewer, new ones are drawn to make up the number.
    """

    feed: PairFeed

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.feed.known.links):
            raise ValueError("there are too few links: none is left to train on")

    def __len__(self) -> int:
        return min(BATCHES, len(self.feed.known.links))

    def losses(self, model: nn.Module) -> Iterator[Tensor]:
        feed, known = self.feed, self.feed.known
        rows = self.rows("train")
        non_links = feed.pairs[rows[(rows < feed.num_listed) & (self.values[rows, 0] == 0)]]
        for batch, others in zip(self._shuffled(len(known.links)), self._shuffled(len(non_links)), strict=True):
            drawn = known.unlinked_pairs(max(len(batch) - len(others), 0))
            pairs = torch.cat([known.links[batch], non_links[others], drawn]).to(feed.device)
            logits = shared(partial(model, known.graph(without=batch).to(feed.device), feed.features), pairs)
            yield F.cross_entropy(logits, (torch.arange(len(pairs), device=feed.device) < len(batch)).long())

    def _shuffled(self, count: int) -> tuple[Tensor, ...]:
        return torch.randperm(count)[: BATCHES * MOST_LINKS].tensor_split(len(self))

    def metrics(self, model: nn.Module, split: str) -> Metrics:
        rows = self.rows(split)
        outputs = self._outputs(model, rows)
        return self.scores(self.objective.predict(outputs), split) | {"loss": float(self._loss(outputs, rows))}

    def scores(self, predicted: Tensor, split: str) -> Metrics:
        return link_scores(predicted, self.values[self.rows(split), 0] == 1, split)

    @property
    def baseline_name(self) -> str:
        return POPULARITY if self.feed.known.sides else SHARED_NEIGHBOURS

    def baseline(self, split: str) -> Tensor:
        known, pairs = self.feed.known, self.feed.pairs[self.rows(split)]
        if known.sides:
            return as_chances(known.graph().in_degrees()[pairs].prod(1, keepdim=True).double())
        ones = torch.ones(known.num_nodes, 1, dtype=torch.float64)
        return as_chances(common_neighbours(known.graph().topology, pairs, ones))


def as_chances(odds: Tensor) -> Tensor:
    """From [pairs, 1] to the probabilities of no link and of a link."""
    return torch.cat([torch.ones_like(odds), odds], 1) / (1 + odds)


def link_scores(predicted: Tensor, is_link: Tensor, split: str) -> Metrics:
    """The `auc_and_hits` of those probabilities."""
    if is_link.all() or not is_link.any():
        raise ValueError(f"there are too few links: {split} needs at least one, and one pair that is no link")
    odds = predicted[:, 1] / predicted[:, 0]  # which tell apart probabilities that round to 1
    return auc_and_hits(odds[is_link], odds[~is_link])


def auc_and_hits(links: Tensor, others: Tensor) -> Metrics:
    """AUC and Hits@k, from the scores of links and of unlinked pairs.

    AUC is the chance that a link outscores another pair, a tie counting half. Hits@k is the share of the links that
    outscore the k-th best of the others, and is left out if there are too few of those for it to mean anything.
    """
    scores = torch.cat([links, others])
    areas = ranking_scores(np.arange(len(scores)) < len(links), scores.numpy(), Weights.equal(len(scores)))
    bars = {k: others.topk(k).values[-1] for k in HITS if 2 * k <= len(others)}
    hits = {f"hits@{k}": float((links > bar).double().mean()) for k, bar in bars.items()}
    return {"auc": math.nan if scores.isnan().any() else areas["auc"].item(), **hits}
