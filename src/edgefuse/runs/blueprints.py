"""A model's class and arguments as JSON, so that a run opens whatever a later release's defaults are."""

from functools import partial
from inspect import signature
from typing import Any

from edgefuse import models
from edgefuse.runs.kind import Maker

Blueprint = dict[str, Any]


def blueprint_of(model: Maker) -> Blueprint | None:
    """None for a user's own model, whose code a run doesn't hold."""
    made = getattr(model, "func", model)
    name = getattr(made, "__name__", "")
    if name not in models.__all__ or made is not getattr(models, name) or getattr(model, "args", False):
        return None
    arguments = {key: p.default for key, p in signature(model).parameters.items() if p.default is not p.empty}
    is_plain = all(isinstance(value, bool | int | float | str | None) for value in arguments.values())
    return {"class": name, "arguments": arguments} if is_plain else None


def maker_from(blueprint: Blueprint | None) -> Maker:
    if blueprint is None:
        raise ValueError("the run's model is not one of edgefuse's; from Python, pass the `model` that trained it")
    if blueprint["class"] not in models.__all__:
        raise ValueError(f"edgefuse has no model {blueprint['class']!r}")
    return partial(getattr(models, blueprint["class"]), **blueprint["arguments"])
