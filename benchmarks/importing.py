"""One package imported twice in a process: on DGL, and on edgefuse standing in for it."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import edgefuse as ef

PACKAGES = ("dgl", "dgllife", "alignn", "matgl")
MODULES = {
    "dgl": "dgl",
    "models": "dgllife.model",
    "gatv2": "dgllife.model.model_zoo.gatv2_predictor",
    "utils": "dgllife.utils",
    "crystals": "alignn.graphs",
    "alignn": "alignn.models.alignn",
    "atomwise": "alignn.models.alignn_atomwise",
    "ealignn": "alignn.models.ealignn_atomwise",
}
MATGL = {"dgl": "dgl", "models": "matgl.models", "pes": "matgl.apps.pes", "crystals": "matgl.ext.pymatgen"}


@contextmanager
def without_dgl() -> Iterator[None]:
    """A block that starts as if neither DGL nor a package that uses it had been imported, and leaves none of them."""

    def take() -> dict:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in PACKAGES}

    before, path = take(), sys.path.copy()
    try:
        yield
    finally:
        take()
        sys.modules.update(before)
        sys.path[:] = path


@cache
def projects(on_edgefuse: bool, is_matgl: bool = False) -> SimpleNamespace:
    """The modules of `MODULES` or `MATGL`, unmodified. Real DGL must have been imported, as `peers.dgl` does."""

    def imported() -> SimpleNamespace:
        names = MATGL if is_matgl else MODULES
        return SimpleNamespace(**{short: importlib.import_module(name) for short, name in names.items()})

    if not on_edgefuse:
        return imported()
    with without_dgl():
        ef.install_as_dgl()
        return imported()
