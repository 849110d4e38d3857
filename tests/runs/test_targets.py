import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from edgefuse.data import DataError
from edgefuse.formats.tables import Table
from edgefuse.runs.targets import read_targets

nan = np.nan


def read(cells, task=None, missing=()):
    return read_targets(Table(Path("t.csv"), np.arange(len(cells)) + 2, {"y": cells}), ["Y"], task, 10, missing)


@pytest.mark.parametrize(
    ("cells", "task", "classes", "values"),
    [
        (["b", "a", "", "b"], None, ["a", "b"], [1, 0, nan, 1]),
        (["1.0", "0.0", "NA", "1"], None, ["0", "1"], [1, 0, nan, 1]),
        (["-1", "1", "1"], None, ["-1", "1"], [0, 1, 1]),
        (["EU", "NA", "", "AS"], None, ["AS", "EU", "NA"], [1, 2, nan, 0]),
        (["Pos", "NA", "pos", "pos", "neg", "ｐｏｓ."], None, ["neg", "pos"], [1, nan, 1, 1, 0, 1]),
        (["TRUE", "NA", "FALSE"], None, ["FALSE", "TRUE"], [1, nan, 0]),
        (["a", "A"], None, ["A", "a"], [1, 0]),
        (["yes", "NA", "no"], None, ["no", "yes"], [1, nan, 0]),
        (["007", "7", "010"], None, ["007", "7", "010"], [0, 1, 2]),
        (["1", "2", "3"] * 3, None, ["1", "2", "3"], [0, 1, 2] * 3),
        (["1", "2", "3"] * 3, "regression", [], [1, 2, 3] * 3),
        (["10", "200", "3000"] * 3, None, [], [10, 200, 3000] * 3),
        (["Co", "CO", "Na", "No", "NO", "NA"], None, ["CO", "Co", "NO", "Na", "No"], [1, 0, 3, 4, 2, nan]),
        (["Myc", "MYC", "Aa", "aa"], None, ["Aa", "MYC", "Myc", "aa"], [2, 1, 0, 3]),
        (["Yes", "YES", "No", "NO", "no"], None, ["No", "Yes"], [1, 1, 0, 0, 0]),
        (["<5", "5-10", ">10"], None, ["5-10", "<5", ">10"], [1, 0, 2]),
        (["1", "2", "3+"], None, ["1", "2", "3+"], [0, 1, 2]),
        (["1", "2", ">2"], "classification", ["1", "2", ">2"], [0, 1, 2]),
        (["good", "very good", "bad", "very bad"], None, ["bad", "good", "very bad", "very good"], [1, 3, 0, 2]),
        (["[Na+]", "CCO", "C"], None, ["C", "CCO", "[Na+]"], [2, 1, 0]),
        (["4", "4,5", "5", "3,5", "3"], None, [], [4, 4.5, 5, 3.5, 3]),
        (["1", "1,2", "2,2", "2"], None, [], [1, 1.2, 2.2, 2]),
        (["0", "1", "1.0"], "multi-label", ["0", "1"], [0, 1, 1]),
        (["0,5", "", "1,25"], None, [], [0.5, nan, 1.25]),
        (["0.5", "1.5"], "classification", ["0.5", "1.5"], [0, 1]),
        (["Paris, FR", "Lyon, FR", "Bonn, DE"], None, ["Bonn, DE", "Lyon, FR", "Paris, FR"], [2, 1, 0]),
    ],
)
def test_the_cells_tell_the_task(cells, task, classes, values):
    [(target, found)] = read(cells, task)
    assert (target.name, list(target.classes)) == ("y", classes)
    np.testing.assert_equal(found, values)


@pytest.mark.parametrize("cells", [["0", "1", "-999"], ["0.5", "7.25", "-9999.0"], ["1", "5", "99"]])
def test_a_far_number_of_nines_may_be_a_gap(cells):
    code = cells[2].removesuffix(".0")
    with pytest.raises(DataError, match=f"line 4: {code} .*--missing={code}.*--task"):
        read(cells * 3)
    assert np.isnan(read(cells, missing=[code])[0][1][2])
    assert read(cells, "regression")[0][1][2] == int(code)


def test_a_near_number_of_nines_is_a_number():
    assert read(["12", "60", "99", "-9"])[0][1].tolist() == [12, 60, 99, -9]


