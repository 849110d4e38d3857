"""Trains a run of each kind in the folder given, alone or as one of several processes, in test_distributed_runs.py."""

import os
import sys
from pathlib import Path

import torch

from edgefuse import runs
from edgefuse.runs.kinds.typed.base import OnTypedGraph
from edgefuse.training import Adam, ranks

INPUTS = Path(sys.argv[1])
KINDS = {
    "graphs": runs.Graphs(INPUTS / "graphs.txt"),
    "links": runs.Links(INPUTS / "edges.csv", INPUTS / "nodes.csv"),
    "molecules": runs.Molecules(INPUTS / "chains.csv", ["weight", "family"]),
    "nodes": runs.Nodes(INPUTS / "edges.csv", INPUTS / "nodes.csv"),
    "sampled": runs.SampledNodes(INPUTS / "edges.csv", INPUTS / "nodes.csv", fanout=[2, 2]),
    "typed nodes": runs.TypedNodes(INPUTS / "edges.csv", INPUTS / "nodes.csv", fanout=[2, 2]),
    "typed links": runs.TypedLinks(INPUTS / "payments.csv", INPUTS / "users.csv", fanout=[2, 2]),
    "edges": runs.Edges(INPUTS / "payments.csv", INPUTS / "users.csv", "type"),
    "texts": runs.Texts(INPUTS / "texts.csv", words="learned"),
}


def train(name):
    """The gradients of the first step."""
    steps, step = [], Adam.step

    def record(optimizer):
        steps.append([parameter.grad for group in optimizer.param_groups for parameter in group["params"]])
        step(optimizer)

    Adam.step = record
    runs.train(KINDS[name], out=name, epochs=1, layers=2 if isinstance(KINDS[name], OnTypedGraph) else None)
    Adam.step = step
    return steps[0]


def without_dropout(module, p=0.5, init=torch.nn.Dropout.__init__):
    """Each process would draw masks of its own."""
    init(module, 0.0)


def work_in(name):
    (INPUTS / name).mkdir()
    os.chdir(INPUTS / name)


if __name__ == "__main__":
    torch.nn.Dropout.__init__ = without_dropout
    runs.training.write_report = lambda report, path: None
    with ranks.joined():
        work_in(f"rank {ranks.rank()}")  # as on machines that share no disk
        together = {name: train(name) for name in sys.argv[2:]}
    if os.environ["RANK"] == "0":
        del os.environ["WORLD_SIZE"]
        work_in("alone")
        torch.testing.assert_close(together, {name: train(name) for name in sys.argv[2:]}, atol=1e-5, rtol=1e-3)
