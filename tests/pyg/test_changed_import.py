"""PyG's own layers, loaded a second time with edgefuse's base class and utilities in place of PyG's."""

import importlib.util
from unittest import mock

import pytest
from pyg_zoo import LAYERS, build, run
from torch.testing import assert_close

import edgefuse as ef

pytestmark = pytest.mark.sampled

pyg = pytest.importorskip("torch_geometric")
UTILITIES = set(ef.utils.__all__) - {"expand_as_pair"}  # which is DGL's


class Rebased:
    """A namespace like torch_geometric.nn."""

    aggr = pyg.nn.aggr

    def __getattr__(self, name):
        spec = importlib.util.find_spec(getattr(pyg.nn, name).__module__)
        module = importlib.util.module_from_spec(spec)
        with (
            mock.patch.object(pyg.nn.conv, "MessagePassing", ef.MessagePassing),
            mock.patch.multiple(pyg.utils, **{name: getattr(ef.utils, name) for name in UTILITIES}),
        ):
            spec.loader.exec_module(module)
        return getattr(module, name)


@pytest.mark.parametrize("name", LAYERS)
def test_layer_gives_the_same_values_and_gradients(name, with_gradients):
    (theirs, arguments), (ours, _) = build(name, pyg.nn), build(name, Rebased())
    assert any(isinstance(module, ef.MessagePassing) for module in ours.modules())
    ours.load_state_dict(theirs.state_dict())
    assert_close(run(ours, arguments, with_gradients), run(theirs, arguments, with_gradients))
