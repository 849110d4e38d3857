import pytest
import torch

import edgefuse as ef


@pytest.fixture
def skewed():
    """200 nodes with hubs, repeated edges and loops. The last ten are isolated."""
    generator = torch.Generator().manual_seed(2)
    sources, targets = (torch.rand(2, 1500, generator=generator) ** 2 * 190).long()
    g = ef.graph((sources, targets), num_nodes=200)
    g.ndata["x"] = torch.randn(200, 4, generator=generator, dtype=torch.float64)
    g.edata["w"] = torch.rand(1500, generator=generator) + 0.1
    return g