def test_lists_of_labels_give_a_target_for_each():
    (a, in_a), (b, in_b) = read(["a; b", "a", "", "b"])
    assert (a.name, b.name) == ("y_a", "y_b")
    np.testing.assert_equal([in_a, in_b], [[1, 1, nan, 0], [1, 0, nan, 1]])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*map(str, np.arange(12) / 8), "<0.1"], "line 14: expected a number .* got '<0.1'"),
        (["0", "1"] * 20 + ["l"], "line 42: .* set the task"),
        (["1", "2", "4", ">4", "<1"] * 3, "line 5: .* got '>4'; write a plain number"),
        (["0", "1", ">=10"], "line 4: .* got '>=10'"),
        (["1", "2", "#DIV/0!"], "line 4: .*--missing '#DIV/0!'"),
        (["a", "b", "#REF!"], "line 4: a spreadsheet has left '#REF!'"),
        (["mg/L", "1", "2", "1"], "line 2: .*delete the row if it gives units"),
        (["0.5", "1.5", "ND", "ND"], "line 4: .*--missing 'ND'"),
        (["1", "8", "64", "?", "?"], "line 5: .*--missing '.'"),
        ([f"{n} mg" for n in range(12)], "line 2: .*got '0 mg'"),
        (["0.5", "1.5", "007", "x"] * 3, "got 'x'"),
        (["2024-01-05", "2024-01-06"] * 3, "holds dates"),
        (["1", "2", "3", "1,2", "2,3"], "line 5: '1,2' .* a number, 1.2, or a list, 1;2.*--task"),
        (["(5)", "(7)", "3"], "expected a number"),
        (["0.1 0.2", "0.3 0.4"], "line 2: .*vectors"),
        (["[0, 1, 0]", "[1, 0, 0]"], "line 2: .*vectors"),
        (["[0.5 1.5]", "[2.5 1. ]"], "line 2: .*vectors"),
        (["a", "a"], "only one class, 'a'"),
        (["1", "1", ""], "every row has the same value"),
        (["", "NA"], "is empty"),
        ([f"name {n}" for n in range(30)], "30 classes in 30 rows"),
    ],
)
def test_a_doubtful_column_is_refused(cells, message):
    with pytest.raises(DataError, match=message):
        read(cells)


@pytest.mark.parametrize("task", [None, "multi-label"])
@pytest.mark.parametrize(
    ("labels", "spell"),
    [
        (["a, b", "it's", "é x"], spell)
        for spell in (str, json.dumps, lambda x: str(tuple(x)), lambda x: str(set(x)), lambda x: str(np.array(x)))
    ]
    + [(["a", "b c", "d"], lambda x: str(list(np.array(x)))), (["a", "b c", "d"], lambda x: f"[{', '.join(x)}]")]
    + [(["mildew", "rust", "scab"], " ".join), (["a", "b", "c"], lambda x: 'c("' + '", "'.join(x) + '")')]
    + [(["1", "12", "3"], mark.join) for mark in (",", ", ", ";", "|", " ")]
    + [(["1", "12", "3"], lambda x, mark=mark: f"[{mark.join(x)}]") for mark in (",", ", ", "  ")],
)
def test_lists_as_people_save_them(labels, spell, task):
    chosen = [list(some) for count in (1, 2, 3) for some in combinations(labels, count)]
    found = {target.name: values.tolist() for target, values in read(list(map(spell, chosen)), task)}
    assert found == {f"y_{label}": [label in some for some in chosen] for label in labels}


def test_an_empty_list_has_no_label_and_is_no_gap():
    np.testing.assert_equal(
        [values for _, values in read(["['a']", "[]", "", "['b']"])], [[1, 0, nan, 0], [0, 0, nan, 1]]
    )


@pytest.mark.parametrize(
    ("cells", "missing", "classes", "values"),
    [
        (["1", "2", "unknown", "Unknown"], "unknown", ["1", "2"], [0, 1, nan, nan]),
        (["0.0", "1.0", "-1.0"], "-1", ["0", "1"], [0, 1, nan]),
        (["0.5", "#DIV/0!", "2.5"], "#DIV/0!", [], [0.5, nan, 2.5]),
        (["EU", "NA", "AS"], "NA", ["AS", "EU"], [1, nan, 0]),
    ],
)
def test_a_gap_can_be_named(cells, missing, classes, values):
    [(target, found)] = read(cells, missing=[missing])
    assert list(target.classes) == classes
    np.testing.assert_equal(found, values)


def test_a_class_that_may_be_a_gap_is_pointed_out(caplog):
    [(target, _)] = read(["1", "2", "unknown", "unknown"])
    assert "unknown" in target.classes and "--missing 'unknown'" in caplog.text


def test_a_multi_hot_vector_is_no_list_of_the_labels_0_and_1():
    with pytest.raises(DataError, match="vectors"):
        read(["[0, 1, 1]", "[1, 0, 0]", ""], "multi-label")


def test_spaced_lists_may_all_have_one_length():
    assert len(read([" ".join(pair) for pair in combinations("abcde", 2)])) == 5


def test_classes_that_differ_in_spacing_are_one_or_pointed_out(caplog):
    [(target, _)] = read(["no fraud", "no fraud", "no  fraud", "no_fraud", "fraud"])
    assert target.classes == ["fraud", "no fraud", "no_fraud"]
    assert "'no_fraud' and 'no fraud' are two classes" in caplog.text


def test_a_plus_sign_makes_no_new_class():
    assert read(["+1", "+1", "-1", "1"])[0][0].classes == ["-1", "+1"]
