"""Each node's likeliest new links, without a list of candidates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from edgefuse.formats.files import PathLike, excerpt
from edgefuse.formats.tables import Table, write_table
from edgefuse.runs.kind import as_list
from edgefuse.runs.kinds.links import Links
from edgefuse.runs.kinds.node_numbers import NodeNumbers
from edgefuse.runs.kinds.typed.links import TypedLinks
from edgefuse.runs.kinds.typed.shortlists import LinkSearch, places_in_rows
from edgefuse.runs.prediction import ready_to_predict
from edgefuse.runs.progress import progress_bar
from edgefuse.runs.settings import usable_device
from edgefuse.runs.trained import Run
from edgefuse.training.scores import log_odds

MOST_LINKS = 1000  # of one node
PAIRS_AT_ONCE = 1 << 17


@dataclass
class Recommended:
    out: str
    nodes: int = 0
    links: int = 0


def recommend(
    run: Run | PathLike,
    out: PathLike,
    *,
    top: int = 10,
    rows: str | Sequence[str] = (),
    device: torch.device | str | None = None,
    progress: bool = False,
    **options: Any,
) -> Recommended:
    """Writes to the table `out` the `top` new links of each node, or of those with the ids `rows`, by a run on links.

    With two kinds of node, such as users and items, those of the first column get links. Every known link passes
    messages, and none is recommended. The other arguments are as for `predict`.
    """
    if not 1 <= top <= MOST_LINKS:
        raise ValueError(f"top must be from 1 to {MOST_LINKS:,}, got {top}")
    with write_table(out) as table:
        run = ready_to_predict(run, None, out, device := usable_device(device), options)
        if not isinstance(run.kind, Links | TypedLinks):
            raise ValueError(f"only a run on links can recommend new ones, and this is on {run.kind.name}")
        search = run.kind.link_search(run.folds[0].fitted, run.models)
        sources = _sources(search, as_list(rows))
        done, size = Recommended(str(out), len(sources)), max(PAIRS_AT_ONCE // search.most_candidates(top), 1)
        with progress_bar("Recommending" if progress else None, len(sources), "nodes") as bar:
            for part in np.split(sources, range(size, len(sources), size)):
                pairs, ranks, chances = _best(run, search, search.candidates(part, top), top, device)
                ends = ([ids[node] for node in nodes] for ids, nodes in zip(search.ids, pairs.T.tolist(), strict=True))
                table.write(
                    dict(zip(("source", "target", "rank", "probability"), (*ends, ranks, chances), strict=True))
                )
                done.links += len(pairs)
                bar.update(len(part))
    return done


def _sources(search: LinkSearch, ids: Sequence[str]) -> np.ndarray:
    sources = search.sides[0]
    if not ids:
        return sources
    numbers = NodeNumbers(search.ids[0][node] for node in sources.tolist())
    found = numbers.find(numbers.ids_meant(ids))
    if (found < 0).any():
        raise ValueError(f"the run has no node {excerpt(ids[int(found.argmin())])} that can be the source of a link")
    return sources[np.unique(found)]


def _best(run: Run, search: LinkSearch, pairs: np.ndarray, top: int, device: torch.device) -> list[np.ndarray]:
    """The `top` pairs of each source, with their ranks from 1 and their probabilities."""
    examples = search.examples(Table(Path(), np.arange(len(pairs)), {}), pairs)
    chances = run.forecast(examples, device).mean.numpy()
    order = np.lexsort([-log_odds(chances, 1), pairs[:, 0]])
    ranks = places_in_rows(pairs[order, 0]) + 1
    return [pairs[order[ranks <= top]], ranks[ranks <= top], chances[order[ranks <= top], 1].astype(np.float32)]
