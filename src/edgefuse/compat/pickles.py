"""Layers that DGL pickled whole, as `torch.save(model)` does. They arrive as our classes, with DGL's attributes."""

import inspect
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from torch import nn

import edgefuse as ef

Derive = Callable[[Any], Any]

_ATTENTION = {"negative_slope": attrgetter("leaky_relu.negative_slope")}


def _has_residual(layer: Any) -> bool:
    return layer.res_fc is not None


def _aggregate(layer: Any) -> Any:
    """The reducers that DGL pickles by name are strings here: see `PICKLED_NAMES`."""
    is_built_in = isinstance(layer.agg_fn, partial) and isinstance(layer.agg_fn.keywords.get("fn"), str)
    return layer.agg_fn.keywords["fn"] if is_built_in else layer.agg_fn


# What our layers keep, from what DGL's do. Most options only lose an underscore, and are not listed.
OUR_ATTRIBUTES: dict[str, dict[str, Derive]] = {
    "GATConv": {
        **_ATTENTION,
        "residual": _has_residual,
        "message_drop": lambda layer: nn.Dropout(0.0),
        "_shares_fc": lambda layer: hasattr(layer, "fc"),
    },
    "GATv2Conv": {**_ATTENTION, "residual": _has_residual},
    "GMMConv": {"aggregator_type": attrgetter("_reducer.__name__")},
    "HeteroGraphConv": {"aggregate": _aggregate},
    "NNConv": {
        "aggregator_type": attrgetter("_aggre_type"),
        "in_feats": attrgetter("_in_src_feats"),
        "residual": _has_residual,
    },
    "SAGEConv": {"aggregator_type": attrgetter("_aggre_type")},
    "TypedLinear": {"num_bases": lambda layer: None},
}
PICKLED_NAMES = {
    "_agg_func": object,  # never called: it only carries the reducer
    "_stack_agg_func": "stack",
    **{f"_{name}_reduce_func": name for name in ("sum", "mean", "max", "min")},
}


def accept_pickled_layers() -> None:
    for name in ef.nn.__all__:
        layer_class = getattr(ef.nn, name)
        if name.endswith(("Conv", "Norm")) or name in OUR_ATTRIBUTES:
            layer_class.__setstate__ = _restorer(layer_class)


def _restorer(layer_class: type) -> Callable[[nn.Module, dict[str, Any]], None]:
    options = inspect.signature(layer_class).parameters

    def restore(layer: nn.Module, state: dict[str, Any]) -> None:
        nn.Module.__setstate__(layer, state)
        derived: dict[str, Derive] = {name: attrgetter(f"_{name}") for name in options if f"_{name}" in state}
        for name, derive in {**derived, **OUR_ATTRIBUTES.get(layer_class.__name__, {})}.items():
            if not hasattr(layer, name):
                setattr(layer, name, derive(layer))

    return restore
