"""How Sphinx builds the manual. `make docs` runs it."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "site"))

project = "edgefuse"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_copybutton", "api_reference", "repository_links"]

myst_heading_anchors = 6  # the same anchors as on GitHub
highlight_language = "text"  # a block without a language is an equation, or output
smartquotes = False  # they would turn the two hyphens of an option into a dash

# `api_reference` chooses among these members.
autodoc_default_options = {"members": True, "inherited-members": True, "undoc-members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "alphabetical"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = project
html_static_path = ["site/style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_domain_indices = False
html_show_copyright = False
copybutton_exclude = ".gp, .go"  # prompts and output
