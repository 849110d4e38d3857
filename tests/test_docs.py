"""The documentation's examples run, and its generated tables are current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def script_of(page):
    """The page's Python blocks, on their own line numbers."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text(encoding="utf-8"))
    return "".join(part if position % 2 else "\n" * part.count("\n") for position, part in enumerate(parts))


PAGES = [page for page in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if script_of(page).strip()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_as_one_script(page, tmp_path, monkeypatch):
    script = script_of(page)
    if "torch_geometric" in script:
        pytest.importorskip("torch_geometric")
    monkeypatch.chdir(tmp_path)
    exec(compile(script, str(page), "exec"), {"__name__": "example"})


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.stem)
def test_example_programs_pass_their_own_checks(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    assert "accuracy" in capsys.readouterr().out


def test_the_list_of_what_fuses_is_current():
    generator = runpy.run_path(str(ROOT / "scripts" / "list_operations.py"))
    page = generator["PAGE"].read_text(encoding="utf-8")
    assert generator["updated"](page) == page, "run python scripts/list_operations.py"
