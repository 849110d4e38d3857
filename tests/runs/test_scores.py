import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import metrics

from edgefuse import runs
from edgefuse.cli import main
from edgefuse.runs import scoring
from edgefuse.runs.positives import with_positives
from edgefuse.runs.report import write_report
from edgefuse.runs.scoring import Scored, Scorer
from edgefuse.training import Objective, Target
from tests.support.tables import read_csv, write_csv


def scored(rows, seed):
    """Of a number whose RMSE is 1, and a class that is right four times in five."""
    random = np.random.default_rng(seed)
    number, chosen = random.normal(size=rows), random.integers(2, size=rows)
    values = np.column_stack([number + random.normal(size=rows), chosen ^ (random.random(rows) < 0.2)])
    objective = Objective([Target("y"), Target("c", "01")])
    problem = SimpleNamespace(objective=objective, values=torch.tensor(values), bounds=torch.zeros(rows, 2))
    return Scorer(problem), [Scored(np.arange(rows), torch.tensor(np.column_stack([number, 1 - chosen, chosen])))]


@pytest.mark.parametrize("rows", [2000, 40_000])
def test_intervals_are_as_wide_as_theory_says(rows, monkeypatch):
    monkeypatch.setattr(scoring, "MOST_RESAMPLED_ROWS", 2000)
    scorer, folds = scored(rows, 0)
    intervals, scores = scorer.intervals(folds, 0)[None], scorer.scores(folds)[None]
    assert np.ptp(intervals["rmse"]) == pytest.approx(2 * 1.96 / (2 * rows) ** 0.5, 0.2)
    assert np.ptp(intervals["accuracy"]) == pytest.approx(2 * 1.96 * (0.16 / rows) ** 0.5, 0.2)
    assert all(low < scores[name] < high for name, (low, high) in intervals.items())


def test_folds_that_share_their_test_rows_get_no_narrower_interval():
    scorer, folds = scored(100, 0)
    assert scorer.intervals(folds * 3, 0)["y"]["rmse"] == pytest.approx(scorer.intervals(folds, 0)["y"]["rmse"])


def test_a_perfect_accuracy_is_still_uncertain():
    scorer, (fold,) = scored(20, 0)
    scorer.problem.values[:, 1] = fold.predicted[:, 2]
    intervals = scorer.intervals([fold], 0)["c"]
    assert intervals["accuracy"] == pytest.approx([0.88, 1], abs=0.02) and "auc" not in intervals


@pytest.mark.parametrize(
    ("classes", "named", "expected"),
    [
        ("0 1", None, "1"),
        ("active inactive", None, "active"),
        ("no yes", None, "yes"),
        ("ham spam", None, "ham"),
        ("0 1", "0", "0"),
    ],
)
def test_which_class_is_positive(classes, named, expected):
    objective = Objective([Target("y", classes.split())])
    (target,) = with_positives(objective, np.array([[0.0], [1], [1]]), named, None).targets
    assert target.classes[target.positive] == expected


@pytest.fixture
def reviews():
    random = np.random.default_rng(0)
    rows = []
    for n, (size, colour) in enumerate(random.integers(4, size=(300, 2))):
        state = "active" if size + random.normal() > 2 else "inactive"
        rows.append(
            [
                f"R{n}",
                f"size{size} colour{colour} n{n}",
                1000 * (size + random.normal()),
                colour + random.normal(),
                state,
            ]
        )
    copies = [["<b>", rows[0][1].upper(), rows[0][2] + 9000, rows[0][3] + 0.01, ""], ["empty", "", 1, 1, "active"]]
    return write_csv("t.csv", ["Review ID", "text", "grams", "hue", "state"], rows + copies)


def test_each_target_and_member_is_scored_and_no_units_are_mixed(reviews, reports, capsys):
    line = "train texts t.csv --label grams hue state --words learned --epochs 1 --threshold 0.3 --out run"
    assert main(line.split()) == 0
    result, rows = json.loads(Path("run/result.json").read_text()), read_csv("run/test_predictions.csv")
    grams, state = (result["targets"][name] for name in ("grams", "state"))
    pair = ([float(row[name]) for row in rows] for name in ("grams", "predicted_grams"))
    assert grams["test"]["r2"] == pytest.approx(metrics.r2_score(*pair), abs=1e-5)
    assert grams["interval"]["r2"][0] < grams["test"]["r2"] < grams["interval"]["r2"][1]
    assert grams["baseline"]["r2"] <= 0
    assert grams["coverage"] == np.mean(
        [float(r["lower_grams"]) <= float(r["grams"]) <= float(r["upper_grams"]) for r in rows]
    )
    is_flagged = [float(row["probability_state_active"]) > 0.3 for row in rows]
    assert is_flagged == [row["predicted_state"] == "active" for row in rows]
    assert state["test"]["recall"] == pytest.approx(
        metrics.recall_score([r["state"] == "active" for r in rows], is_flagged)
    )
    assert sum(member["weight"] for member in result["members"].values()) == pytest.approx(1)

    terminal = capsys.readouterr().out
    assert result["headline"] == "r2" and "rmse" not in result["interval"] | reports[0].scores["test"]
    assert terminal.count("RMSE") == 2 and "test r2 " in terminal.splitlines()[-1]
    assert "empty (line 303): the text has no words" in terminal
    write_report(reports[0], "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    for member in ("linear", "network"):
        score = f"{result['members'][member]['test']['r2']:.3f}"
        assert score in page and any(line.split()[:1] == [member] and score in line for line in terminal.splitlines())
    assert "&lt;b&gt;: <b>" in page
    assert [(each["target"], each["rows"]) for each in result["conflicts"]] == [("grams", ["R0", "<b>"])]
    assert [row["line"] for row in read_csv("run/conflicts.csv")] == ["2", "302"]


def test_a_value_within_a_bound_is_no_conflict():
    rows = [(f"word{n}", n + 0.5) for n in range(30)] + [("word1", "<20"), ("word2", ">20")]
    run = runs.train(runs.Texts(write_csv("t.csv", ["text", "label"], rows)), model="linear")
    assert [conflict["values"] for conflict in run.result["conflicts"]] == [["2.5", ">20"]]


def test_one_test_row_gives_no_headline_for_several_numbers(reports, capsys):
    write_csv("t.csv", ["text", "a", "b"], [(f"word{n}", n + 0.5, n / 7) for n in range(5)])
    assert main(["train", "texts", "t.csv", "--label", "a", "b", "--words", "learned", "--epochs", "1"]) == 0
    assert "too few test rows" in capsys.readouterr().out
    write_report(reports[0], "report.html")
    assert "Models" in Path("report.html").read_text(encoding="utf-8")
