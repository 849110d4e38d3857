"""Write a new attention layer, check that it fuses and changes no result, and train it on Cora."""

import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef


class DistanceAttention(nn.Module):
    """h'_i = Σ_{j→i} softmax_j(−τ ‖z_j − z_i‖²) z_j with z = W h, from [N, in_feats] to [N, out_feats]."""

    def __init__(self, in_feats, out_feats):
        super().__init__()
        self.project = nn.Linear(in_feats, out_feats)
        self.sharpness = nn.Parameter(torch.tensor(0.1))

    def forward(self, g, h):
        z = self.project(h)
        sender, receiver = ef.source(g, z), ef.target(g, z)
        scores = -self.sharpness * (sender - receiver).square().sum(1, keepdim=True)
        return ef.aggregate(g, ef.edge_softmax(g, scores) * sender)


torch.manual_seed(0)
cora = ef.data.load_cora()
g, train, test = cora.graph.add_self_loop(), cora.splits["train"], cora.splits["test"]
first, second = DistanceAttention(cora.features.shape[1], 16), DistanceAttention(16, len(cora.classes))
layers = nn.ModuleList([first, second])


def logits():
    return second(g, first(g, F.dropout(cora.features, 0.5, layers.training)).relu())


layers.eval()
with ef.explain() as report:
    fused = logits()
print(report)
with ef.eager():
    torch.testing.assert_close(fused, logits())

layers.train()
optimizer = torch.optim.Adam(layers.parameters(), lr=0.02, weight_decay=5e-4)
for _ in range(100):
    optimizer.zero_grad()
    F.cross_entropy(logits()[train], cora.labels[train]).backward()
    optimizer.step()

layers.eval()
accuracy = (logits()[test].argmax(1) == cora.labels[test]).float().mean()
print(f"test accuracy {accuracy:.1%}")
assert report.fused and accuracy > 0.7
