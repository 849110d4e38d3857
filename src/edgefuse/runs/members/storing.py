"""A `Committee` as JSON and tensors. Only the classes listed here are made on loading, so a file can run no code."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from edgefuse.runs.members.calibration import Calibration
from edgefuse.runs.members.committee import MEMBERS, Committee
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.members.inherited import Inherited
from edgefuse.runs.members.intervals import Interval
from edgefuse.runs.members.neighbours import Neighbours

# Their names, and those of their fields, are part of the run folder's format.
_STORED = Calibration, Committee, Description, Inherited, Interval, Neighbours, Part, *MEMBERS.values()
CLASSES = {stored.__name__: stored for stored in _STORED}


def take_apart(committee: Committee) -> tuple[Any, dict[str, Tensor]]:
    """JSON's values, and the tensors that they name."""
    from scipy.sparse import csr_array  # slow to import

    tensors: dict[str, Tensor] = {}

    def layout(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[path] = torch.from_numpy(np.ascontiguousarray(value))
            return {"array": path}
        if isinstance(value, csr_array):
            return {"sparse": layout([value.data, value.indices, value.indptr], path), "shape": value.shape}
        if dataclasses.is_dataclass(value):
            fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            return {"class": type(value).__name__} | layout(fields, path)
        if isinstance(value, dict):
            return {"fields": {name: layout(item, f"{path}.{name}") for name, item in value.items()}}
        if isinstance(value, list):
            return [layout(item, f"{path}.{index}") for index, item in enumerate(value)]
        return value

    return layout(committee, "committee"), tensors


def put_together(layout: Any, tensors: Mapping[str, Tensor]) -> Any:
    """Undoes `take_apart`."""
    match layout:
        case {"array": name}:
            return tensors[name].numpy()
        case {"sparse": arrays, "shape": shape}:
            from scipy.sparse import csr_array

            matrix = csr_array(tuple(put_together(arrays, tensors)), tuple(shape))
            matrix.check_format()
            return matrix
        case {"class": name, "fields": fields}:
            return CLASSES[name](**put_together({"fields": fields}, tensors))
        case {"fields": fields}:
            return {name: put_together(item, tensors) for name, item in fields.items()}
        case list():
            return [put_together(item, tensors) for item in layout]
    return layout
