"""The mark of tests that need TorchScript, which PyTorch 2.16 no longer has."""

import pytest
import torch

needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
