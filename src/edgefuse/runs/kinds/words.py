"""Where the words of a run on texts get their features: an encoder, a file of vectors, or training."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from edgefuse.data import DataError, TextEncoder, WordVectors
from edgefuse.graphs.structure import Graph
from edgefuse.runs.notes import log
from edgefuse.training.feeds import method_of

ENGLISH = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
LEARNED_WIDTH = 64
# Some are not stop words, since texts may come without those.
COMMON_ENGLISH = {"the", "of", "and", "to", "is", "it", "this", "with", "said", "would", "one", "new", "year", "good"}

Pretrained = TextEncoder | WordVectors


class LearnedWords(nn.Module):
    """A `network` on a vector for each word of the vocabulary. It takes the words' indices as x."""

    def __init__(self, num_words: int, width: int, network: nn.Module) -> None:
        super().__init__()
        self.words, self.network = nn.Embedding(num_words, width), network
        nn.init.normal_(self.words.weight, std=0.01)  # a rare word stays near zero, and adds little noise

    def forward(self, graph: Graph, words: Tensor, *others: Tensor) -> Tensor:
        return self.network(graph, self.words(words), *others)

    def embed_graphs(self, graph: Graph, words: Tensor, *others: Tensor) -> Tensor:
        return method_of(self.network, "embed_graphs")(graph, self.words(words), *others)


def choose_words(choice: str | None, texts: Sequence[str]) -> Pretrained | None:
    """The source of features that the user chose or, by default, the best one at hand. None if they are learned."""
    if choice is None:
        return _default(texts)
    if choice == "learned":
        return None
    if (path := Path(choice).expanduser()).is_file() or path.suffix in (".txt", ".vec", ".bin", ".gz"):
        return WordVectors(str(path.resolve()))
    return _loaded_encoder(str(path.resolve()) if path.is_dir() else choice)


def describe_words(source: Pretrained) -> dict[str, Any]:
    """What a run stores, to find the source again and to know that it is the same."""
    if isinstance(source, WordVectors):
        return {"vectors": source.path, "checksum": source.checksum}
    return {"encoder": source.model, "revision": source.revision, "checksum": source.checksum}


def reopen_words(stored: dict[str, Any]) -> Pretrained:
    """The source that `describe_words` described, if its contents are still the same."""
    is_file = "vectors" in stored
    place, what = (stored["vectors"], "word vectors") if is_file else (stored["encoder"], "encoder")
    if stored.get("revision") is None and not Path(place).exists():
        raise DataError(place, None, f"the run needs the {what} that it was trained with; put a copy here")
    source: Pretrained = WordVectors(place) if is_file else TextEncoder(place, stored["revision"])
    if "checksum" in stored:
        is_same = source.checksum == stored["checksum"]
    elif isinstance(source, WordVectors):  # version 0.1.0 stored only a file's size, or a commit on the hub
        is_same = Path(place).stat().st_size == stored["bytes"]
    else:
        is_same = source.commit() == stored["revision"]
    if not is_same:
        raise DataError(place, None, f"the contents are no longer those of the {what} that the run was trained with")
    return source


def place_without_checksum(stored: dict[str, Any] | None) -> str | None:
    """The file or folder of a run of version 0.1.0, whose contents `reopen_words` can't check."""
    if not stored or "checksum" in stored or stored.get("revision"):
        return None
    return stored.get("vectors") or stored["encoder"]


def _default(texts: Sequence[str]) -> TextEncoder | None:
    learning = "Using learned word features, trained on these texts alone"
    if find_spec("transformers") is None:
        log.warning(f"{learning}. Pretrained ones usually score higher: pip install 'edgefuse[text]'")
        return None
    name = ENGLISH if _is_english(texts) else MULTILINGUAL
    try:
        return _loaded_encoder(name)
    except OSError as error:
        log.warning(f"{learning}, since the encoder {name} can't be loaded: {str(error).splitlines()[0]}")
        return None


def _loaded_encoder(name: str) -> TextEncoder:
    encoder = TextEncoder(name, TextEncoder(name).commit())
    encoder.load()
    return encoder


def _is_english(texts: Sequence[str]) -> bool:
    """Nearly all letters are English's, and its commonest words are not rare."""
    sample = " ".join(text[:500] for text in texts[:: len(texts) // 1000 + 1]).lower()
    letters, words = [character for character in sample if character.isalpha()], sample.split()
    common = sum(word in COMMON_ENGLISH for word in words)
    return sum(map(str.isascii, letters)) >= 0.99 * len(letters) and common >= 0.02 * len(words)
