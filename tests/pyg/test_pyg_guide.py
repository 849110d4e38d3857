"""The guide's examples, which check their own results, run as one script."""

import re
from pathlib import Path

import pytest

GUIDE = Path(__file__).parents[2] / "docs" / "pyg.md"


def test_examples_run():
    pytest.importorskip("torch_geometric")
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), str(GUIDE), "exec"), {"__name__": "guide"})
