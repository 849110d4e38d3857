import json
import re
import subprocess
import sys

import pytest

from edgefuse.cli import main


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


@pytest.fixture
def train(capsys):
    def run(*arguments):
        assert main(["train", "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_with_no_arguments_a_gcn_learns_cora():
    result = python("-m", "edgefuse", "train")
    assert float(re.search(r"GCN on Cora: test accuracy ([\d.]+)%", result.stdout)[1]) > 78
    assert "100%" in result.stderr


def test_a_gat_learns_cora(train):
    report = train("--model", "gat", "--epochs", "60")
    assert (report["model"], report["epochs"]) == ("gat", 60)
    assert report["test"]["accuracy"] > 0.75


def test_the_seed_decides_the_result(train):
    first, again, other = (train("--epochs", "3", "--seed", seed)["test"] for seed in "112")
    assert first == again != other


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--epochs", "0"),
        ("--seed", "-1"),
        ("--seed", "x"),
        ("--model", "mlp"),
        ("--device", "cuda:99"),
        ("--device", "gpu"),
    ],
)
def test_bad_arguments_are_named(capsys, option, value):
    with pytest.raises(SystemExit, match="2"):
        main(["train", option, value])
    output = capsys.readouterr()
    assert re.search(f"{option}: .*{value}", output.err)
    assert not output.out


def test_importing_the_package_loads_nothing_slow():
    code = "import sys, torch; before = set(sys.modules); import edgefuse; print(*set(sys.modules) - before)"
    assert not {"torch._dynamo", "scipy", "sympy", "tqdm"} & set(python("-c", code).stdout.split())
