"""Pages link to the repository's files, so that they work on GitHub. This leads those links to the site's pages."""

import os
import re
from pathlib import Path

from sphinx.application import Sphinx

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
EXAMPLES = sorted(ROOT.glob("examples/*.py"))
SHOWN_AT = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "site/changelog.md",
    ROOT / "LICENSE": "site/licence.md",
    ROOT / "examples": "site/examples.md",
    **{example: f"site/examples.md#{example.stem}py" for example in EXAMPLES},
}


def with_links_from_the_top(text: str, folder: Path) -> str:
    """`text` is from a file in `folder`. Sphinx offers any linked file that is not a page as a download."""

    def from_the_top(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        if not target.exists():
            return link[0]
        return "/" + SHOWN_AT.get(target, Path(os.path.relpath(target, DOCS)).as_posix())

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", from_the_top, text)


def _read_page(app: Sphinx, page: str, source: list[str]) -> None:
    source[0] = with_links_from_the_top(source[0], (DOCS / page).parent)
    if page == "site/examples":
        for example in EXAMPLES:
            source[0] += (
                f"\n## {example.name}\n\n```{{literalinclude}} /../examples/{example.name}\n:language: py\n```\n"
            )


def _read_included(app: Sphinx, path: Path, page: str, source: list[str]) -> None:
    source[0] = with_links_from_the_top(source[0], (DOCS / path).parent)


def setup(app: Sphinx) -> None:
    app.connect("source-read", _read_page)
    app.connect("include-read", _read_included)
