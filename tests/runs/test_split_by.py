import numpy as np
import pytest

from edgefuse import runs
from edgefuse.runs.problem import read_problem
from edgefuse.runs.split_by import parts_by_time
from tests.support.tables import write_csv

MONTHS = [f"{15 + n % 5}/{n // 5 % 12 + 1:02}/{2020 + n // 60}" for n in range(100)]


def problem(rows, header=("text", "label", "by"), **settings):
    return read_problem(runs.Texts(write_csv("t.csv", header, rows)), runs.Settings(**settings))


def texts(cells):
    return [(f"word{n}", "ab"[n % 2], cell) for n, cell in enumerate(cells)]


def test_the_latest_rows_are_tested_whatever_their_order_and_the_tables_own_split():
    rows = [(*row, "train" if n % 3 else "test") for n, row in enumerate(texts(MONTHS[::-1]))]
    (split,) = problem(rows, ["text", "label", "by", "split"], split_date="By").splits
    assert [split[part].tolist() for part in ("test", "validation")] == [[*range(10)], [*range(10, 20)]]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([80, 10, 10], "train validation test"),
        ([50, 50], "train test"),
        ([40, 30, 29, 1], "train validation test test"),
    ],
)
def test_rows_of_one_date_stay_together(counts, expected):
    times = np.repeat(np.arange(len(counts)), counts)
    assert parts_by_time(times, np.arange(100)).tolist() == np.repeat(expected.split(), counts).tolist()


def test_a_later_copy_is_not_tested_and_a_row_without_a_date_is_left_out():
    made = problem(
        [*texts(range(1900, 2000)), ("Word3", "a", 2000), ("word4", "a", 1985), ("x", "a", "")], split_date="by"
    )
    (split,) = made.splits
    assert 101 in split["train"] and not any(100 in rows or 102 in rows for rows in split.values())
    assert "same input" in made.left_out[100] and "nothing in the split column" in made.left_out[102]


@pytest.mark.parametrize("folds", [None, 3])
def test_no_group_is_on_two_sides(folds):
    labs = np.array([f"Lab {n % 20}" if n % 3 else f" lab {n % 20}" for n in range(200)])
    for split in problem(texts(labs), split_group="by", folds=folds).splits:
        groups = [set(rows % 20) for rows in split.values()]
        assert all(groups) and sum(map(len, groups)) == 20


@pytest.mark.parametrize(
    ("cells", "settings", "message"),
    [
        (["spring"] * 9, {"split_date": "by"}, "expected dates .* got 'spring'"),
        (["2020-01-01"] * 9, {"split_date": "by"}, "two different dates"),
        (["01/02/2020", "03/04/2020"] * 5, {"split_date": "by"}, "day or the month first"),
        ("xyxyxyxy", {"split_group": "by"}, "in 2 groups"),
        ("xyzxyzxyz", {"split_group": "lab"}, "'lab'"),
        ("xyz", {"split_group": "by", "split_date": "by"}, "--split-date and --split-group are two ways"),
        ("xyz", {"split": "random", "split_date": "by"}, "--split-date and --split random are two ways"),
    ],
)
def test_what_cannot_be_split_is_refused(cells, settings, message):
    with pytest.raises(ValueError, match=message):
        problem(texts(cells), **settings)


def test_copies_across_a_tables_own_split_are_noted(caplog):
    problem([*texts(["train"] * 20), ("word1", "a", "test"), ("new", "b", "test")])
    assert "same input as a training row: 1." in caplog.text
