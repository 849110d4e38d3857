"""Random programs that index and scatter plain tensors give PyTorch's values, gradients and errors when accelerated."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import edgefuse as ef
from tests.support.oracle import assert_agree, gradients

pytestmark = [pytest.mark.backends("cpu", "gpu"), pytest.mark.sampled]

NODES, EDGES = 7, 23


def along(ids, rows):
    return ids[:, None].expand_as(rows)


def softmax_by_hand(scores, ids):
    peak = scores.new_full((NODES, scores.shape[1]), -torch.inf).scatter_reduce(0, along(ids, scores), scores, "amax")
    weights = (scores - peak[ids]).exp()
    return weights / torch.zeros_like(peak).index_add(0, ids, weights)[ids]


def written_in_part(m, other):
    m = m * 1
    m[:, :1] = other[:, 1:2]
    return m


def written_through_a_view(m, other):
    m = m + other
    m[:, 1:].mul_(2)
    return m


GATHERS = [
    lambda x, ids: x[ids],
    lambda x, ids: x[ids, :],
    lambda x, ids: x[ids, None][:, 0],
    lambda x, ids: x.index_select(0, ids),
    lambda x, ids: torch.index_select(x, dim=-2, index=ids.int()),
    lambda x, ids: x.gather(0, ids[:, None].expand(-1, x.shape[1])),
    lambda x, ids: F.embedding(ids, x),
    lambda x, ids: x[torch.arange(NODES).flip(0)[ids]],
    lambda x, ids: x.repeat_interleave(ids.remainder(NODES).bincount(minlength=NODES), dim=0),
]
ON_EDGES = [
    lambda m, other: m * other,
    lambda m, other: m - other.tanh(),
    lambda m, other: m.relu() + other,
    lambda m, other: (m * other).sum(1, keepdim=True).sigmoid() * m,
    lambda m, other: torch.cat([m, other], 1)[:, 1 : m.shape[1] + 1],
    lambda m, other: (m + 1).mul_(other.detach()),
    lambda m, other: m.cumsum(1) - other,
    written_in_part,
    written_through_a_view,
]


def reducing(kind, include_self):
    return lambda start, ids, m: start.scatter_reduce(0, along(ids, m), m, kind, include_self=include_self)


def in_place(start, ids, m):
    (total := start.clone()).index_add_(0, ids, m)
    return total


SCATTERS = [
    in_place,
    lambda start, ids, m: start.index_add(0, ids, m, alpha=-0.5),
    lambda start, ids, m: torch.scatter_add(start, 0, ids[:, None].repeat(1, m.shape[1]), m),
    lambda start, ids, m: m.new_zeros(start.shape).scatter_add_(0, along(ids, m), m),
    lambda start, ids, m: start.index_put((ids,), m, accumulate=True),
    lambda start, ids, m: start.index_reduce(0, ids, m, "amin"),
    lambda start, ids, m: m.new_zeros(start.shape).scatter_reduce_(0, along(ids, m), m, "amax", include_self=False),
    lambda start, ids, m: torch.segment_reduce(m, "sum", lengths=ids.remainder(NODES).bincount(minlength=NODES)),
    *(reducing(kind, with_start) for kind in ("sum", "mean", "amax", "amin", "prod") for with_start in (False, True)),
]


class Program(nn.Module):
    def __init__(self, seed, width):
        super().__init__()
        self.seed = seed
        self.widen, self.narrow = nn.Linear(width, 3 * width), nn.Linear(3 * width, width)

    def forward(self, x, e, pairs, third):
        draw = random.Random(self.seed)
        indices, nodes, edges = [pairs[0], pairs[1], third.clone()], [x], [e]
        for _ in range(draw.randint(1, 3)):
            for _ in range(draw.randint(1, 3)):
                edges.append(draw.choice(GATHERS)(draw.choice(nodes), draw.choice(indices)))
            self.meddle(draw, nodes, indices)
            for _ in range(draw.randint(0, 3)):
                edges.append(self.on_edges(draw, draw.choice(edges[-3:]), draw.choice(edges), indices))
            for _ in range(draw.randint(1, 2)):
                nodes.append(draw.choice(SCATTERS)(draw.choice(nodes), draw.choice(indices), edges[-1]).tanh() * 1)
        results = [nodes[-1], *draw.sample(edges, draw.randint(0, 1))]
        if draw.random() < 0.3 and torch.is_grad_enabled():  # as for forces
            at = draw.choice([x, *edges])
            results += torch.autograd.grad(nodes[-1].square().sum(), at, create_graph=True, materialize_grads=True)
        return results

    def on_edges(self, draw, m, other, indices):
        ramp = torch.arange(EDGES)[:, None] / EDGES  # BLAS rounds equal rows differently, and so breaks ties by chance
        match draw.randrange(8):
            case 0:
                return self.narrow(F.silu(self.widen(m + ramp))) * other
            case 1:
                return self.widen(m + ramp).chunk(3, 1)[draw.randrange(3)] * other
            case 2:
                return softmax_by_hand(m, draw.choice(indices)) * other
        return draw.choice(ON_EDGES)(m, other)

    def meddle(self, draw, nodes, indices):
        """Change what has been gathered from, or by."""
        match draw.randrange(10):
            case 0 if len(nodes) > 1 and not torch.is_grad_enabled():
                nodes[-1].mul_(2)
            case 1 if not torch.is_grad_enabled():
                indices[2].copy_(indices[2].flip(0))
            case 2 if not torch.is_grad_enabled():
                indices[2].data[0] = 0


def outcome_or_error(model, inputs, needs_gradients):
    try:
        with torch.set_grad_enabled(needs_gradients):
            results = model(*inputs)
        return [*results, *gradients(results, [*inputs[:2], *model.parameters()])]
    except (RuntimeError, IndexError) as error:
        if "not implemented" in str(error) or "Double backward is unsupported" in str(error):
            pytest.skip("PyTorch lacks this second derivative")
        return type(error)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.cases(600, sample=30)
def test_random_programs(seed):
    torch.manual_seed(seed)
    width = (2, 5, 8, 20)[seed % 4]
    x, e = (torch.randn(rows, width, dtype=torch.float64, requires_grad=True) for rows in (NODES, EDGES))
    pairs, third = torch.randint(NODES - 1, (2, EDGES)), torch.randint(NODES, (EDGES,))
    if seed % 5 == 0 and third.is_cpu:  # on a GPU, PyTorch's own error ends the process
        third[3] = (-1, -NODES, NODES, -NODES - 1)[seed // 5 % 4]
    model, inputs, needs_gradients = Program(seed, width).double(), (x, e, pairs, third), seed % 3 > 0
    expected = outcome_or_error(model, inputs, needs_gradients)
    with ef.explain() as report:
        actual = outcome_or_error(ef.accelerate(model), inputs, needs_gradients)
    if isinstance(expected, type):
        assert actual is expected
    else:
        assert not isinstance(actual, type), model(*inputs)
        assert_agree(actual, expected)
        assert report.kernels()
