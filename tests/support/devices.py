import os

import pytest

on_a_device = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") == "1", reason="too large for Triton's interpreter, or beyond what it models"
)
