"""Texts, from a table."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from edgefuse.common.cache import cache_folder
from edgefuse.data import TextEncoder, TextFeaturiser, split_words
from edgefuse.data.text.graphs import MAX_TEXT_LENGTH, UNKNOWN
from edgefuse.data.text.ngrams import word_counts
from edgefuse.data.text.words import WordCutter
from edgefuse.formats.files import PathLike
from edgefuse.formats.tables import Table, read_table, stream_table
from edgefuse.models import MPAD
from edgefuse.runs.kind import Examples, Fitted, Maker, as_list
from edgefuse.runs.kinds.feature_columns import (
    WithFeatureColumns,
    columns_needed,
    feature_parts,
    feature_tensors,
    note_unknown_features,
)
from edgefuse.runs.kinds.recipes import TEXT_RECIPES
from edgefuse.runs.kinds.words import (
    LEARNED_WIDTH,
    LearnedWords,
    Pretrained,
    choose_words,
    describe_words,
    place_without_checksum,
    reopen_words,
)
from edgefuse.runs.members.description import Description, Part
from edgefuse.runs.notes import log
from edgefuse.runs.row_names import id_column
from edgefuse.training import GraphFeed, ranks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ROWS_AT_ONCE, CHARACTERS_AT_ONCE = 8192, 500_000
ROWS_TO_REPEAT = 32
MAX_VOCABULARY = 50_000  # every step updates all of it


@dataclass(eq=False)
class _Texts:
    texts: list[str]
    cache: Path | None  # for their encodings, if training may need them again
    # These suit every fold, so they are made once.
    pretrained: Pretrained | None = None
    features: Tensor | None = None
    mean_vectors: np.ndarray | None = None  # of each text's words

    @cached_property
    def counts(self) -> "list[csr_array]":
        return word_counts(self.texts)

    @cached_property
    def plain(self) -> list[str]:
        """Each text's words, without its spacing, letter case or punctuation."""
        return [" ".join(split_words(text)) for text in self.texts]


