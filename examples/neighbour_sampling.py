"""Train GraphSAGE on sampled neighbours, as a graph too large for one batch needs, and predict exactly."""

import torch
import torch.nn.functional as F

import edgefuse as ef
from edgefuse.dataloading import DataLoader, NeighborSampler, infer_by_layer

torch.manual_seed(0)
cora = ef.data.load_cora()
g, test = cora.graph, cora.splits["test"]
g.ndata["x"], g.ndata["y"] = cora.features.to_dense(), cora.labels

model = ef.models.GraphSAGE(g.ndata["x"].shape[1], len(cora.classes), hidden_feats=32)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
loader = DataLoader(g, cora.splits["train"], NeighborSampler([10, 10]), batch_size=32, shuffle=True)
for _ in range(15):
    for _, _, blocks in loader:
        optimizer.zero_grad()
        F.cross_entropy(model(blocks, blocks[0].srcdata["x"]), blocks[-1].dstdata["y"]).backward()
        optimizer.step()

logits = infer_by_layer(g, model.eval().layers, g.ndata["x"])
accuracy = (logits[test].argmax(1) == cora.labels[test]).float().mean()
print(f"test accuracy {accuracy:.1%}")
assert accuracy > 0.7
