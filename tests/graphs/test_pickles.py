import copy
import pickle
from pathlib import Path

import pytest
import torch

import edgefuse as ef
from edgefuse.graphs import pickling
from tests.support.twins import assert_twins


def stored_graphs():
    typed = ef.heterograph({("user", "likes", "film"): ([0, 2], [1, 0]), ("user", "knows", "user"): ([1], [0])}).int()
    typed.nodes["film"].data["x"], typed.edges["likes"].data["w"] = torch.eye(2), torch.tensor([3, 4])
    block = ef.create_block(([0, 2], [1, 0]))
    block.srcdata["x"], block.dstdata["x"] = torch.ones(3), torch.zeros(2)
    return [ef.batch([typed, typed]), block]


def test_a_pickle_of_format_1_still_loads():
    loaded = pickle.loads((Path(__file__).parent / "format-1.pickle").read_bytes())
    for g, expected in zip(loaded, stored_graphs(), strict=True):
        assert_twins(g, expected)
    assert loaded[0].batch_num_edges("likes").tolist() == [2, 2]


def test_a_later_format_is_refused(g, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(pickling, "VERSION", 2)
        stored = pickle.dumps(g)
    with pytest.raises(ValueError, match="format 2, and needs a newer edgefuse"):
        pickle.loads(stored)


class Crystal(ef.DGLGraph):
    def __init__(self, name):
        super().__init__(([0], [1]))
        self.name = name


def ones(shape, dtype, ctx, id_range):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g)), Crystal.clone, Crystal.int]
)
def test_copies_keep_the_class_attributes_and_initialisers(duplicate):
    g = Crystal("salt")
    g.set_n_initializer(ones)
    twin = duplicate(g)
    twin.add_nodes(1, {"x": torch.zeros(1)})
    assert (type(twin), twin.name, twin.ndata["x"].tolist(), g.num_nodes()) == (Crystal, "salt", [1, 1, 0], 2)
