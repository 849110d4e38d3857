"""Putting modules under DGL's names. Each finds its contents in edgefuse, when they are first asked for."""

import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from edgefuse.compat.layers import add_dgls_attributes
from edgefuse.compat.namespaces import NAMESPACES, SHADOWED, not_covered
from edgefuse.compat.pickles import accept_pickled_layers
from edgefuse.compat.spellings import OLDER_NAMES, add_older_attributes
from edgefuse.graphs import dgl_rules

VERSION = "2.1.0"  # the release of DGL that the tests compare with
WORKERS_PATH = str(Path(__file__).with_name("path"))


def install_as_dgl() -> None:
    """Make `import dgl` and its submodules give edgefuse, in this process and in the workers that it starts.

    Call it before anything imports DGL; if something has, it is a RuntimeError. A second call does nothing.
    From then on, all graphs follow DGL in the few cases where edgefuse's own rule differs: see docs/migrating.md.
    """
    present = sys.modules.get("dgl")
    if isinstance(present, StandIn):
        return
    if present is not None:
        raise RuntimeError(
            f"DGL is already imported, from {getattr(present, '__file__', 'elsewhere')}, and the code that imported it "
            "would go on using it; call edgefuse.install_as_dgl() before any import of dgl or of a package that uses it"
        )
    # An import of DGL that failed halfway, as it does beside a current PyTorch, leaves some of its modules behind.
    for name in [name for name in sys.modules if name.startswith("dgl.")]:
        del sys.modules[name]
    modules = {name: StandIn(name) for name in NAMESPACES}
    for name, module in modules.items():
        parent, _, child = name.rpartition(".")
        if parent and name not in SHADOWED:
            setattr(modules[parent], child, module)
    vars(modules["dgl"])["__version__"] = VERSION
    sys.modules.update(modules)
    if MissingNameFinder not in sys.meta_path:
        sys.meta_path.insert(0, MissingNameFinder)
    sys.path.insert(0, WORKERS_PATH)
    add_older_attributes()
    add_dgls_attributes()
    accept_pickled_layers()
    dgl_rules.apply = True


class StandIn(ModuleType):
    def __init__(self, name: str) -> None:
        super().__init__(name, f"edgefuse, standing in for {name}.")
        self.__spec__ = ModuleSpec(name, None, origin="edgefuse", is_package=True)
        self.__package__, self.__path__ = name, []

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return dir(self)
        if not name.startswith("__"):  # tools that search all modules for those must not make us import anything
            for names in self._sources():
                if name in dir(names):
                    return vars(self).setdefault(name, getattr(names, name))
        raise AttributeError(not_covered(f"{self.__name__}.{name}"))

    def __dir__(self) -> list[str]:
        names = {name for names in self._sources() for name in getattr(names, "__all__", dir(names))}
        return sorted(name for name in names | vars(self).keys() if not name.startswith("_"))

    def _sources(self) -> Iterator[object]:
        for source in NAMESPACES[self.__name__]:
            yield import_module(source)
            if source in OLDER_NAMES:
                yield OLDER_NAMES[source]


class MissingNameFinder:
    """Explains a failed import. Python also comes here for `from dgl import name` when there is no such name."""

    @staticmethod
    def find_spec(fullname: str, path: object = None, target: object = None) -> None:
        if isinstance(sys.modules.get(fullname.rpartition(".")[0]), StandIn):
            raise ModuleNotFoundError(not_covered(fullname))
