"""Counts of texts' words, of their pairs of neighbouring words, and of their stems and negated words."""

from __future__ import annotations

import zlib
from array import array
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from edgefuse.data.hashed_counts import count_hashes, scrambled
from edgefuse.data.text.words import split_words

if TYPE_CHECKING:
    from scipy.sparse import csr_array

STEM = 5  # letters, so that a rare form of a word counts with its commoner ones
NEGATIONS = {"not", "n't", "no", "never", "nothing", "neither", "nor", "without", "hardly"}
NEGATED_WORDS, CLAUSE_ENDS = 4, {",", "!", "?", "(", ")", "but"}  # a negation reaches so far, or up to one of those


def word_counts(texts: Sequence[str]) -> list[csr_array]:
    """Matrices with a row for each text, whose columns are hashes: of words, pairs, stems and negated words."""
    words, stems, negated, lengths = array("Q"), array("Q"), array("B"), []
    for own in map(split_words, texts):
        words.extend(zlib.crc32(word.encode()) for word in own)
        stems.extend(zlib.crc32(word[:STEM].encode()) for word in own)
        negated.extend(_are_negated(own))
        lengths.append(len(own))
    hashes, rows = scrambled(np.array(words, np.uint64)), np.arange(len(texts)).repeat(np.array(lengths, np.int64))
    pairs, is_in_one_text = scrambled(hashes[:-1] * np.uint64(3) + hashes[1:]), rows[:-1] == rows[1:]
    is_negated = np.array(negated, bool)
    return [
        count_hashes([rows], [hashes], len(texts)),
        count_hashes([rows[1:][is_in_one_text]], [pairs[is_in_one_text]], len(texts)),
        count_hashes([rows], [scrambled(np.array(stems, np.uint64))], len(texts)),
        count_hashes([rows[is_negated]], [hashes[is_negated]], len(texts)),
    ]


def _are_negated(words: Sequence[str]) -> list[bool]:
    found, reach = [], 0
    for word in words:
        reach = 0 if word in CLAUSE_ENDS else reach
        found.append(reach > 0)
        reach = NEGATED_WORDS if word in NEGATIONS else reach - 1
    return found