@dataclass(frozen=True)
class Texts(WithFeatureColumns[_Texts]):
    """Texts to train on: the column `text` of the table `path`, with the column or columns `label` to predict.

    `words` gives the words their features: "learned", a file of word vectors, or an encoder's name or folder. By
    default it is an encoder, if the `text` extra is installed. A model is made as `model(in_feats, out_feats)`, and
    called as `model(batch, word features, edge weights)`. `id` names the column that is shown in place of line numbers.
    `features` and `categorical` name further columns to predict from, which widen each word's features.
    """

    path: PathLike
    text: str = "text"
    label: str | Sequence[str] = "label"
    words: str | None = None
    id: str | None = field(default=None, kw_only=True)

    name = "texts"
    recipes = TEXT_RECIPES
    members = ("linear",)
    predict_options = ("text", "id")

    def target_columns(self) -> list[str]:
        return as_list(self.label)

    def read(self, columns: Sequence[str]) -> Examples[_Texts]:
        return self.to_train_on(
            read_table(self.path, [self.text, *self.feature_columns(), *as_list(self.id or ()), *columns])
        )

    def to_train_on(self, table: Table) -> Examples[_Texts]:
        """The rows of `table` whose texts can be used."""
        texts, reasons = _screened(table[self.text], WordCutter())
        return Examples(table, _Texts(texts, cache_folder() / "encoded"), reasons)

    def stream(self, path: PathLike, fitted: Fitted) -> Iterator[Examples[_Texts]]:
        cutter = _cutter(fitted)
        pretrained = reopen_words(fitted["words"]) if fitted["words"] else None
        for chunk in stream_table(path, [self.text, *columns_needed(fitted)], rows=ROWS_AT_ONCE):
            note_unknown_features(chunk, fitted)
            pieces = np.cumsum([len(text) for text in chunk[self.text]]) // CHARACTERS_AT_ONCE
            for table in (chunk.take(pieces == piece) for piece in np.unique(pieces)):
                texts, reasons = _screened(table[self.text], cutter)
                yield Examples(table, _Texts(texts, None, pretrained), reasons)

    def rows_to_repeat(self, tested: Path, fitted: Fitted) -> tuple[str, Examples[_Texts]] | None:
        if not (place := place_without_checksum(fitted["words"])):
            return None
        if not tested.is_file() or self.text.startswith("-"):  # the columns added to that file shift such a position
            log.warning(f"This run has no checksum of {place}, so a change to it can't be noticed. New runs have one.")
            return None
        table = next(stream_table(tested, [self.text], header=True, rows=ROWS_TO_REPEAT))
        texts, reasons = _screened(table[self.text], _cutter(fitted))
        return place, Examples(table, _Texts(texts, None), reasons)

    def fit(self, examples: Examples[_Texts], train: np.ndarray, model: Maker) -> Fitted:
        data, texts = examples.data, [examples.data.texts[example] for example in train]
        data.pretrained = data.pretrained or choose_words(self.words, texts)
        ranks.check_same({"word features": data.pretrained.checksum if data.pretrained else "learned"})
        if data.pretrained:
            words, width, vocabulary = describe_words(data.pretrained), data.pretrained.width, [UNKNOWN]
        else:
            words, width, vocabulary = None, LEARNED_WIDTH, [*TextFeaturiser().fit(texts).vocabulary[:MAX_VOCABULARY]]
        featuriser = TextFeaturiser(2, directed=True) if getattr(model, "func", model) is MPAD else TextFeaturiser()
        fitted = {"featuriser": asdict(replace(featuriser, vocabulary=vocabulary)), "words": words, "widths": [width]}
        return fitted | self.fit_features(examples, train)

    def fit_like(self, examples: Examples[_Texts], train: np.ndarray, earlier: Fitted) -> Fitted:
        if self.words is not None:
            raise ValueError("the network keeps the earlier run's word features; leave out --words")
        pretrained = examples.data.pretrained = reopen_words(earlier["words"]) if earlier["words"] else None
        fitted = {"featuriser": earlier["featuriser"], "words": pretrained and describe_words(pretrained)}
        return fitted | {"widths": earlier["widths"]} | self.fit_features(examples, train, earlier)

    def describe(self, examples: Examples[_Texts], fitted: Fitted) -> Description:
        data = examples.data
        if fitted["words"] and data.mean_vectors is None:
            self.feed(examples, fitted, torch.device("cpu"))
        vectors = np.empty((len(data.texts), 0), np.float32) if data.mean_vectors is None else data.mean_vectors
        return Description([Part(data.counts, vectors), *feature_parts(examples, fitted)])

    def inputs(self, examples: Examples[_Texts], example: int) -> list[str]:
        return [examples.data.texts[example]]

    def variants(
        self, examples: Examples[_Texts], example: int, inputs: Sequence[str], fitted: Fitted, position: int = 0
    ) -> Examples[_Texts]:
        texts, reasons = _screened(list(inputs), _cutter(fitted))
        table = examples.table.take(examples.rows[[example] * len(inputs)])
        return Examples(table, _Texts(texts, None, examples.data.pretrained), reasons)

    def build(self, model: Maker, fitted: Fitted, out_feats: int) -> nn.Module:
        network = super().build(model, fitted, out_feats)
        num_words = len(fitted["featuriser"]["vocabulary"])
        return network if fitted["words"] else LearnedWords(num_words, fitted["widths"][0], network)

    def feed(self, examples: Examples[_Texts], fitted: Fitted, device: torch.device) -> GraphFeed:
        data, texts = examples.data, _featuriser(fitted)(examples.data.texts)
        features = feature_tensors(examples, fitted)
        if not fitted["words"]:
            return GraphFeed(texts.dataset(*features), "word", "weight")
        if data.features is None:
            source = data.pretrained or reopen_words(fitted["words"])
            data.features = source(texts, data.cache, device) if isinstance(source, TextEncoder) else source(texts)
            data.mean_vectors = _means(data.features, texts.graphs.batch_num_nodes())
        texts.graphs.ndata["feat"] = data.features
        return GraphFeed(texts.dataset(*features), "feat", "weight")

    def groups(self, examples: Examples[_Texts], split: str) -> Sequence[Hashable]:
        return examples.data.plain

    def input_keys(self, examples: Examples[_Texts]) -> Sequence[Hashable]:
        return self.with_feature_cells(examples, [" ".join(text.casefold().split()) for text in examples.data.texts])

    def id_column(self, table: Table) -> str | None:
        return id_column(table, self.id, taken=[self.text, *self.target_columns()])

    def shown(self, examples: Examples[_Texts], chosen: Sequence[int]) -> list[str]:
        return [examples.data.texts[example] for example in chosen]


def _featuriser(fitted: Fitted) -> TextFeaturiser:
    """A run of version 0.1.0 names no rule for marks and emoji, and its vocabulary has neither."""
    return TextFeaturiser(**{"marks_and_emoji": False} | fitted["featuriser"])


def _cutter(fitted: Fitted) -> WordCutter:
    return WordCutter(_featuriser(fitted).marks_and_emoji)


def _means(rows: Tensor, counts: Tensor) -> np.ndarray:
    sums = rows.new_zeros(len(counts), rows.shape[1]).index_add_(0, torch.repeat_interleave(counts), rows)
    return (sums / counts.clamp(min=1).unsqueeze(1)).numpy()


def _screened(texts: list[str], cutter: WordCutter) -> tuple[list[str], dict[int, str]]:
    """The texts that can become graphs, and the reason against each of the others, by its row."""
    reasons = {}
    for row, text in enumerate(texts):
        if len(text) > MAX_TEXT_LENGTH:
            reasons[row] = f"the text has {len(text):,} characters, and the limit is {MAX_TEXT_LENGTH:,}"
        elif not cutter.has_words(text):
            reasons[row] = "the text has no words"
    return [text for row, text in enumerate(texts) if row not in reasons], reasons
