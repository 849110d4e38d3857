import pytest
import torch
from torch import nn
from torch.testing import assert_close

import edgefuse as ef


def rows(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def batch_of(sizes, library=ef):
    return library.batch([library.graph(([], []), num_nodes=size) for size in sizes])


def largest(h):
    return h.amax(0) if len(h) else h.sum(0)


def gated_mean_and_max(pool, h):
    gated = pool.gate(h).sigmoid() * pool.value(h).tanh()
    return gated.sum(0) / max(len(h), 1) + largest(gated)


def self_attention(pool, h):
    w, v = pool.parameters()
    return ((h @ w.T).tanh() @ v[0]).softmax(0) @ h


def set2set(pool, h):
    r, state = h.new_zeros(8), None
    for _ in range(3):
        (q,), state = pool.lstm(r[None], state)
        r = torch.cat([q, (h @ q).softmax(0) @ h])
    return r


# The arguments of each readout, and its formula for one graph.
READOUTS = {
    "SumPooling": (dict, lambda pool, h: h.sum(0)),
    "AvgPooling": (dict, lambda pool, h: h.sum(0) / max(len(h), 1)),
    "MaxPooling": (dict, lambda pool, h: largest(h)),
    "WeightAndSum": (lambda: {"in_feats": 4}, lambda pool, h: (pool.atom_weighting[0](h).sigmoid() * h).sum(0)),
    "GlobalAttentionPooling": (
        lambda: {"gate_nn": nn.Linear(4, 1), "feat_nn": nn.Linear(4, 3)},
        lambda pool, h: (pool.gate_nn(h).softmax(0) * pool.feat_nn(h)).sum(0),
    ),
    "Set2Set": (lambda: {"input_dim": 4, "n_iters": 3, "n_layers": 2}, set2set),
    "GatedSumPooling": (
        lambda: {"gate_nn": nn.Linear(4, 3), "feat_nn": nn.Linear(4, 3)},
        lambda pool, h: (pool.gate_nn(h).sigmoid() * pool.feat_nn(h)).sum(0),
    ),
    "GatedMeanMaxPooling": (lambda: {"in_feats": 4}, gated_mean_and_max),
    "SelfAttentionPooling": (lambda: {"in_feats": 4}, self_attention),
}


@pytest.fixture(params=READOUTS)
def pool(request):
    return getattr(ef.nn, request.param)(**READOUTS[request.param][0]()).double()


def random_sizes(seed):
    torch.manual_seed(seed)
    return [[0], [1], [0, 0], [0, 3, 0]][seed] if seed < 4 else torch.randint(7, (5,)).tolist()


def test_each_row_is_the_formula_on_that_graph_alone(pool, cases, with_gradients):
    formula = READOUTS[type(pool).__name__][1]
    for seed in cases(100):
        sizes = random_sizes(seed)
        h = rows(sum(sizes), 4)
        with ef.explain() as report:
            out = pool(batch_of(sizes), h)
        assert report.fused, report
        results = out, torch.stack([formula(pool, part) for part in h.split(sizes)])
        assert_close(*(with_gradients(result, [h, *pool.parameters()]) for result in results))


def test_the_order_of_nodes_and_the_rest_of_the_batch_change_nothing(pool, cases):
    for seed in cases(100):
        sizes = random_sizes(seed)
        h = rows(sum(sizes), 4)
        shuffled = [part[torch.randperm(len(part))] for part in h.split(sizes)]
        crowded = torch.cat([torch.full((2, 4), torch.nan), *reversed(shuffled)])
        assert_close(pool(batch_of([2, *reversed(sizes)]), crowded)[1:].flip(0), pool(batch_of(sizes), h))


def test_first_and_second_derivatives_match_finite_differences(pool):
    g, h = batch_of([2, 0, 3]), rows(5, 4)
    assert torch.autograd.gradcheck(lambda h: pool(g, h), h, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda h: pool(g, h), h, fast_mode=True)


@pytest.mark.parametrize("name", list(READOUTS)[:6])
def test_equals_dgl(dgl, compare, name):
    options = {"get_attention": True} if name == "GlobalAttentionPooling" else {}
    compare(name, READOUTS[name][0](), [batch_of([3, 1, 5], library) for library in (ef, dgl)], rows(9, 4), **options)


@pytest.mark.parametrize("mode", ["cat", "max", "lstm"])
def test_jumping_knowledge_equals_dgl(compare, mode):
    arguments = {"mode": mode, "in_feats": 3, "num_layers": 3}
    compare("JumpingKnowledge", arguments, (None, None), [rows(5, 3) for _ in range(3)])


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"one score per node, \[N, 1\], got shape \(3, 2\)"):
        ef.nn.GlobalAttentionPooling(nn.Linear(4, 2))(batch_of([3]), torch.ones(3, 4))
    with pytest.raises(ValueError, match="needs in_feats and num_layers"):
        ef.nn.JumpingKnowledge("lstm")
