"""The models of DGL-LifeSci, ALIGNN and matgl, each with a batch that its own package makes."""

import random
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# A model, and a forward pass that starts by drawing and batching graphs, as a training step does.
Case = tuple[nn.Module, Callable[[], list[Tensor]]]
Project = SimpleNamespace

SPARE = 4  # molecules or crystals that each batch leaves out
DRUGS = [
    "CC(=O)Oc1ccccc1C(=O)O",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC(C)Cc1ccc(C(C)C(=O)O)cc1",
    "Cc1ccc(NC(=O)c2ccc(CN3CCN(C)CC3)cc2)cc1Nc1nccc(-c2cccnc2)n1",
    "CNCCC(Oc1ccc(C(F)(F)F)cc1)c1ccccc1",
    "COc1ccc2nc(S(=O)Cc3ncc(C)c(OC)c3C)[nH]c2c1",
    "CC(C)c1c(C(=O)Nc2ccccc2)c(-c2ccccc2)c(-c2ccc(F)cc2)n1CCC(O)CC(O)CC(=O)O",
    "O=C(O)c1cn(C2CC2)c2cc(N3CCNCC3)c(F)cc2c1=O",
]


def _loader(items: list[Any], count: int) -> Callable[[], list[Any]]:
    """Batches that differ a little in size, so that nothing gains from seeing one twice. All loaders draw alike."""
    return partial(random.Random(0).sample, items, count)


def _molecules(count: int, make: Callable[[str], Any]) -> Callable[[], list[Any]]:
    return _loader(list(islice(cycle([make(smiles) for smiles in DRUGS[: count + SPARE]]), count + SPARE)), count)


def _predictor(p: Project, model: nn.Module, draw: Callable[[], list[Any]], inputs: Callable[[Any], tuple]) -> Case:
    def forward() -> list[Tensor]:
        batch = p.dgl.batch(draw())
        return [model(batch, *inputs(batch))]

    return model, forward


def on_atoms(name: str, p: Project, count: int, **sizes: Any) -> Case:
    make = p.utils.SMILESToBigraph(add_self_loop=True, node_featurizer=p.utils.CanonicalAtomFeaturizer())
    model = getattr(p.gatv2 if name == "GATv2Predictor" else p.models, name)(74, **sizes)
    return _predictor(p, model, _molecules(count, make), lambda g: (g.ndata["h"],))


def on_bonds(name: str, p: Project, count: int, **sizes: int) -> Case:
    make = p.utils.SMILESToBigraph(False, p.utils.CanonicalAtomFeaturizer(), p.utils.CanonicalBondFeaturizer())
    model = getattr(p.models, name)(74, **sizes)
    return _predictor(p, model, _molecules(count, make), lambda g: (g.ndata["h"], g.edata["e"]))


def on_all_pairs(name: str, p: Project, count: int, **sizes: int) -> Case:
    atoms, pairs = p.utils.PAGTNAtomFeaturizer("h"), p.utils.PAGTNEdgeFeaturizer(max_length=5)
    make = partial(p.utils.smiles_to_complete_graph, add_self_loop=True, node_featurizer=atoms, edge_featurizer=pairs)
    model = getattr(p.models, name)(atoms.feat_size(), **sizes)
    return _predictor(p, model, _molecules(count, make), lambda g: (g.ndata["h"], g.edata["e"]))


def on_categories(name: str, p: Project, count: int, **options: Any) -> Case:
    make = p.utils.SMILESToBigraph(True, p.utils.PretrainAtomFeaturizer(), p.utils.PretrainBondFeaturizer())

    def inputs(g: Any) -> tuple:
        atoms = [g.ndata["atomic_number"], g.ndata["chirality_type"]]
        bonds = [g.edata["bond_type"], g.edata["bond_direction_type"]]
        return (atoms, bonds) if name == "GINPredictor" else (atoms[0], torch.stack(bonds, 1).float())

    return _predictor(p, getattr(p.models, name)(**options), _molecules(count, make), inputs)


def on_distances(name: str, p: Project, count: int) -> Case:
    def make(smiles: str) -> Any:
        g = p.utils.smiles_to_complete_graph(smiles, node_featurizer=p.utils.PretrainAtomFeaturizer())
        places, (u, v) = 6 * torch.rand(g.num_nodes(), 3, generator=torch.Generator().manual_seed(0)), g.edges()
        g.edata["r"] = (places[u] - places[v]).norm(dim=1, keepdim=True)
        return g

    draw = _molecules(count, make)
    return _predictor(p, getattr(p.models, name)(), draw, lambda g: (g.ndata["atomic_number"], g.edata["r"]))


