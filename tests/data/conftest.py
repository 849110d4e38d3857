import dataclasses
import json

import pytest
import torch


@pytest.fixture
def edge_list():
    return lambda graph: [tuple(edge) for edge in torch.stack(graph.edges(), 1).tolist()]


@pytest.fixture
def through_json():
    """Settings as they come back from being stored."""
    return lambda settings: type(settings)(**json.loads(json.dumps(dataclasses.asdict(settings))))
