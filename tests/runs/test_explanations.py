import json
import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from edgefuse import runs
from edgefuse.cli import main
from edgefuse.data import DataError
from tests.support.tables import read_csv, write_csv


@pytest.fixture(scope="module")
def planted_words(tmp_path_factory):
    """A run on random words, in which the label is "spam" just if one of them is "prize"."""
    folder, random = tmp_path_factory.mktemp("words"), np.random.default_rng(0)
    texts = [[f"w{word}" for word in random.integers(40, size=8)] for _ in range(200)]
    for text in texts[::3]:
        text[random.integers(8)] = "Prize"
    rows = [(f"m{n}", " ".join(text), "spam" if "Prize" in text else "ham") for n, text in enumerate(texts)]
    file = write_csv(folder / "t.csv", ["id", "text", "label"], rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs.training, "write_report", lambda report, path: None)
        return runs.train(runs.Texts(file, words="learned"), epochs=2, out=folder / "run")


def test_a_planted_word_is_found_and_its_effect_is_that_on_the_runs_prediction(planted_words):
    write_csv("new.csv", ["id", "text"], [("a", "w1 PRIZE w2 w3 prize"), ("b", "w1 w2 w3"), ("c", "w1"), ("d", "")])
    first, _, alone = runs.explain(planted_words, "new.csv", "why.csv")
    runs.predict(planted_words, "new.csv", "out.csv")
    with_it, without = (
        np.log(float(r["probability_label_spam"]) / float(r["probability_label_ham"])) for r in read_csv("out.csv")[:2]
    )
    assert first.strongest(1) == [("prize", pytest.approx(with_it - without, 1e-4))] and with_it > 0 > without
    assert alone.strongest(1) == []
    assert [(row["row"], row["word"]) for row in read_csv("why.csv")[:2]] == [("a", "w1"), ("a", "prize")]


def test_the_command_explains_chosen_rows(planted_words, capsys):
    write_csv("new.csv", ["name", "text"], [("a", "w1 w2"), ("<i>", "<script> prize"), ("c", "w3 w4")])
    line = ["explain", str(planted_words.folder), "new.csv", "--rows", "<i>", "--lines", "4"]
    assert main([*line, "--json", "--out", "why.html"]) == 0
    assert [row["row"] for row in json.loads(capsys.readouterr().out)["rows"]] == ["<i>", "c"]
    page = Path("why.html").read_text(encoding="utf-8")
    assert '--shade:0.85">prize</mark>' in page and "<i>" not in page and "<script" not in page
    assert main(line) == 0
    assert "Effects on the log odds of 'spam': prize +" in capsys.readouterr().out


def test_a_text_that_would_take_too_long_gets_a_note(planted_words, caplog):
    long = " ".join(f"w{n % 200}" for n in range(6000))
    explained = runs.explain(planted_words, write_csv("new.csv", ["id", "text"], [("a", long), ("b", "w1 w2")]))
    assert [row.name for row in explained] == ["b"] and "1,200,000 atoms or words" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rows": "z"}, "no row has the id 'z'"), ({"lines": [1]}, "no row starts on line 1"), ({"id": "key"}, "'key'")],
)
def test_rows_that_are_not_there_are_refused(planted_words, options, message):
    with pytest.raises(DataError, match=message):
        runs.explain(planted_words, write_csv("new.csv", ["id", "text"], [("a", "w1 w2")]), "why.csv", **options)
    assert not Path("why.csv").exists()


def test_a_planted_atom_is_found_in_the_second_molecule_however_it_is_written():
    pytest.importorskip("rdkit")
    pairs = [("C" * (n % 7 + 1) + "O", "C" * (n // 7 % 5 + 1) + ("Cl", "N", "")[n % 3]) for n in range(105)]
    file = write_csv("t.csv", ["a", "b", "y"], [(a, b, 0.5 + 2 * ("Cl" in b)) for a, b in pairs])
    run = runs.train(runs.Molecules(file, "y", ["a", "b"]), model="kernel")
    one, other = runs.explain(run, write_csv("new.csv", ["a", "b"], [("CCO", "CC(C)CCl"), ("OCC", "ClCC(C)C")]))
    assert (one.shading.smiles, one.strongest(1)[0][0]) == ("CCO.CC(C)CCl", "Cl8")
    assert one.effects == pytest.approx(other.effects, abs=1e-5)


def real_data(*names):
    if not (file := Path(os.environ.get("EDGEFUSE_DATA", ""), *names)).exists():
        pytest.skip("needs EDGEFUSE_DATA")
    return file


@pytest.mark.full
def test_a_planted_word_is_found_in_real_sentences():
    lines = real_data("sentence-polarity", "rt-polarity.pos").read_text(encoding="utf-8").splitlines()[:480]
    random, rows = np.random.default_rng(0), []
    for number, words in enumerate(map(str.split, lines)):
        planted = ["garden", "window", None][number % 3]
        if planted:
            words.insert(random.integers(len(words)), planted)
        rows.append((" ".join(words), planted or "neither"))
    run = runs.train(runs.Texts(write_csv("t.csv", ["text", "label"], rows[:420])))
    new = [row for row in rows[420:] if row[1] != "neither"]
    explained = runs.explain(run, write_csv("new.csv", ["text", "label"], new))
    hits = [each.strongest(1)[0][0] == planted for each, (_, planted) in zip(explained, new, strict=True)]
    print(f"first in {sum(hits)} of {len(hits)}", run.folds[0].weights, run.folds[0].fitted["words"])
    assert np.mean(hits) > 0.9


@pytest.mark.full
def test_planted_groups_are_found_in_real_molecules():
    """With -s, this prints the figures in docs/explaining.md."""
    Chem = pytest.importorskip("rdkit.Chem")
    file = real_data("moleculenet", "Lipophilicity.csv")
    causes = {"chlorine": "Cl", "acid": "C(=O)[OH]", "methyl": "[$([CH3]c)]", "amide": "C(=O)[NH]"}
    random = np.random.default_rng(0)

    def matches(smiles, cause):
        return Chem.MolFromSmiles(smiles).GetSubstructMatches(Chem.MolFromSmarts(causes[cause]))

    def row(smiles):
        has = [bool(matches(smiles, cause)) for cause in causes]
        return [smiles, *(has[:3] + random.normal(0, 0.2, 3)), int(has[3])]

    rows = [row(line["smiles"]) for line in random.choice(read_csv(file), 900, replace=False)]
    run = runs.train(runs.Molecules(write_csv("t.csv", ["smiles", *causes], rows[:600]), list(causes)))
    explained = runs.explain(run, write_csv("new.csv", ["smiles", *causes], rows[600:]))
    for cause in causes:
        aucs, are_first = [], {1: [], 2: []}
        for each in explained:
            if each.target == cause and (found := matches(each.shading.smiles, cause)):
                effects = np.array(list(each.effects.values()))
                is_cause = np.isin(range(len(effects)), found)
                aucs.append(roc_auc_score(is_cause, effects))
                are_first[min(len(found), 2)].append(is_cause[effects.argmax()])
        print(
            cause, f"AUC {np.mean(aucs):.3f}", {count: (int(sum(hits)), len(hits)) for count, hits in are_first.items()}
        )
        assert np.mean(aucs) > 0.9
