import copy
import inspect

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import edgefuse as ef


@pytest.fixture
def compare(dgl, with_gradients):
    """Check a layer against DGL's with the same arguments and weights: its results, their gradients and its buffers."""

    def check(name, arguments, graphs, *inputs, redraw=True, tolerance=None, **options):
        classes = [getattr(library.nn, name) for library in (ef, dgl)]
        if "allow_zero_in_degree" in inspect.signature(classes[1]).parameters:
            arguments = {**arguments, "allow_zero_in_degree": True}
        ours, theirs = (layer_class(**copy.deepcopy(arguments)).double() for layer_class in classes)
        for parameter in theirs.parameters() if redraw else ():
            nn.init.normal_(parameter)
        ours.load_state_dict(theirs.state_dict())
        results = []
        for layer, graph in zip((ours, theirs), graphs, strict=True):
            outs = tree_leaves(layer(*([] if graph is None else [graph]), *inputs, **options))
            given = tree_leaves([inputs, options, [parameter for _, parameter in sorted(layer.named_parameters())]])
            variables = [tensor for tensor in given if getattr(tensor, "requires_grad", False)]
            joined = torch.cat([out.flatten() for out in outs])
            results.append((outs, with_gradients(joined, variables), dict(layer.named_buffers())))
        assert_close(*results, atol=tolerance, rtol=tolerance)

    return check
