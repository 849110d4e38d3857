"""The nodes, edges and fields that a file lists, as arrays."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from edgefuse.formats.edges.fields import Fields
from edgefuse.formats.edges.ids import ClashingIds, Ids, as_ids, as_text, interleaved, node_id, number_nodes
from edgefuse.formats.files import excerpt

Kinds = tuple[str, str]  # of the sources and of the targets

ROWS_AND_COLUMNS = ("row", "column")
MOST_ISOLATED = 10_000_000  # nodes that a file may declare by their number alone, beyond two for each edge


def with_kind(kind: str, ids: np.ndarray) -> np.ndarray:
    return f"{kind} " + as_text(ids)


@dataclass(frozen=True, eq=False)
class Listing:
    ids: np.ndarray  # [nodes], int64 or strings
    ends: np.ndarray  # [edges, 2], positions in `ids`
    ndata: Fields = field(default_factory=dict)
    edata: Fields = field(default_factory=dict)
    undirected: np.ndarray | bool = False  # which edges the file declares so
    symmetric: bool = False  # the file declares all so, but may list some of them both ways
    antisymmetric: bool = False  # a reverse edge has the opposite weight
    kinds: Kinds | None = None  # if each id starts with one

    @classmethod
    def of(cls, chunks: Iterable[Ids], declared: Ids | None = None) -> Listing:
        """From the ids at the ends of the edges. Any nodes that are `declared` come first, in that order."""
        if declared is None:
            ids, ends = number_nodes(chunks)
            return cls(ids, ends.reshape(-1, 2))
        ids, positions = number_nodes(chain([declared], chunks))
        first, ends = np.split(positions, [len(declared)])
        if (is_repeated := np.bincount(first) > 1).any():
            raise ClashingIds(f"the node {excerpt(str(ids[is_repeated.argmax()]))} is given twice")
        order = np.concatenate([first, np.delete(np.arange(len(ids)), first)])
        return cls(ids[order], np.argsort(order)[ends].reshape(-1, 2))

    def has_ends(self) -> np.ndarray:
        """[2, nodes]: whether a node is some edge's source, and whether some edge's target."""
        found = np.zeros((2, len(self.ids)), bool)
        found[0, self.ends[:, 0]] = found[1, self.ends[:, 1]] = True
        return found

    def shared_ids(self) -> list[str]:
        return as_text(self.ids[self.has_ends().all(0)]).tolist()

    def bipartite(self, kinds: Kinds, members: np.ndarray | None = None) -> Listing:
        """With sources and targets as different nodes, such as "user 3" and "movie 3". `members` is as `has_ends`."""
        members = self.has_ends() if members is None else members
        ids = np.concatenate([with_kind(kind, self.ids[row]) for kind, row in zip(kinds, members, strict=True)])
        positions = members.cumsum().reshape(2, -1) - 1
        return replace(self, ids=ids, ends=positions[[0, 1], self.ends], kinds=kinds)

    def starting_with(self, nodes: Ids) -> Listing:
        """With these ids, spelled as given, as the first nodes, whether or not the file has them."""
        own = self.ids if self.ids.dtype == np.int64 else as_ids(self.ids.tolist())
        given = [] if isinstance(nodes, np.ndarray) else nodes.to_pylist()
        renumbered = Listing.of([interleaved(own, own)], as_ids(list(map(node_id, given))) if given else nodes)
        ids, moved = renumbered.ids, renumbered.ends[:, 0]
        ndata = {name: column.spread(moved, len(ids)) for name, column in self.ndata.items()}
        if as_text(ids[: len(given)]).tolist() != given:  # 7.0 has matched 7
            ids = np.concatenate([np.array(given, object), as_text(ids[len(given) :])])
        return replace(self, ids=ids, ends=moved[self.ends], ndata=ndata)

    def directed(self, directed: bool | None) -> Listing:
        """With reverse edges after the others: none, those that are missing or, for None, those that are declared."""
        if directed is None and self.symmetric:
            directed = False
        sources, targets = self.ends.T
        if directed or (directed is None and not np.any(self.undirected)):
            return self
        mirrored = self.undirected & (sources != targets)
        if directed is False and not np.all(self.undirected):
            listed, wanted = np.sort(sources * len(self.ids) + targets), targets * len(self.ids) + sources
            order = np.argsort(wanted)  # a search in order stays in the cache
            mirrored[order] |= listed.take(np.searchsorted(listed, wanted[order]), mode="clip") != wanted[order]
        rows = np.concatenate([np.arange(len(sources)), np.flatnonzero(mirrored)])
        edata = {name: column.take(rows) for name, column in self.edata.items()}
        if self.antisymmetric:
            for column in edata.values():
                column.values[len(sources) :] *= -1
        ends = np.concatenate([self.ends, self.ends[mirrored, ::-1]])
        return replace(self, ends=ends, edata=edata, undirected=False, symmetric=False)
