"""Runs in real processes: several at once, and killed."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.communities import write_communities
from tests.support.payments import payment_tables, saved
from tests.support.processes import finish, started
from tests.support.tables import CHAINS, read_csv, write_csv


def write_paths(path):
    """Graphs in GIN's format."""
    lines = ["40"]
    for graph in range(40):
        lines.append(f"{(size := 2 + graph % 7)} {graph % 2}")
        for node in range(size):
            neighbours = [other for other in (node - 1, node + 1) if 0 <= other < size]
            lines.append(" ".join(map(str, [graph >> node & 1, len(neighbours), *neighbours])))
    path.write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("count", "kinds"),
    [
        (2, ["links", "sampled"]),
        pytest.param(2, ["graphs", "molecules", "nodes", "texts"], marks=pytest.mark.full),
        pytest.param(4, ["typed nodes", "typed links", "edges"], marks=pytest.mark.full),
    ],
)
def test_several_ranks_give_one_ranks_gradients_and_the_first_writes(count, kinds, tmp_path, request):
    write_communities(tmp_path)
    write_paths(tmp_path / "graphs.txt")
    users, _, payments = payment_tables(users=40, merchants=10, each=4)
    saved(users=users[["user_id", "age"]], payments=payments)
    write_csv("texts.csv", ["text", "label"], [(" ".join(chain), "O" in chain) for chain in CHAINS])
    if "molecules" in kinds:
        request.getfixturevalue("chains")
    with started(count, Path(__file__).with_name("every_kind.py"), tmp_path, *kinds) as processes:
        first, *others = finish(processes)
    assert (first[0], others) == (0, [(0, "", "")] * (count - 1)), first[2]
    assert not any(Path("rank 1").iterdir())
    for kind in kinds:
        together, alone = (read_csv(Path(name, kind, "test_predictions.csv")) for name in ("rank 0", "alone"))
        assert [next(iter(row.values())) for row in together] == [next(iter(row.values())) for row in alone]


# The command, with a checkpoint after each epoch. The last process gets a signal in its third step.
SIGNALLED = """
import itertools, os, sys
from edgefuse.cli import main
from edgefuse.training import Adam, checkpoints, ranks

def step(optimizer, steps=itertools.count(), step=Adam.step):
    step(optimizer)
    if next(steps) == 2 and ranks.rank() == ranks.count() - 1:
        os.kill(os.getpid(), int(sys.argv[1]))

Adam.step, checkpoints.LEAST_SECONDS, checkpoints.WORK_PER_WRITE = step, 0, 0
sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.full
@pytest.mark.parametrize(("count", "stop"), [(1, signal.SIGINT), (2, signal.SIGKILL)])
def test_the_command_resumes_to_the_same_bits(count, stop):
    write_paths(Path("graphs.txt"))
    command = ["train", "graphs", "graphs.txt", "--epochs", "6", "--json", "--resume", "--out"]
    with started(count, "-c", SIGNALLED, int(stop), *command, "broken") as processes:
        status, _, complaint = finish(processes)[0]
    expected = (130, "Interrupted. To go on") if count == 1 else (1, "Error: process 0 of 2 lost touch")
    assert (status, complaint[: len(expected[1])], complaint.count("\n")) == (*expected, 1)
    assert any(Path("broken/unfinished").glob("*.safetensors"))

    for out in ("broken", "unbroken"):
        with started(count, "-m", "edgefuse", *command, out) as processes:
            (status, printed, _), *others = finish(processes)
        assert (status, json.loads(printed)["run"], others) == (0, out, [(0, "", "")] * (count - 1))
    for name in ("model-1.safetensors", "test_predictions.csv"):
        assert Path("broken", name).read_bytes() == Path("unbroken", name).read_bytes()
