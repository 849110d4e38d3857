import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from edgefuse import runs
from edgefuse.cli import main
from tests.support.tables import read_csv, write_chains


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


@pytest.fixture(autouse=True)
def chains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_chains("chains.csv", ("x", "[bold]", 1, "other"))


def test_with_no_arguments_a_gcn_learns_cora(capsys):
    assert main(["train"]) == 0
    output = capsys.readouterr()
    assert float(re.search(r"GCN on Cora: test accuracy ([\d.]+)%", output.out)[1]) > 78
    assert re.fullmatch(r"GCN on Cora: (\d+) of \1 epochs in \S+, validation loss \S+\n", output.err)
    assert "Neural_Networks" in Path("edgefuse-runs/cora-gcn-1/report.html").read_text(encoding="utf-8")


def test_train_and_predict(capsys):
    pytest.importorskip("rdkit")
    command = ["train", "molecules", "chains.csv", "--target", "weight", "--epochs", "1", "--out", "run"]
    assert main(command) == 0
    assert "x (line 62): RDKit can't parse '[bold]'" in capsys.readouterr().out
    assert main([*command, "--resume", "--json"]) == 0
    assert set(json.loads(capsys.readouterr().out)["test"]) == {"rmse", "mae", "r2", "spearman"}
    assert main(["predict", "run", "chains.csv", "--out", "out.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"out": "out.csv", "rows": 61, "failed": 1}
    assert read_csv("out.csv")[7]["id"] == "007"


@pytest.mark.parametrize(
    "line",
    [
        "molecules chains.csv --target a nodes --seed 3 --out texts",
        "--seed 3 --out texts molecules --target a nodes chains.csv",
        "--out texts molecules --target a --seed=3 chains.csv --target nodes",
    ],
)
def test_options_may_stand_anywhere(monkeypatch, line):
    calls = []
    monkeypatch.setattr(runs, "train", lambda kind, **options: calls.append((kind, options["seed"], options["out"])))
    assert main(["train", *line.split()]) == 0
    assert calls == [(runs.Molecules(Path("chains.csv"), ["a", "nodes"]), 3, Path("texts"))]


@pytest.mark.parametrize("line", ["--smiles a b run new.csv", "run --smiles a b new.csv", "run new.csv --smiles a b"])
def test_several_values_leave_the_command_its_arguments(monkeypatch, line):
    Path("run").mkdir()
    calls = []
    monkeypatch.setattr(
        runs, "predict", lambda *paths, smiles, **_: calls.append((*map(str, paths), smiles)) or sys.exit()
    )
    assert main(["predict", "--out", "o.csv", *line.split()]) == 0
    assert calls == [("run", "new.csv", "o.csv", ["a", "b"])]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("train --epochs 0", 2, "--epochs"),
        ("train --seed x", 2, "--seed"),
        ("train --seed 1 --seed=2", 2, "--seed takes one value, and is given 2 times"),
        ("train --seed 1 graphs chains.csv --seed 1", 2, "--seed takes one value"),
        ("train molecules chains.csv --target a --id b --id c", 2, "--id takes one value"),
        ("predict run chains.csv --out a.csv --out b.csv", 2, "--out takes one value"),
        ("inspect chains.csv --as table --as edges", 2, "--as takes one value"),
        ("predict absent chains.csv --out out.xls", 1, "out.xls: unknown suffix"),
        ("train chains.csv --target weight", 2, "Perhaps:\n  edgefuse train molecules chains.csv --target weight"),
        ("train --label y --text t chains.csv", 2, "Perhaps:\n  edgefuse train texts --label y"),
        ("train --edges chains.csv --label y", 2, "Perhaps:\n  edgefuse train edges --edges"),
        ("predict absent chains.csv --out out.csv", 1, "absent: .*no such folder"),
        ("train chains.csv", 2, "which kind of data"),
        ("train molecule chains.csv --target weight", 2, "'molecule'"),
        ("train --model mlp", 1, "model must be .*'gcn'.*'mlp'"),
        ("train --device cuda:99", 1, "device cuda:99"),
        ("train --dataset nothing", 1, "'esol'.*'nothing'"),
        ("train --split scaffold", 1, "only molecules"),
        ("train --split-column part", 1, "column named 'part'"),
        ("train texts absent.csv --label y", 1, "absent.csv: No such file"),
        ("train texts chains.csv --label family", 1, "chains.csv, line 1: .*'text'"),
        ("train graphs chains.csv", 1, "chains.csv, line 1: "),
        ("predict . chains.csv --out out.csv", 1, "expected the folder of a run"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(capsys, line, status, message):
    assert main(line.split()) == status
    output = capsys.readouterr()
    assert re.search(message, re.sub(r"\x1b\[[\d;]*m", "", output.err))
    assert not output.out
    assert [file.name for file in Path().iterdir()] == ["chains.csv"]


@pytest.mark.parametrize("command", ["", "train", "train molecules", "train nodes", "predict", "explain", "inspect"])
def test_help_has_an_example_and_a_switch_has_no_value(capsys, command):
    assert main([*command.split(), "--help"]) == 0
    text = capsys.readouterr().out
    assert re.search(rf"Examples?:\n +edgefuse {command}", text)
    assert re.search(r"--(json|version)  +Print", text)


def test_help_imports_nothing_slow():
    code = "import sys; from edgefuse.cli import main; main(['train', 'texts', '--help']); print(*sys.modules)"
    words = python("-c", code).stdout.split()
    assert "--split-column" in words
    assert not {"torch", "numpy", "pandas"} & set(words)


def test_importing_the_package_loads_nothing_slow():
    code = "import sys, torch; before = set(sys.modules); import edgefuse; print(*set(sys.modules) - before)"
    assert not {"torch._dynamo", "scipy", "sympy", "tqdm"} & set(python("-c", code).stdout.split())


@pytest.mark.parametrize(("limit", "file"), [(100, "plan.json"), (50_000, "checkpoint-1.safetensors")])
def test_a_full_disk_is_one_line(capsys, limit, file):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        status = main(["train", "--epochs", "1", "--json", "--out", "run"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert (status, capsys.readouterr().err) == (1, f"Error: {Path('run', 'unfinished', file)}: File too large\n")
    assert not Path("run").exists()


@pytest.mark.parametrize("command", [["predict"], ["train", "nodes"]])
def test_id_of_takes_a_kind(capsys, command):
    assert main([*command, "--help"]) == 0
    assert "KIND" in next(line for line in capsys.readouterr().out.splitlines() if "-of" in line)
