"""Giving our layers the attributes that DGL's have, since subclasses and other code written for DGL read them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

import edgefuse as ef
from edgefuse.common.errors import InvalidTypeError
from edgefuse.graphs import dgl_rules
from edgefuse.nn.inputs import expand_as_pair

Derive = Callable[[Any], Any]

CHANGEABLE_OPTIONS = ("alpha", "k", "norm")  # DGL's layers read these, with an underscore, on every call
WITH_A_MESSAGE_METHOD = ("EGNNConv", "GINEConv", "HGTConv", "RelGraphConv")  # which their `forward` calls in DGL


def _reducer(layer: Any) -> Any:
    return getattr(ef.function, layer.aggregator_type)


def _residual(layer: Any) -> nn.Module | None:
    return nn.Identity() if layer.residual and layer.res_fc is None else layer.res_fc


_ATTENTION: dict[str, Derive] = {"leaky_relu": lambda layer: nn.LeakyReLU(layer.negative_slope)}

# What DGL's layers keep, besides their arguments with an underscore before each name.
DGLS_ATTRIBUTES: dict[str, dict[str, Derive]] = {
    "AtomicConv": {"num_channels": lambda layer: 1 if layer._features_to_use is None else len(layer._features_to_use)},
    "EdgeGATConv": _ATTENTION,
    "GATConv": {
        **_ATTENTION,
        "has_explicit_bias": lambda layer: layer.bias is not None,
        "has_linear_res": lambda layer: layer.res_fc is not None,
        "res_fc": _residual,
    },
    "GATv2Conv": {**_ATTENTION, "bias": lambda layer: layer._bias, "res_fc": _residual},
    "GMMConv": {"_reducer": _reducer},
    "HGTConv": {"sqrt_d": lambda layer: layer._head_size**0.5},
    "NNConv": {"reducer": _reducer, "res_fc": _residual},
    "PNAConv": {
        "tower_in_size": lambda layer: layer.in_size // len(layer.towers),
        "tower_out_size": lambda layer: layer.out_size // len(layer.towers),
    },
    "SGConv": {"_cached_h": lambda layer: None},
}


@functools.cache  # so that no constructor is wrapped twice
def add_dgls_attributes() -> None:
    for name in ef.nn.__all__:
        layer_class = getattr(ef.nn, name)
        if name.endswith(("Conv", "Norm")) and name != "HeteroGraphConv":
            for option in inspect.signature(layer_class).parameters.keys() & CHANGEABLE_OPTIONS:
                setattr(layer_class, f"_{option}", _alias(option))
            layer_class.__init__ = _with_attributes(layer_class)


def _with_attributes(layer_class: Any) -> Callable[..., None]:
    """The class's constructor, which also sets DGL's attributes while edgefuse stands in for it."""
    plain, name = layer_class.__init__, layer_class.__name__
    signature = inspect.signature(layer_class)

    @functools.wraps(plain)
    def initialise(layer: Any, /, *args: Any, **kwargs: Any) -> None:
        has_own_message = name in WITH_A_MESSAGE_METHOD and hasattr(layer, "message")
        if dgl_rules.apply and has_own_message and type(layer).forward is layer_class.forward:
            raise InvalidTypeError(f"edgefuse's {name} calls no method `message`; override its `forward` instead")
        plain(layer, *args, **kwargs)
        if dgl_rules.apply:
            arguments = signature.bind(*args, **kwargs)
            arguments.apply_defaults()
            vars(layer).update(_private_names(layer, arguments.arguments))
            for attribute, derive in DGLS_ATTRIBUTES.get(name, {}).items():
                setattr(layer, attribute, derive(layer))

    return initialise


def _private_names(layer: nn.Module, arguments: dict[str, Any]) -> dict[str, Any]:
    """The constructor's arguments, under the names by which DGL keeps them."""
    names = {f"_{name}": value for name, value in arguments.items()}
    for name in "in_feats", "in_node_feats":
        if name in arguments:
            names[f"_in_src_{name[3:]}"], names[f"_in_dst_{name[3:]}"] = expand_as_pair(arguments[name])
    if "aggregator_type" in arguments:
        names["_aggre_type"] = arguments["aggregator_type"]
    return {name: value for name, value in names.items() if not hasattr(layer, name)}


def _alias(name: str) -> property:
    """`_name` for `name`. A layer that DGL pickled arrives with only the former."""

    def get(layer: Any) -> Any:
        return (
            vars(layer)[f"_{name}"] if f"_{name}" in vars(layer) and not hasattr(layer, name) else getattr(layer, name)
        )

    return property(get, lambda layer, value: setattr(layer, name, value))
