import json
from dataclasses import replace

import pytest
import torch

from reproduce import __main__ as command
from reproduce.experiment import Row, random_splits
from reproduce.gin import TenFolds
from reproduce.table import replace_table, table

ROWS = {row.name: row for row in command.ROWS}


def tiny_row(epochs=1):
    recipe = ROWS["gin/mutag"].experiment.recipe
    recipe = replace(recipe, batch_size=16, schedule=replace(recipe.schedule, epochs=epochs))
    return Row("gin/tiny", TenFolds("MUTAG", recipe), 2, "89.4")


@pytest.fixture
def page(tmp_path, monkeypatch):
    """A checkout whose only row is a tiny one, on twenty graphs that stand in for MUTAG."""
    for folder in ("docs", "gin"):
        (tmp_path / folder).mkdir()
    (tmp_path / "gin" / "MUTAG.txt").write_text("20\n" + "2 0\n0 1 1\n0 1 0\n2 1\n1 1 1\n1 1 0\n" * 10)
    monkeypatch.setenv("EDGEFUSE_DATA", str(tmp_path))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(command, "CHECKOUT", tmp_path)
    monkeypatch.setattr(command, "ROWS", [tiny_row()])
    page = tmp_path / "docs" / "reproduction.md"
    page.write_text("Before\n\n| Model / data | Old |\n| --- | --- |\n\nAfter\n")
    return page


@pytest.mark.full
def test_a_run_resumes_and_writes_the_table_once_it_is_whole(page, tmp_path, capsys):
    first, second = (tmp_path / ".reproduce" / "cells" / "gin" / "tiny" / f"{cell}.json" for cell in range(2))
    absent = Row("gin/absent", replace(tiny_row().experiment, data="NCI1"), 1)
    command.ROWS.insert(0, absent)
    assert command.main(["gin/absent", "gin/tiny/0", "--jobs", "1"]) == 1
    output = capsys.readouterr()
    assert "gin/absent/0 failed" in output.err and "| 1 of 2 |" in output.out
    assert not second.exists() and "Old" in page.read_text()

    command.ROWS.remove(absent)
    first.write_text(json.dumps(json.loads(first.read_text()) | {"curve": [50.0]}))  # a rerun would undo this
    assert command.main(["--jobs", "1"]) == 0
    assert json.loads(second.read_text())["curve"] == [100]
    assert page.read_text() == f"Before\n\n{capsys.readouterr().out}\nAfter\n"
    assert "| gin/tiny | 75.0 ± 35.4 | 2 |" in page.read_text()

    workspace = command.Workspace(None, tmp_path / ".reproduce")
    assert (list(command.saved(tiny_row(), workspace)), command.saved(tiny_row(epochs=2), workspace)) == ([0, 1], {})


def test_patterns_match_whole_names(capsys):
    assert {row.name for row, _ in command.matching_cells("*/ESOL")} == {"dmpnn/esol", "chemprop/esol"}
    assert [cell for _, cell in command.matching_cells("gcn/cora/1")] == [1]
    with pytest.raises(SystemExit):
        command.main(["gc"])
    assert "no cell matches 'gc'" in capsys.readouterr().err


def test_settings_read_the_same_in_every_process():
    assert not [row.name for row in command.ROWS if " at 0x" in repr(row.experiment)]


def test_gins_protocol_takes_one_epoch_for_all_folds():
    assert ROWS["gin/mutag"].experiment.scores([{"curve": [90, 80, 10]}, {"curve": [10, 70, 95]}]) == [80, 70]


def test_splits_share_nothing():
    splits = random_splits(torch.arange(5, 100), 3, "validation", "test")
    assert {name: len(ids) for name, ids in splits.items()} == {"validation": 9, "test": 9, "train": 77}
    assert sorted(torch.cat(list(splits.values())).tolist()) == list(range(5, 100))


def test_the_table_has_a_line_for_each_row_with_results():
    row = Row("some", ROWS["gcn/cora"].experiment, 3, "81.5", digits=2)
    cells = [{"test": 80.0, "seconds": 1, "device": "cpu"}, {"test": 82.0, "seconds": 5, "device": "cuda"}]
    lines = table([row, replace(row, name="none")], {"some": cells, "none": []}).splitlines()
    assert lines[2:] == ["| some | 81.00 ± 1.41 | 2 of 3 | Standard split, up to 200 epochs | 3, with cuda | 81.5 |"]


def test_a_page_without_the_table_is_left_alone(page):
    page.write_text("No table\n")
    with pytest.raises(ValueError, match="has no table"):
        replace_table(page, "")
    assert page.read_text() == "No table\n"
