"""DGL and compiled PyG, set up to run at their best."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import torch._dynamo

# One function is compiled once per width. Past the limit, PyTorch would run it eagerly without a word.
torch._dynamo.config.recompile_limit = 256
torch._dynamo.config.fail_on_recompile_limit_hit = True


@cache
def dgl() -> ModuleType:
    # Its graphbolt is built for one old torch, and message passing doesn't use it.
    sys.modules["dgl.graphbolt"] = ModuleType("dgl.graphbolt")
    os.environ["DGLBACKEND"] = "pytorch"
    return importlib.import_module("dgl")


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as one graph, specialised to every size that is not marked dynamic."""
    return torch.compile(function, fullgraph=True, dynamic=False)


def use_packages_kept_apart(name: str) -> None:
    """Those whose requirements clash with the others'. `make bench` installs them into folders of their own."""
    sys.path.insert(0, str(Path(sys.prefix) / "apart" / name))
