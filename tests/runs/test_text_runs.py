import json
import shutil
from functools import partial
from itertools import product
from pathlib import Path

import pytest

from edgefuse import runs
from edgefuse.data import DataError, split_words
from edgefuse.runs.kinds import words
from edgefuse.training import ranks
from tests.support.tables import read_csv, write_csv

THINGS = ["film", "book", "play", "song", "meal", "trip", "game", "show", "talk", "day"]
MOODS = {"good": "好", "fine": "好", "bad": "=bad", "dull": "=bad"}
ROWS = [(f"The {thing} is {word}, so {word}", MOODS[word], "train") for thing, word in product(THINGS, MOODS)]

train = partial(runs.train, split_column="part", out="run")


@pytest.fixture(autouse=True)
def reviews():
    more = [("The opera is bad", "=bad", "test"), ("An opera so fine", "好", "test"), ("...", "好", "train")]
    write_csv("reviews.csv", ["text", "label", "part"], ROWS + more)


@pytest.mark.parametrize("model", runs.Texts.recipes)
def test_without_the_extra_words_are_learned_and_it_says_so(monkeypatch, reports, model):
    monkeypatch.setattr(words, "find_spec", lambda name: None)
    run = train(runs.Texts("reviews.csv"), model=model, epochs=30)
    assert "learned word features" in run.result["notes"][0]
    assert "opera" not in run.folds[0].fitted["featuriser"]["vocabulary"]
    assert run.result["left_out"] == [{"line": 44, "reason": "the text has no words"}]
    [shading] = reports[0].explain([(0, "label")]).values()
    assert (shading.words, len(shading.effects)) == (["The", "opera", "is", "bad"], 4)

    write_csv("new.csv", ["text"], [[ROWS[0][0]], ["x" * 1_000_001], [ROWS[2][0]]])
    runs.predict("run", "new.csv", "out.csv", embeddings=True)
    lines = Path("out.csv").read_text(encoding="utf-8").splitlines()
    assert ",好," in lines[1] and "the limit is 1,000,000" in lines[2] and ",'=bad," in lines[3]


def test_pretrained_features_predict_as_they_scored():
    Path("vectors.txt").write_text("good 1 0\nfine 1 1\nbad -1 0\ndull -1 1\nopera 0 5\n")
    train(runs.Texts("reviews.csv", words="vectors.txt"), epochs=1)
    runs.predict("run", "reviews.csv", "out.csv")
    scored, again = read_csv("run/test_predictions.csv"), read_csv("out.csv")[40:42]
    assert [float(row["probability_label_好"]) for row in again] == pytest.approx(
        [float(row["probability_label_好"]) for row in scored], abs=1e-6
    )


@pytest.mark.parametrize(
    ("text", "encoder"),
    [
        ("This is the best film", words.ENGLISH),
        ("Das war mein bester Film", words.MULTILINGUAL),
        ("好 the", words.MULTILINGUAL),
    ],
)
def test_the_encoder_suits_the_language_and_one_that_is_out_of_reach_is_named(monkeypatch, caplog, text, encoder):
    def offline(name):
        raise OSError("no network")

    monkeypatch.setattr(words, "find_spec", lambda name: True)
    monkeypatch.setattr(words, "_loaded_encoder", offline)
    assert words.choose_words(None, [text]) is None
    assert f"{encoder} can't be loaded: no network" in caplog.text


def write_vectors(sign):
    Path("words").write_text(f"good {sign}1 0\nbad +0 {sign}9\n")


def write_encoder(sign):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad"]
    transformers.BertTokenizer(vocab={token: index for index, token in enumerate(tokens)}).save_pretrained("words")
    sizes = {"hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    torch.manual_seed(ord(sign))
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokens), **sizes)).save_pretrained("words")


@pytest.mark.parametrize("write", [write_vectors, write_encoder])
def test_a_run_knows_its_word_features_by_their_contents(write, monkeypatch, caplog):
    def predicted():
        runs.predict("run", "reviews.csv", "out.csv")
        return read_csv("out.csv")

    compared = []
    monkeypatch.setattr(ranks, "check_same", compared.append)
    write("+")
    stored = train(runs.Texts("reviews.csv", words="words"), epochs=1).folds[0].fitted["words"]
    assert {"word features": stored["checksum"]} in compared
    expected = predicted()
    write("-")
    with pytest.raises(DataError, match="no longer those of the"):
        predicted()
    shutil.move("words", "elsewhere")
    with pytest.raises(DataError, match="put a copy here"):
        predicted()
    write("+")
    assert predicted() == expected

    # As version 0.1.0 stored it.
    run = json.loads(Path("run/run.json").read_text())
    del run["folds"][0]["fitted"]["words"]["checksum"]
    if "vectors" in stored:
        run["folds"][0]["fitted"]["words"]["bytes"] = Path("words").stat().st_size
    Path("run/run.json").write_text(json.dumps(run))
    assert predicted() == expected and "has no checksum" not in caplog.text
    write("-")
    with pytest.raises(DataError, match=r"they don't give its test_predictions\.csv"):
        predicted()
    Path("run/test_predictions.csv").unlink()
    assert predicted() != expected and "has no checksum" in caplog.text


def test_a_run_learns_from_emoji_and_marks():
    moods = {"😍": "good", "😡": "bad", "काम": "good", "कमी": "bad"}
    rows = [(f"{thing} {word}", mood, "train") for thing in THINGS for word, mood in moods.items()]
    write_csv("reviews.csv", ["text", "label", "part"], rows + [(f"new {w}", m, "test") for w, m in moods.items()])
    assert train(runs.Texts("reviews.csv", words="learned"), epochs=10).result["test"]["accuracy"] == 1


def test_stars_and_emoji_that_look_like_letters_are_words():
    assert split_words("it™ ★☆ ‼️ ㊙️ ｆｉｎｅ") == ["it", "™", "★", "☆", "‼", "㊙", "fine"]
