import json
from pathlib import Path

import pytest
import torch

from edgefuse.cli import main
from edgefuse.runs.rare_classes import rare_classes
from edgefuse.training import History, Objective, Target
from tests.support.tables import write_csv


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([2254, 46], {"y": 1}),
        ([200, 800], {"y": 0}),
        ([490, 20, 490], {"y": 1}),
        ([650, 350], {}),
        ([5, 1], {}),
        ([351, 217, 418, 818, 426, 298, 180], {}),
    ],
)
def test_which_classes_are_rare(counts, expected):
    values = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts)).double()[:, None]
    assert rare_classes(Objective([Target("y", "abcdefg"[: len(counts)])]), values) == expected


@pytest.mark.parametrize(("common", "headline"), [(["no"], "auc"), (["no", "maybe"], "f1")])
def test_with_a_rare_class_accuracy_neither_leads_nor_picks_the_epoch(common, headline, capsys, monkeypatch, reports):
    rows = [(f"one word{n}", "yes" if n % 20 == 0 else common[n % len(common)]) for n in range(400)]
    write_csv("t.csv", ["text", "y"], rows)
    watched, record = set(), History.record
    monkeypatch.setattr(History, "record", lambda *arguments: (watched.add(arguments[-1]), record(*arguments)))
    assert main(["train", "texts", "t.csv", "--label", "y", "--words", "learned", "--epochs", "1", "--out", "run"]) == 0
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert f"test {headline} " in last_line and "finding 0 of 2 rows of the rare class 'yes'" in last_line
    result = json.loads(Path("run/result.json").read_text())
    assert result["headline"] == next(iter(result["test"])) == next(iter(reports[0].scores["test"])) == headline
    assert result["targets"]["y"]["rare_class"] == {"class": "yes", "rows": 2, "found": 0}
    assert "found 0 of 2" in reports[0].notes[-1]
    assert watched == {("loss",), ()}  # the last epochs train on the validation rows too, and watch nothing
