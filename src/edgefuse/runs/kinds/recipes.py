"""The models that each kind of data offers, with the settings that validated best. The first is the default."""

from dataclasses import replace
from functools import partial

from edgefuse.models import GAT, GCN, AttentiveDMPNN, GraphSAGE
from edgefuse.training import GRAPH_RECIPES, Recipe, Schedule, WarmCosine

_UNTIL_NO_BETTER = Schedule(epochs=500, patience=50, watched=("loss", "accuracy"))

NODE_RECIPES = {
    "sage": Recipe(partial(GraphSAGE, hidden_feats=64), _UNTIL_NO_BETTER, learning_rate=0.01, l2=5e-4),
    "gcn": Recipe(partial(GCN, hidden_feats=64), _UNTIL_NO_BETTER, learning_rate=0.01, l2=5e-4),
    "gat": Recipe(GAT, _UNTIL_NO_BETTER, learning_rate=0.005, l2=5e-4),
}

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

# On hundreds of molecules, a narrower network in larger batches errs less, in half the time.
SMALL_MOLECULE_RECIPES = {
    "attentive": replace(
        MOLECULE_RECIPES["attentive"], model=partial(AttentiveDMPNN, hidden_feats=64), least_batches=14
    )
}

TEXT_RECIPES = {name: replace(GRAPH_RECIPES[name], least_batches=28) for name in ("texting", "mpad")}
