"""Each model on a batch against its paper's equations on one dense graph at a time."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import edgefuse as ef
from tests.models.zoo import MODELS, build, inputs, random_graph

pytestmark = pytest.mark.sampled


def gru(cell, h, m):
    z, r = (cell.w_gates(m) + cell.u_gates(h)).sigmoid().chunk(2, -1)
    return (1 - z) * h + z * (cell.w(m) + cell.u(r * h)).tanh()


def attend(pooling, h):
    return pooling.gate_nn(h)[:, 0].softmax(0) @ h


def gin(model, adjacency, h, e):
    states = [h]
    for layer in model.messages:
        states.append(layer.apply_func((1 + layer.eps) * states[-1] + adjacency @ states[-1]))
    count = max(len(h), 1) if isinstance(model.readout, ef.nn.AvgPooling) else 1
    return sum(linear(state.sum(0) / count) for linear, state in zip(model.head.linears, states, strict=True))


def dmpnn(model, adjacency, x, e):
    exists = adjacency[..., None]
    a = model.encoder(torch.cat([x.expand(len(x), -1, -1), e], 2))
    h = a.relu() * exists
    for _ in range(2):
        h = (a + model.messages[0].w_h(h.sum(1) - h.transpose(0, 1))).relu() * exists
    return model.head(model.atoms(torch.cat([x, h.sum(1)], 1)).sum(0) / 100)


def texting(model, adjacency, x, e):
    scale = (adjacency * e).sum(1).rsqrt().nan_to_num(posinf=0)
    h = model.encoder[1](x).tanh()
    for _ in range(2):
        h = gru(model.updates[0], h, model.messages[0].w_a(scale[:, None] * adjacency * e * scale @ h))
    gated = model.readout.gate(h).sigmoid() * model.readout.value(h).tanh()
    return model.head(gated.mean(0) + gated.amax(0) if len(h) else gated.sum(0))


def mpad_rounds(model, weights, h, nodes):
    """Rows after the first `nodes` are masters."""
    pooled, masters = [], []
    for update, attention in zip(model.updates, model.readout.attentions, strict=True):
        h = gru(update.gru, h, update.mlp(F.normalize(weights, p=1, dim=1) @ h))
        pooled.append(attend(attention, h[:nodes]))
        masters.extend(h[nodes:])
    return model.readout.dense(torch.cat(pooled + masters)[None])[0]


def mpad_embedding(model, adjacency, x, e):
    weights = F.pad(adjacency * e, (0, 1, 0, 1), value=1)
    weights[-1, -1] = 0
    return mpad_rounds(model, weights, F.pad(model.encoder(x), (0, 0, 0, 1)), len(x))


def document(model, variant, graphs):
    count = len(graphs)
    h = torch.cat([torch.zeros(0, 4).double(), *(mpad_embedding(model.words, *graph)[None] for graph in graphs)])
    if variant == "sentence-att":
        return model.words.head(model.documents.head(attend(model.documents.readout, h)))
    gaps = torch.arange(count)[:, None] - torch.arange(count)
    links = gaps != 0 if variant == "clique" else gaps == 1
    return model.words.head(mpad_rounds(model.documents, links.double(), h, count))


def gilmer(model, adjacency, x, e):
    message, update = model.messages[0], model.updates[0]
    atoms, towers = update.atoms if model.master_feats else update, len(model.matrices.basis)
    code = model.matrices.code(e if e.is_floating_point() else torch.eye(3).double()[e])
    matrices = torch.einsum("ijk,tkab->ijtab", code, model.matrices.basis)
    h, master = F.pad(x, (0, 1)), x.new_zeros(model.master_feats)
    for _ in range(2):
        m = torch.einsum("ij,jta,ijtab->itb", adjacency, h.unflatten(1, (towers, -1)), matrices).flatten(1)
        m = m + model.matrices.bias
        if model.master_feats:
            m, master = m + message.to_atoms(master), gru(update.master, master, message.to_master(h.sum(0)))
        if towers == 1:
            h = gru(atoms, h, m)
        else:
            h = atoms.mix(torch.cat(list(map(gru, atoms.grus, h.chunk(towers, 1), m.chunk(towers, 1))), 1))
    s = torch.cat([h, x], 1)
    if isinstance(model.readout, ef.nn.GatedSumPooling):
        return model.head((model.readout.gate_nn(s).sigmoid() * model.readout.feat_nn(s)).sum(0))
    p, r, state = model.readout.project(s), x.new_zeros(8), None
    for _ in range(2):
        (q,), state = model.readout.set2set.lstm(r[None], state)
        r = torch.cat([q, (p @ q).softmax(0) @ p])
    return model.head(r)


FORMULAS = {
    "GIN": gin,
    "DMPNN": dmpnn,
    "TextING": texting,
    "MPAD": lambda model, *graph: model.head(mpad_embedding(model, *graph)),
    "GilmerMPNN": gilmer,
}


@pytest.mark.parametrize("density", [0.4, 0])
@pytest.mark.parametrize("name", MODELS)
def test_equals_the_dense_formula(with_gradients, name, density):
    model, graphs = build(name), [random_graph(name, size, density) for size in (6, 1, 0, 7, 2)]
    if formula := FORMULAS.get(type(model).__name__):
        expected = [formula(model, *graph) for graph in graphs]
    else:
        expected = [document(model, name, part) for part in (graphs[:1], [], graphs[1:])]
    with ef.explain() as report:
        out = model(*inputs(model, graphs, sentences=[1, 0, 4]))
    assert report.fused, report
    assert_close(*(with_gradients(result, model.parameters()) for result in (out, torch.stack(expected))))
