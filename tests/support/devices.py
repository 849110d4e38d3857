import os

import pytest

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
on_a_device = pytest.mark.skipif(INTERPRETED, reason="too large for Triton's interpreter, or beyond what it models")
