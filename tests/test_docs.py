"""The documentation's examples run, and its generated tables are current."""

import doctest
import importlib.util
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import edgefuse
from edgefuse.cli import main
from edgefuse.data import read_table, write_table
from tests.conftest import FULL
from tests.support.payments import payment_tables, saved
from tests.support.tables import CHAINS, write_csv

ROOT = Path(__file__).parents[1]


def script_of(page, language="python"):
    """The page's blocks in that language, on their own line numbers."""
    parts = re.split(rf"(?ms)(?<=^```{language}\n)(.*?)(?=^```)", page.read_text(encoding="utf-8"))
    return "".join(part if position % 2 else "\n" * part.count("\n") for position, part in enumerate(parts))


def commands_of(page):
    """The arguments of each `edgefuse` in the page's shell blocks."""
    lines = (script_of(page, "sh") + script_of(page, "console")).replace("\\\n", "")
    return [shlex.split(line, comments=True) for line in re.findall(r"(?m)(?:^|^\$ |-m )edgefuse (.*)", lines)]


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def for_pages(has_examples):
    return pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)


@for_pages(lambda page: script_of(page).strip())
def test_examples_run_as_one_script(page, tmp_path, monkeypatch):
    script = script_of(page)
    if "torch_geometric" in script:
        pytest.importorskip("torch_geometric")
    monkeypatch.chdir(tmp_path)
    exec(compile(script, str(page), "exec"), {"__name__": "example"})


@for_pages(lambda page: script_of(page, "py").strip())
def test_examples_that_need_a_process_of_their_own(page):
    if not importlib.util.find_spec("dgllife"):
        pytest.skip("needs dgllife")
    subprocess.run([sys.executable, "-c", script_of(page, "py")], check=True)


@pytest.fixture
def users_files(tmp_path, monkeypatch):
    """Small files under the names that the pages use."""
    pytest.importorskip("rdkit")
    monkeypatch.chdir(tmp_path)
    for name in ("solubility.csv", "esol.csv", "new.csv"):
        write_csv(name, ["smiles", "logS"], [(smiles, -0.3 * len(smiles)) for smiles in CHAINS])
    with write_table("molecules.xlsx") as workbook:
        workbook.write({}, beside=read_table("new.csv"))
    parts = ["train"] * 3 + ["val", "test"]
    edges = [(node, (node + step) % 40, parts[node % 5]) for node in range(40) for step in (2, 6)]
    for name in ("edges.csv", "friends.csv", "cites.txt", "pairs.csv"):
        write_csv(name, ["source", "target", "split"], edges)
    monkeypatch.setattr("edgefuse.nn.shapley.MOST_EVALUATIONS", 4)
    _, merchants, payments = payment_tables(users=20, merchants=5, each=4)
    saved(merchants=merchants, payments=payments.assign(fraud=payments["amount"] > 20))
    write_csv(
        "transfers.csv",
        ["sender", "receiver", "amount"],
        [(f"A{1320 + u}", f"A{1320 + v}", u + v) for u, v, _ in edges],
    )
    for name in ("accounts.csv", "unchecked.csv"):
        write_csv(name, ["account_id", "mule"], [(f"A{node}", ["no", "yes"][node % 2]) for node in range(1320, 1360)])
    for name in ("nodes.csv", "papers.csv"):
        write_csv(name, ["id", "size", "topic"], [(node, node / 7, "ab"[node % 2]) for node in range(40)])


@for_pages(commands_of)
def test_commands_succeed(page, users_files):
    for arguments in commands_of(page):
        assert main([*arguments, *["--epochs", "1"] * (arguments[0] == "train")]) == 0, arguments


def test_links_between_pages_lead_somewhere():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
        return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (page.name, file, anchor)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.stem)
def test_example_programs_pass_their_own_checks(example, tmp_path, monkeypatch, capsys):
    if "sevenn" in example.read_text(encoding="utf-8") and not (FULL and importlib.util.find_spec("sevenn")):
        pytest.skip("needs sevenn, and runs only in the full suite")
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    assert "accuracy" in capsys.readouterr().out


SOURCE = ROOT / "src"
WITH_EXAMPLES = [path for path in sorted(SOURCE.rglob("*.py")) if ">>> " in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize("path", WITH_EXAMPLES, ids=lambda path: path.relative_to(SOURCE).as_posix())
def test_examples_in_docstrings_give_what_they_show(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = importlib.import_module(".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"))
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    as_typed_by_a_user = {"ef": edgefuse, "torch": torch, "__name__": "__main__"}
    failed, attempted = doctest.testmod(module, extraglobs=as_typed_by_a_user, optionflags=flags)
    assert attempted and not failed


def test_the_list_of_what_fuses_is_current():
    generator = runpy.run_path(str(ROOT / "scripts" / "list_operations.py"))
    page = generator["PAGE"].read_text(encoding="utf-8")
    assert generator["updated"](page) == page, "run python scripts/list_operations.py"
