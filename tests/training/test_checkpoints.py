import json

import pytest
import safetensors.torch
import torch
from torch import nn

from edgefuse.training import Schedule, WarmCosine, checkpoints, fit
from edgefuse.training.adam import Adam

X = torch.linspace(-2, 2, 120).view(40, 3).sin()
SCHEDULE = Schedule(epochs=12, patience=4, rate=WarmCosine())


class Shuffled:
    def losses(self, model):
        return ((model(X[ids]) - X[ids].flip(1)).square().mean() for ids in torch.randperm(40).split(16))

    def metrics(self, model, split):
        return {"loss": (model(X) - X.flip(1)).square().mean()}


def ours(model):
    return Adam([{"params": model.parameters(), "weight_decay": 0.01}], lr=0.3)


def pytorchs(model):
    return torch.optim.Adam([{"params": model.parameters(), "weight_decay": 0.01}], lr=0.3, fused=True)


def train(path=None, optimizer=ours, *, stop=None, seed=0, schedule=SCHEDULE, width=3):
    torch.manual_seed(seed)
    tied = nn.Linear(width, width)
    model = nn.Sequential(nn.Linear(3, width), tied, nn.BatchNorm1d(width), nn.Dropout(0.2), tied)
    model.unused = nn.Parameter(torch.ones(1))
    ran = []

    def on_epoch(history):
        if history.epochs == stop:
            raise KeyboardInterrupt
        ran.append(history.epochs)

    history = fit(model, Shuffled(), optimizer(model), schedule, on_epoch, checkpoint=path)
    return {name: weight.tolist() for name, weight in model.state_dict().items()}, history, ran


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run" / "checkpoint.safetensors"


@pytest.mark.parametrize("optimizer", [ours, pytorchs])
def test_a_run_broken_at_any_epoch_ends_with_the_same_bits(tmp_path, optimizer, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "WORK_PER_WRITE", 0)
    weights, history, epochs = train(None, optimizer)
    for stop in epochs[1::2]:
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path / str(stop), optimizer, stop=stop)
        assert train(tmp_path / str(stop), optimizer, seed=1) == (weights, history, epochs[stop - 1 :])


def test_our_adam_gives_pytorchs_bits():
    assert train(None, ours) == train(None, pytorchs)


def test_short_epochs_are_saved_only_at_the_end_and_then_not_run_again(path, monkeypatch):
    monkeypatch.setattr(checkpoints, "LEAST_SECONDS", 1e9)
    with pytest.raises(KeyboardInterrupt):
        train(path, stop=3)
    assert not path.exists()
    weights, history, _ = train(path)
    assert train(path, seed=1) == (weights, history, [])


@pytest.mark.parametrize(
    ("change", "named"),
    [({"schedule": Schedule(epochs=3)}, "epochs"), ({"width": 4}, "model"), ({"optimizer": pytorchs}, "optimizer")],
)
def test_another_trainings_checkpoint_is_refused_and_kept(path, change, named):
    train(path)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=f"differs in its {named}"):
        train(path, **change)
    assert path.read_bytes() == saved


def test_damaged_and_newer_checkpoints_are_named(path):
    train(path)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(ValueError, match=r"can't resume from .*checkpoint.safetensors"):
        train(path)
    safetensors.torch.save_file({}, path, {"checkpoint": json.dumps({"version": 2})})
    with pytest.raises(ValueError, match="has version 2"):
        train(path)
