"""Steps that between them use each kind of kernel. Their weights' gradients are sums over all the edges."""

import torch
import torch.nn.functional as F

import edgefuse as ef

STEPS = {
    "sum": lambda g, x, w: ef.aggregate(g, ef.source(g, x)),
    "max": lambda g, x, w: ef.aggregate(g, ef.source(g, x) * w, "max"),
    "gate": lambda g, x, w: ef.aggregate(
        g, (ef.source(g, x) + ef.target(g, x) * w).sigmoid() * ef.source(g, x), "mean"
    ),
    "attention": lambda g, x, w: ef.aggregate(
        g,
        ef.edge_softmax(g, (F.leaky_relu(ef.source(g, x) + ef.target(g, x)) * w).sum(-1, keepdim=True))
        * ef.source(g, x),
    ),
}


def workload(name, graph, shape=(4, 8), dtype=torch.float32):
    """The function that runs a step, and its inputs, which are the same every time."""
    generator = torch.Generator(torch.get_default_device()).manual_seed(0)
    inputs = [
        torch.randn(size, generator=generator).to(dtype).requires_grad_()
        for size in ((graph.num_nodes(), *shape), shape)
    ]
    return lambda: STEPS[name](graph, *inputs), inputs
