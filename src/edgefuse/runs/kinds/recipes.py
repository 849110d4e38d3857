"""The models that each kind of data offers, with the settings that validated best. The first is the default."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from edgefuse.models import GAT, GCN, AttentiveDMPNN, GraphSAGE, ResidualGNN
from edgefuse.runs.forecasts import NETWORK
from edgefuse.training import GRAPH_RECIPES, Recipe, Schedule, WarmCosine

_UNTIL_NO_BETTER = Schedule(epochs=500, patience=50, watched=("loss", "accuracy"))

_PLAIN_RECIPES = {
    "sage": Recipe(partial(GraphSAGE, hidden_feats=64), _UNTIL_NO_BETTER, learning_rate=0.01, l2=5e-4),
    "gcn": Recipe(partial(GCN, hidden_feats=64), _UNTIL_NO_BETTER, learning_rate=0.01, l2=5e-4),
    "gat": Recipe(GAT, _UNTIL_NO_BETTER, learning_rate=0.005, l2=5e-4),
}


def _residual(epochs: int, learning_rate: float, l2: float = 0.0, **size: Any) -> Recipe:
    schedule = Schedule(epochs, watched=("accuracy",), rate=WarmCosine())
    return Recipe(partial(ResidualGNN, **size), schedule, learning_rate, l2)


# What the default tries on a graph whose nodes have a few columns, and on one whose nodes have words. Where labels are
# thousands, depth helps and width only overfits.
TABLE_NETWORKS = {
    "8 residual layers with attention": _residual(250, 0.03, num_layers=8, hidden_feats=16, heads=2),
    "15 residual layers": _residual(450, 0.03, num_layers=15, hidden_feats=16, dropout=0.1),
    "GCN": _PLAIN_RECIPES["gcn"],
}
_for_words = partial(_residual, 100, 0.01, hidden_feats=64, dropout=0.5)
WORD_NETWORKS = {
    "GCN": _PLAIN_RECIPES["gcn"],
    "GraphSAGE": _PLAIN_RECIPES["sage"],
    "2 residual layers": _for_words(l2=5e-3, num_layers=2, input_dropout=0.1),
    "no message passing": _for_words(l2=5e-4, num_layers=0, input_dropout=0.3),
}

NODE_RECIPES = {NETWORK: next(iter(TABLE_NETWORKS.values())), **_PLAIN_RECIPES}


def _on_trees(**size: Any) -> Recipe:
    model, schedule = partial(ResidualGNN, num_layers=2, dropout=0.1, **size), Schedule(20, 6, rate=WarmCosine())
    return Recipe(model, schedule, learning_rate=5e-3, batch_size=256, least_batches=16)


# Likewise on a typed graph, whose neighbours are sampled.
TYPED_NETWORKS = {"residual layers with attention": _on_trees(heads=4), "residual layers": _on_trees()}
TYPED_RECIPES = {NETWORK: next(iter(TYPED_NETWORKS.values()))}

MOLECULE_RECIPES = {
    "attentive": Recipe(
        AttentiveDMPNN,
        Schedule(epochs=30, rate=WarmCosine()),
        learning_rate=3e-3,
        batch_size=64,
        least_batches=28,
        muon=5e-3,
    ),
    **{name: GRAPH_RECIPES[name] for name in ("dmpnn", "gilmer", "gin")},
}

# On hundreds of molecules a narrower, deeper network errs less, with larger steps and in less time.
SMALL_MOLECULE_RECIPES = {
    "attentive": replace(
        MOLECULE_RECIPES["attentive"],
        model=partial(AttentiveDMPNN, hidden_feats=64, depth=6),
        learning_rate=6e-3,
        least_batches=14,
        muon=1e-2,
    )
}

TEXT_RECIPES = {name: replace(GRAPH_RECIPES[name], least_batches=28) for name in ("texting", "mpad")}


def check_fanout(fanout: Sequence[int]) -> None:
    if not fanout or any(count < 1 and count != -1 for count in fanout):
        raise ValueError(f"fanout needs a number for each layer, at least 1 or else -1 for all; got {fanout}")
