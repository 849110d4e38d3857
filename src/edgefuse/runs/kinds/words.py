"""Where the words of a run on texts get their features: an encoder, a file of vectors, or training."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from edgefuse.data import DataError, TextEncoder, TextGraphs, WordVectors
from edgefuse.graphs.structure import Graph
from edgefuse.runs.notes import log
from edgefuse.training.feeds import method_of

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LEARNED_WIDTH = 64

Words = dict[str, Any] | None  # as JSON: {"encoder", "revision"} or {"vectors", "bytes"}; None if they are learned


class LearnedWords(nn.Module):
    """A `network` on a vector for each word of the vocabulary. It takes the words' indices as x."""

    def __init__(self, num_words: int, width: int, network: nn.Module) -> None:
        super().__init__()
        self.words, self.network = nn.Embedding(num_words, width), network
        nn.init.normal_(self.words.weight, std=0.01)  # a rare word stays near zero, and adds little noise

    def forward(self, graph: Graph, words: Tensor, e: Tensor) -> Tensor:
        return self.network(graph, self.words(words), e)

    def embed_graphs(self, graph: Graph, words: Tensor, e: Tensor) -> Tensor:
        return method_of(self.network, "embed_graphs")(graph, self.words(words), e)


def choose_words(choice: str | None, texts: Sequence[str]) -> tuple[Words, int]:
    """The source of features that the user chose or, by default, the best one at hand; and its width."""
    if choice is None:
        return _default(texts)
    if choice == "learned":
        return None, LEARNED_WIDTH
    if (path := Path(choice).expanduser()).is_file() or path.suffix in (".txt", ".vec", ".bin", ".gz"):
        return {"vectors": str(path.resolve()), "bytes": path.stat().st_size}, WordVectors(str(path)).table([]).shape[1]
    return _encoder_words(str(path.resolve()) if path.is_dir() else choice)


def word_features(words: dict[str, Any], texts: TextGraphs, cache: Path | None, device: torch.device) -> Tensor:
    if "vectors" in words:
        if Path(words["vectors"]).stat().st_size != words["bytes"]:
            raise DataError(words["vectors"], None, "these are no longer the word vectors that the run was trained on")
        return WordVectors(words["vectors"])(texts)
    return _encoder(words["encoder"], words["revision"])(texts, cache, device)


def _default(texts: Sequence[str]) -> tuple[Words, int]:
    learning = "Using learned word features, trained on these texts alone"
    if find_spec("transformers") is None:
        log.warning(f"{learning}. Pretrained ones usually score higher: pip install 'edgefuse[text]'")
        return None, LEARNED_WIDTH
    name = ENGLISH if _is_english(texts) else MULTILINGUAL
    try:
        return _encoder_words(name)
    except OSError as error:
        log.warning(f"{learning}, since the encoder {name} can't be loaded: {str(error).splitlines()[0]}")
        return None, LEARNED_WIDTH


def _encoder_words(name: str) -> tuple[Words, int]:
    revision = TextEncoder(name).commit()
    return {"encoder": name, "revision": revision}, _encoder(name, revision).width


def _is_english(texts: Sequence[str]) -> bool:
    """Nearly all letters are English's, and its commonest words are not rare."""
    sample = " ".join(text[:500] for text in texts[:: len(texts) // 1000 + 1]).lower()
    letters, words = [character for character in sample if character.isalpha()], sample.split()
    common = sum(word in {"the", "of", "and", "to", "is", "it", "this", "with"} for word in words)
    return sum(map(str.isascii, letters)) >= 0.99 * len(letters) and common >= 0.02 * len(words)


_encoder = lru_cache(1)(TextEncoder)  # which keeps its network loaded from one chunk to the next
