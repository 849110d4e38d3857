"""CUDA graph capture, during which nothing can be read from the device."""

import torch


def is_capturing(device: torch.device) -> bool:
    """Whether work on that device goes into a CUDA graph, so that the host can't wait for any result."""
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()
