"""Deferred values in code that wants real memory: NumPy, files, other processes, TorchScript."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from torch.utils.dlpack import to_dlpack

import edgefuse as ef
import edgefuse.function as fn
from tests.support.torchscript import needs_torchscript


@pytest.fixture(params=["value", "view", "edge data"])
def pair(request, g, endpoints, features):
    """One of our tensors, and the plain one that it stands for."""
    x, w = (tensor.detach() for tensor in features())
    if request.param == "edge data":
        g.edata["w"], kept = w, []
        g.apply_edges(lambda edges: kept.append(edges.data["w"]) or {})
        return kept[0], w.clone()
    ours, plain = ef.source(g, x) * w, x[endpoints[0]] * w
    return (ours, plain) if request.param == "value" else (ours[:, 1:3], plain[:, 1:3])


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


COPIES = {
    "pickle": lambda value: pickle.loads(pickle.dumps(value)),
    "deepcopy": copy.deepcopy,
    "copy": copy.copy,
    "save": saved_and_loaded,
}
READS = {
    "numpy": lambda m: m.numpy(),
    "asarray": np.asarray,
    "ufunc": lambda m: np.sin(m).tolist(),
    "tolist": lambda m: m.tolist(),
    "item": lambda m: m[3, 1].item(),
    "iter": list,
    "dlpack": torch.from_dlpack,
    "numpy dlpack": np.from_dlpack,
    "tensor": lambda m: torch.as_tensor(m, dtype=torch.float32),
    "storage": lambda m: m.storage().tolist(),
    "pointer": lambda m: m.data_ptr() == m.numpy().ctypes.data,
    "share_memory_": lambda m: [m.share_memory_(), m.is_shared()],
    "apply_": lambda m: m.apply_(abs),
    "map_": lambda m: torch.ones(m.shape, dtype=m.dtype).map_(m, max),
    "sparse": lambda m: torch.sparse_coo_tensor(torch.arange(43)[None], m, check_invariants=True).to_dense(),
    "set_": lambda m: torch.empty(0, dtype=m.dtype).set_(m),
    "split points": lambda m: torch.arange(9).tensor_split((m[:, 0] > 0).long()),
    "repeats": lambda m: torch.repeat_interleave((m[:, 0] > 0).long()),
    "index": lambda m: torch.arange(5.0)[(m > 0).long()],
}


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_copies_are_plain(pair, duplicate):
    ours, plain = pair
    result = duplicate(ours)
    assert type(result) is torch.Tensor
    torch.testing.assert_close(result, plain)


@pytest.mark.filterwarnings("ignore:TypedStorage", "ignore:__array_wrap__")
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_its_memory(pair, read):
    torch.testing.assert_close(*map(read, pair))


def test_printing(pair):
    ours, plain = pair
    assert (repr(ours), f"{ours}") == (repr(plain), f"{plain}")


def test_raw_dlpack_is_an_error(g):
    with pytest.raises(RuntimeError, match="data pointer"):
        to_dlpack(ef.source(g, torch.ones(12, 4)))


def test_parameter_made_of_one_trains(pair):
    def trained(value):
        parameter = nn.Parameter(value)
        optimiser = torch.optim.Adam([parameter], lr=0.1)
        for _ in range(2):
            parameter.sin().sum().backward()
            optimiser.step()
        return parameter

    torch.testing.assert_close(*map(trained, pair))


@pytest.mark.parametrize("duplicate", [COPIES["pickle"], copy.deepcopy])
def test_graph_with_a_deferred_field_is_copied(g, endpoints, features, duplicate):
    g.ndata["x"] = x = features()[0]
    g.apply_edges(fn.u_add_v("x", "x", "m"))
    torch.testing.assert_close(duplicate(g).edata["m"], x[endpoints[0]] + x[endpoints[1]])


class Scaled(torch.utils.data.Dataset):
    def __init__(self, g, x):
        self.g, self.x = g, x

    def __len__(self):
        return 4

    def __getitem__(self, scale):
        m = ef.source(self.g, self.x) * scale
        return m, ef.aggregate(self.g, m)


@pytest.mark.parametrize("batch_size", [None, 2])
def test_loader_workers(g, features, batch_size):
    data = Scaled(g, features()[0].detach())
    with ef.eager():
        expected = list(DataLoader(data, batch_size))
    torch.testing.assert_close(list(DataLoader(data, batch_size, num_workers=1, timeout=60)), expected)


def test_threads_share_one_value(g, endpoints, features):
    x, w = features()
    m = ef.source(g, x) * w
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: (m * scale).sort().values + m.sort().values, range(8)))
    torch.testing.assert_close(results, [(x[endpoints[0]] * w).sort().values * (scale + 1) for scale in range(8)])


def scriptable(u, v, e):
    m = torch.tanh(u + v).view(-1, 2, 2)
    u[:, 0] = 1
    return m.flatten(1) * u * e


@pytest.mark.filterwarnings("ignore:`torch.jit.script")
@needs_torchscript
def test_torchscript(message_as_plain):
    scripted = torch.jit.script(scriptable)
    for _ in range(3):  # it optimises after profiling
        message_as_plain(lambda u, v, e: scripted(u * 2, v, e) + v)


def test_meeting_another_subclass(message_as_plain):
    class Tagged(torch.Tensor):
        pass

    def message(u, v, e):
        scale = torch.full((4,), 3.0, dtype=u.dtype).as_subclass(Tagged)
        u *= scale
        return (u * scale + scale * v).as_subclass(torch.Tensor)

    message_as_plain(message)
