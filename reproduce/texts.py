"""TextING and MPAD with word features from GloVe or an encoder, beside a linear SVM."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC
from torch import Tensor

from edgefuse.data import LabelledTexts, TextEncoder, TextFeaturiser, TextGraphs, WordVectors, load_texts, split_words
from edgefuse.models import MPAD, HierarchicalMPAD, TextING
from edgefuse.training import GRAPH_RECIPES, GraphClassification, Recipe, evaluate
from reproduce.experiment import Experiment, Result, Row, Workspace, random_splits, stratified_fold, train

FOLDERS = {"mr": "textgcn", "r8": "textgcn", "subjectivity": "mpad", "mpqa": "mpad"}
BERT, MINILM = "google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"
E5, MPNET = "intfloat/e5-small-v2", "sentence-transformers/all-mpnet-base-v2"
GLOVE = "glove/glove.6B.50d.mr-r8.txt.gz"


@dataclass(frozen=True)
class Texts(Experiment):
    """MR and R8 have a fixed test set, and a cell is a seed. For the others it is one of ten folds."""

    data: str

    @property
    def protocol(self) -> str:
        return "Fixed test set" if FOLDERS[self.data] == "textgcn" else "Folds of ten"

    def load(self, cell: int, workspace: Workspace) -> tuple[LabelledTexts, dict[str, Tensor]]:
        data = load_texts(self.data, workspace.folder(FOLDERS[self.data]))
        rest, test = (data.splits["train"], data.splits["test"]) if data.splits else stratified_fold(data.labels, cell)
        return data, random_splits(rest, cell, "validation") | {"test": test}


@dataclass(frozen=True)
class WordGraphs(Texts):
    recipe: Recipe
    featuriser: TextFeaturiser
    words: str  # GLOVE, or the name of an encoder

    @property
    def protocol(self) -> str:
        return f"{super().protocol}, {self.recipe.schedule.epochs} epochs"

    def prepare(self, workspace: Workspace) -> None:
        if self.words != GLOVE:
            self._graphs(*self.load(0, workspace), workspace)  # fills the encoder's cache

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = self.load(cell, workspace)
        texts = self._graphs(data, splits, workspace)
        task = GraphClassification(
            texts.dataset(data.labels),
            splits,
            batch_size=self.recipe.batch_size,
            edge_field="weight",
            device=workspace.device,
        )
        model, _ = train(self.recipe, (texts.graphs.ndata["feat"].shape[1], len(data.classes)), task, cell, workspace)
        return {split: 100 * evaluate(model, task, split)["accuracy"] for split in ("validation", "test")}

    def _graphs(self, data: LabelledTexts, splits: dict[str, Tensor], workspace: Workspace) -> TextGraphs:
        texts = self.featuriser.fit(data.texts[i] for i in splits["train"].tolist())(data.texts)
        if self.words == GLOVE:
            texts.graphs.ndata["feat"] = WordVectors(workspace.file(GLOVE))(texts)
            return texts
        with torch.autocast(torch.device(workspace.device).type, torch.bfloat16):
            texts.graphs.ndata["feat"] = TextEncoder(self.words)(texts, workspace.store / "encoded", workspace.device)
        return texts


@dataclass(frozen=True)
class LinearSvm(Texts):
    """On TF-IDF of words, or of words and pairs of them. Validation picks which, and C, and then joins training."""

    longest_grams: tuple[int, ...] = (1, 2)
    costs: tuple[float, ...] = (0.3, 1, 3)

    def run(self, cell: int, workspace: Workspace) -> Result:
        data, splits = self.load(cell, workspace)
        words = [split_words(text) for text in data.texts]

        def accuracy(longest: int, cost: float, train: Tensor, test: Tensor) -> float:
            tfidf = TfidfVectorizer(
                preprocessor=list, tokenizer=list, token_pattern=None, ngram_range=(1, longest), sublinear_tf=True
            )
            svm = LinearSVC(C=cost, random_state=cell)
            svm.fit(tfidf.fit_transform(words[i] for i in train.tolist()), data.labels[train].numpy())
            return 100 * svm.score(tfidf.transform(words[i] for i in test.tolist()), data.labels[test].numpy())

        settings = [(longest, cost) for longest in self.longest_grams for cost in self.costs]
        best = max(settings, key=lambda setting: accuracy(*setting, splits["train"], splits["validation"]))
        return {"test": accuracy(*best, torch.cat([splits["train"], splits["validation"]]), splits["test"])}


UNDIRECTED, DIRECTED = TextFeaturiser(), TextFeaturiser(window=2, directed=True)
TEXTING, MPAD_RECIPE = GRAPH_RECIPES["texting"], GRAPH_RECIPES["mpad"]
# Fifty columns bear less dropout than an encoder's hundreds, and take longer to learn from.
LONGER = replace(TEXTING.schedule, epochs=15)
TEXTING_GLOVE = replace(TEXTING, model=partial(TextING, dropout=0.2), schedule=LONGER, learning_rate=5e-3)
MPAD_GLOVE = replace(MPAD_RECIPE, model=partial(MPAD, dropout=0.2), schedule=LONGER, learning_rate=3e-3, batch_size=128)
MPAD_PHRASES = replace(MPAD_RECIPE, model=partial(MPAD, dropout=0.3), schedule=LONGER, learning_rate=2e-3)


def _hierarchy(variant: str) -> WordGraphs:
    recipe = replace(MPAD_GLOVE, model=partial(HierarchicalMPAD, variant=variant, dropout=0.2))
    return WordGraphs("subjectivity", recipe, replace(DIRECTED, sentences=True), GLOVE)


ROWS = [
    Row("texting-bert/mr", WordGraphs("mr", TEXTING, UNDIRECTED, BERT), 3, "79.8 ± 0.2"),
    Row("texting-glove/mr", WordGraphs("mr", TEXTING_GLOVE, UNDIRECTED, GLOVE), 3),
    Row("svm/mr", LinearSvm("mr"), 3),
    Row(
        "texting-minilm/r8",
        WordGraphs("r8", replace(TEXTING, schedule=LONGER), UNDIRECTED, MINILM),
        3,
        "98.0 ± 0.3",
    ),
    Row("texting-e5/r8", WordGraphs("r8", TEXTING, UNDIRECTED, E5), 3, "98.0 ± 0.3"),
    Row("texting-glove/r8", WordGraphs("r8", TEXTING_GLOVE, UNDIRECTED, GLOVE), 3),
    Row("svm/r8", LinearSvm("r8"), 3),
    Row("mpad-bert/subjectivity", WordGraphs("subjectivity", MPAD_RECIPE, DIRECTED, BERT), 3, "93.5"),
    Row("mpad-glove/subjectivity", WordGraphs("subjectivity", MPAD_GLOVE, DIRECTED, GLOVE), 3),
    Row("mpad-sentence-att-glove/subjectivity", _hierarchy("sentence-att"), 3, "93.0"),
    Row("mpad-clique-glove/subjectivity", _hierarchy("clique"), 3, "92.8"),
    Row("mpad-path-glove/subjectivity", _hierarchy("path"), 3, "93.3"),
    Row("svm/subjectivity", LinearSvm("subjectivity"), 3),
    Row("mpad-bert/mpqa", WordGraphs("mpqa", MPAD_PHRASES, DIRECTED, BERT), 10, "90.0"),
    Row("mpad-mpnet/mpqa", WordGraphs("mpqa", MPAD_PHRASES, DIRECTED, MPNET), 10, "90.0"),
    Row("mpad-glove/mpqa", WordGraphs("mpqa", MPAD_GLOVE, DIRECTED, GLOVE), 10),
    Row("svm/mpqa", LinearSvm("mpqa"), 10),
]