def _rock_salt(molecules: int, make: Callable[[np.ndarray, np.ndarray, list[str]], tuple]) -> Callable[[], Any]:
    """Batches of shaken cells with 8 sites, the last of which is vacant in every third.

    `make(lattice, fractional positions, elements)` gives a tuple for each, and a batch is a tuple of their columns.
    """
    count, corners, shaker = max(2, molecules // 8), np.indices((2, 2, 2)).reshape(3, -1).T, np.random.default_rng(0)
    elements = ["Cl" if sum(corner) % 2 else "Na" for corner in corners]
    cells = [
        make(5.6 * np.eye(3), corners[:atoms] / 2 + shaker.uniform(0, 0.05, (atoms, 3)), elements[:atoms])
        for atoms in islice(cycle([8, 8, 7]), count + SPARE)
    ]
    draw = _loader(cells, count)
    return lambda: zip(*draw(), strict=True)


def _crystals(p: Project, count: int) -> Callable[[], tuple]:
    """Batches of (graphs, line graphs, lattices)."""
    from jarvis.core.atoms import Atoms

    def make(lattice: np.ndarray, places: np.ndarray, elements: list[str]) -> tuple:
        return *p.crystals.Graph.atom_dgl_multigraph(Atoms(lattice, places, elements)), torch.tensor(lattice).float()

    def batch() -> tuple:
        graphs, lines, lattices = draw()
        return p.dgl.batch(graphs), p.dgl.batch(lines), torch.stack(lattices)

    draw = _rock_salt(count, make)
    return batch


def alignn(p: Project, count: int) -> Case:
    model, batch = p.alignn.ALIGNN(p.alignn.ALIGNNConfig(name="alignn")), _crystals(p, count)
    return model, lambda: [model(batch())]


def force_field(name: str, p: Project, count: int, **options: Any) -> Case:
    module, kind = (p.atomwise, "ALIGNNAtomWise") if name == "alignn_atomwise" else (p.ealignn, "eALIGNNAtomWise")
    config = getattr(module, kind + "Config")(name=name, atom_input_features=92, stresswise_weight=0.1, **options)
    model, batch = getattr(module, kind)(config), _crystals(p, count)

    def forward() -> list[Tensor]:
        results = model(batch())
        return [results["out"], results["grad"], results["stresses"]]

    return model, forward


def potential(name: str, p: Project, count: int, **options: Any) -> Case:
    """One of matgl's models, with forces and stresses."""
    from pymatgen.core import Structure

    elements = "Na", "Cl"
    model = p.pes.Potential(getattr(p.models, name)(element_types=elements, **options))
    converter = p.crystals.Structure2Graph(elements, model.model.cutoff)
    draw = _rock_salt(count, lambda lattice, places, atoms: converter.get_graph(Structure(lattice, atoms, places)))

    def forward() -> list[Tensor]:
        graphs, lattices, states = draw()
        state = torch.tensor(np.stack(states), dtype=torch.float32) if name == "MEGNet" else None
        return list(model(p.dgl.batch(graphs), torch.cat(lattices), state)[:3])

    return model, forward


# Each takes the projects and a number of molecules. A batch of crystals has an eighth as many.
CASES: dict[str, Callable[[Project, int], Case]] = {
    "GCN": partial(on_atoms, "GCNPredictor"),
    "GAT": partial(on_atoms, "GATPredictor"),
    "GATv2": partial(on_atoms, "GATv2Predictor", hidden_feats=[32, 32], agg_modes=["flatten", "mean"]),
    "NF": partial(on_atoms, "NFPredictor"),
    "AttentiveFP": partial(on_bonds, "AttentiveFPPredictor", edge_feat_size=12),
    "MPNN": partial(on_bonds, "MPNNPredictor", edge_in_feats=12),
    "Weave": partial(on_all_pairs, "WeavePredictor", edge_in_feats=42),
    "PAGTN": partial(on_all_pairs, "PAGTNPredictor", node_out_feats=256, node_hid_feats=32, edge_feats=42),
    "GIN": partial(on_categories, "GINPredictor", num_node_emb_list=[120, 3], num_edge_emb_list=[6, 3]),
    "OGB's GCN": partial(on_categories, "GNNOGBPredictor", in_edge_feats=2, num_node_types=120),
    "SchNet": partial(on_distances, "SchNetPredictor"),
    "MGCN": partial(on_distances, "MGCNPredictor"),
    "ALIGNN": alignn,
    "ALIGNN-FF": partial(force_field, "alignn_atomwise"),
    "eALIGNN-FF": partial(force_field, "ealignn_atomwise"),
}
MATGL_CASES: dict[str, Callable[[Project, int], Case]] = {
    "M3GNet": partial(potential, "M3GNet", is_intensive=False),
    "MEGNet": partial(potential, "MEGNet"),
    "CHGNet": partial(potential, "CHGNet"),
    "TensorNet": partial(potential, "TensorNet", is_intensive=False),
    "SO3Net": partial(potential, "SO3Net", is_intensive=False, lmax=2),
}
CASES |= MATGL_CASES


def without_dropout(model: nn.Module) -> None:
    """Masks differ between the libraries. This leaves BatchNorm in training."""
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.eval()
