"""The files of a run: JSON that carries the format's version, and safetensors."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from edgefuse.common.atomic import replacing
from edgefuse.formats.files import DataError
from edgefuse.formats.safetensors_files import save_tensors

FORMAT = 2  # the latest that can be read. A file says 1 unless the first release would misread it

TESTED = "test_predictions.csv"
RUN = "run.json"  # written last, so that a folder with it holds a whole run
RESULT = "result.json"


def write_json(path: Path, fields: dict[str, Any], version: int = 1) -> None:
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": version, **fields}, indent=1), encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
        version = fields.pop("format")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise DataError(path, None, "the file is damaged, or not from edgefuse") from None
    if version not in range(1, FORMAT + 1):
        raise DataError(
            path, None, f"it has format {version}, and this edgefuse reads up to {FORMAT}; upgrade edgefuse"
        )
    return fields


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    own = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    users = Counter(tensor.untyped_storage().data_ptr() for tensor in own.values())  # tied ones are refused
    own = {name: x.clone() if users[x.untyped_storage().data_ptr()] > 1 else x for name, x in own.items()}
    with replacing(path) as draft:
        save_tensors(draft, own)


def read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load_file(path)
    except SafetensorError as error:
        raise DataError(path, None, f"the file is damaged ({error})") from None
