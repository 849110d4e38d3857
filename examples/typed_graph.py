"""Pass messages among users, films and genres, in DGL's style, and learn which users like comedies."""

import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef

torch.manual_seed(0)
genre_of_film, likes_comedies = torch.arange(100) % 2, torch.randint(2, (300,))
users = torch.arange(300).repeat(5)
films = 2 * torch.randint(50, users.shape) + torch.where(torch.rand(users.shape) < 0.9, likes_comedies[users], 0)
g = ef.heterograph(
    {
        ("genre", "has", "film"): (genre_of_film, torch.arange(100)),
        ("film", "watched by", "user"): (films, users),
        ("user", "watched", "film"): (users, films),
    }
)

start = ef.nn.HeteroEmbedding({ntype: g.num_nodes(ntype) for ntype in g.ntypes}, 8)
layer = ef.nn.HeteroGraphConv({etype: ef.nn.GraphConv(8, 8, norm="right") for etype in g.etypes})
head = nn.Linear(8, 2)


def logits():
    with g.local_scope():
        g.nodes["film"].data["h"] = layer(g, start({ntype: g.nodes(ntype) for ntype in g.ntypes}))["film"]
        g.update_all(lambda edges: {"m": edges.src["h"].tanh()}, ef.function.mean("m", "taste"), etype="watched by")
        return head(g.nodes["user"].data["taste"])


optimizer = torch.optim.Adam(nn.ModuleList([start, layer, head]).parameters(), lr=0.02)
for _ in range(50):
    optimizer.zero_grad()
    F.cross_entropy(logits()[:200], likes_comedies[:200]).backward()
    optimizer.step()

accuracy = (logits()[200:].argmax(1) == likes_comedies[200:]).float().mean()
print(f"accuracy on the other users {accuracy:.1%}")
assert accuracy > 0.9
