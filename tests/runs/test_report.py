import base64
import re
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest

from edgefuse.runs.report import Outcome, Report, Shading, write_report
from edgefuse.runs.report.confusion import Confusion
from edgefuse.training import History

NAN = np.nan


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.text, self.rows, self.images, self._in_row = html, set(), "", [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *(name for name, _ in attributes)}
        if tag == "tr":
            self.rows.append([])
            self._in_row = True
        elif tag in ("td", "th"):
            self.rows[-1].append("")
        elif tag == "img":
            self.images.append(base64.b64decode(dict(attributes)["src"].split("base64,")[1]).decode())

    def handle_endtag(self, tag):
        self._in_row &= tag != "tr"

    def handle_data(self, data):
        self.text += data
        if self._in_row and self.rows[-1]:
            self.rows[-1][-1] = " ".join((self.rows[-1][-1] + " " + data).split())


@pytest.fixture
def page(tmp_path):
    def write(title="A run", **contents):
        write_report(Report(title, **contents), tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return write


def outcome(actual, predicted, classes=(), confidence=None, name="y"):
    return Outcome(name, np.array(actual, float), np.array(predicted), classes, confidence and np.array(confidence))


def test_the_users_text_stays_text(page):
    odd = '"><script onload=x>$\\frac$ {{7*7}} 体育'
    history = History([1.0], [{"loss": 1.0}], kept=1)
    with matplotlib.rc_context({"text.usetex": True}):
        shown = page(
            odd + "\udcff",
            facts={odd: odd},
            scores={"test": {odd: 1.0}},
            baseline_name=odd,
            histories=[history],
            outcomes=[outcome([0, 1], [1, 1], [odd, "b"], name=odd), outcome([1, 2], [2, 2], name=odd)],
            ids=[odd, odd],
            inputs=[odd, odd],
            left_out=[(odd, odd)],
            notes=[odd],
            explain=lambda keys: dict.fromkeys(keys, Shading([odd], [1.0])),
        )
    assert not shown.tags & {"script", "onload", "href", "link"}
    assert [odd, odd, odd, "1.000", "2.000", "1.000"] in shown.rows
    assert len(shown.images) == 2
    assert not any("script" in image for image in shown.images)


def test_the_matrix_counts_known_rows_and_the_surest_errors_come_first(page):
    classes = outcome([0, 0, 0, 1, NAN, 1], [0, 1, 1, 1, 0, 0], ["cat", "dog"], [0.9, 0.6, 0.8, 0.9, 1, 0.7])
    rows = page(outcomes=[classes], ids=list("abcdef")).rows
    assert rows[1:3] == [["cat", "1", "2"], ["dog", "1", "1"]]
    assert ["cat", "3", "33.3%", "50.0%", "dog"] in rows
    assert rows[-3:] == [["c", "cat", "dog", "80.0%"], ["f", "dog", "cat", "70.0%"], ["b", "cat", "dog", "60.0%"]]


def test_each_label_of_several_has_a_row(page):
    labels = [outcome([1, 1, 1, 0], [1, 0, 0, 0], "01", name="toxic"), outcome([0, NAN, 0, 0], [1, 1, 0, 0], "01")]
    rows = page(outcomes=[*labels, outcome([NAN] * 4, [0] * 4, "01", name="never measured")]).rows
    assert ["toxic", "1", "1", "0", "2", "1"] in rows
    assert ["y", "1", "0", "1", "0", "2"] in rows


@pytest.mark.parametrize(("test", "warnings"), [({"auc": 0.7, "rmse": 1.0}, 0), ({"auc": 0.5, "rmse": 3.0}, 2)])
def test_a_score_that_does_not_beat_the_baseline_is_marked(page, test, warnings):
    assert page(scores={"test": test}, baseline={"auc": 0.5, "rmse": 2.0}).text.count("No better") == warnings


@pytest.mark.filterwarnings("error")
def test_constant_and_infinite_values_are_drawn(page):
    history = History([NAN, 1.0], [{"loss": np.inf}, {"loss": 1.0}], kept=2)
    shown = page(histories=[history], outcomes=[outcome([5, 5, 5], [5, np.inf, NAN]), outcome([NAN], [1])])
    assert len(shown.images) == 2
    assert sorted(row[3] for row in shown.rows[-2:]) == ["inf", "–"]


def test_a_long_text_shows_the_passage_that_weighs_most(page):
    words, weights = [f"w{i}" for i in range(5000)], np.eye(1, 5000, 3000)[0]
    shown = page(outcomes=[outcome([0], [1], "ab")], explain=lambda keys: {keys[0]: Shading(words, weights)})
    assert re.findall(r'--shade:0.85">(\w+)</mark>', shown.html) == ["w3000"]
    assert shown.html.rpartition("<table")[2].count("<mark") == 122


def test_atoms_are_shaded(page):
    pytest.importorskip("rdkit")
    shown = page(
        outcomes=[outcome([0], [1], "ab")], explain=lambda keys: {keys[0]: Shading([], [0.0, 0.0, 1.0], "CCO")}
    )
    assert re.findall(r"<ellipse[^>]*class='atom-(\d)'[^>]*fill:#FF9919E", shown.images[0]) == ["2"]


def test_many_classes_and_rows_make_a_small_page(page):
    random, rows = np.random.default_rng(0), 100_000
    classes = outcome(*random.integers(5000, size=(2, rows)), [f"class {i}" for i in range(5000)])
    shown = page(outcomes=[classes, outcome(*random.normal(size=(2, rows)))], left_out=[(1, "no label")] * rows)
    assert len(shown.html) < 300_000
    assert ["no label", "100,000"] in shown.rows
    assert np.sum(Confusion.of(classes).counts) == rows
