"""Every public name is described, and the site shows it properly."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import pytest

import edgefuse as ef
from edgefuse.compat.spellings import Computed

pytest.importorskip("myst_parser")
DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = runpy.run_path(str(DOCS / "site" / "api_reference.py"))
PUBLIC = REFERENCE["public_names"]()


def build(source, site):
    command = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--conf-dir", DOCS, source, site]
    subprocess.run(command, check=True)
    return {page: page.read_text(encoding="utf-8") for page in site.rglob("*.html")}


def entries(html):
    return set(re.findall(r'<dt class="sig sig-object py" id="([\w.]+)"', html))


def outside_code_blocks(html):
    return re.sub(r"(?s)<pre>.*?</pre>", "", html)


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The page of the top namespace, and of two layers whose formulas look like markup."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    layers = "".join(f"\n.. autoclass:: edgefuse.nn.{name}\n" for name in ("GINConv", "HeteroGraphConv"))
    (source / "index.rst").write_text((DOCS / "api" / "edgefuse.rst").read_text(encoding="utf-8") + layers)
    return build(source, site)[site / "index.html"]


def test_every_public_name_has_a_docstring_of_its_own():
    assert len(PUBLIC) > 200
    assert not [name for value, name in PUBLIC.items() if len(REFERENCE["own_docstring"](value).split()) < 7]


def test_the_reference_lists_all_of_a_graphs_methods_and_properties(sample):
    listed = {name.removeprefix("edgefuse.Graph.") for name in entries(sample) if name.startswith("edgefuse.Graph.")}
    names = {name for name in dir(ef.Graph) if not name.startswith("_")} - REFERENCE["FOR_THE_ENGINE"]
    own = {name for name in names if not isinstance(getattr(ef.Graph, name), Computed)}  # `install_as_dgl` adds those
    assert listed == own >= {"update_all", "ndata", "ntypes", "relation"}


def test_examples_stand_in_code_blocks(sample):
    assert sample.count("highlight-pycon") > 20
    assert "&gt;&gt;&gt;" not in outside_code_blocks(sample)
    for value, name in PUBLIC.items():
        assert ">>>" not in re.sub(
            r"(?s)```pycon\n.*?```", "", REFERENCE["markdown"](REFERENCE["own_docstring"](value))
        ), name


def test_formulas_are_not_taken_for_markup(sample):
    assert "h_i + Σ_{j→i}" in outside_code_blocks(sample)
    assert "mods[r](g[r], " in outside_code_blocks(sample)


def test_every_page_is_in_the_menu():
    pages = {page.stem for page in DOCS.glob("*.md")} - {"index"}
    pages |= {f"api/{namespace or 'edgefuse'}" for namespace in REFERENCE["NAMESPACES"]}
    assert pages <= set((DOCS / "index.md").read_text(encoding="utf-8").splitlines())


@pytest.mark.full
def test_the_whole_site_has_every_public_name_and_no_broken_link(tmp_path):
    pages = build(DOCS, tmp_path)
    reference = "".join(html for page, html in pages.items() if page.parent.name == "api")
    assert entries(reference) >= set(PUBLIC.values())
    assert reference.count("highlight-pycon") > 50
    assert "&gt;&gt;&gt;" not in outside_code_blocks(reference)
    for page, html in pages.items():
        for file, anchor in set(re.findall(r'(?:href|src)="(?!https?:)([^"#?]*)#?([^"?]*)', html)):
            target = (page.parent / unquote(file)).resolve() if file else page
            assert target.is_file() and (not anchor or f'id="{anchor}"' in pages[target]), (page, file, anchor)
