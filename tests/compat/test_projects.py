"""DGL-LifeSci's, ALIGNN's and matgl's models, unmodified, on edgefuse and on DGL."""

import importlib.util

import pytest

from benchmarks.project_models import CASES
from benchmarks.projects import disagreement

pytestmark = pytest.mark.sampled

QUICK = ("AttentiveFP", "ALIGNN")

if not all(map(importlib.util.find_spec, ["dgllife", "alignn", "matgl"])):
    pytest.skip("needs dgllife, alignn and matgl", allow_module_level=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in CASES]
)
def test_results_and_gradients_agree(dgl, name):
    # OGB's virtual nodes have a batch norm over the graphs. On three, DGL's own float32 is 1% from its float64.
    error, _ = disagreement(name, count=8 if name == "OGB's GCN" else 3)
    assert error < 1e-3
