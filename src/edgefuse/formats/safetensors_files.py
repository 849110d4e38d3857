"""Writing a safetensors file as any other file is written."""

import os
import re
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

_SYSTEM_ERROR = re.compile(r"(?:os error|Os \{ code:) (\d+)")  # as Rust spells it; older safetensors give the latter


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """As `save_file`, but a full disk is an OSError, and the file gets the usual permissions, not its owner's alone."""
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.torch.save_file(tensors, path, metadata)
    except SafetensorError as error:
        if not (found := _SYSTEM_ERROR.search(str(error))):
            raise
        code = int(found[1])
        raise OSError(code, os.strerror(code), str(path), code) from None  # on Windows the last gives the errno
    path.chmod(mode)
