"""Counts of texts' words, and of their pairs of neighbouring words."""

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


def word_counts(texts: Sequence[str]) -> list[csr_array]:
    """Two matrices with a row for each text, whose columns are hashes: of words, and of pairs."""
    checksums, lengths = array("Q"), []
    for words in map(split_words, texts):
        checksums.extend(zlib.crc32(word.encode()) for word in words)
        lengths.append(len(words))
    hashes, rows = scrambled(np.array(checksums, np.uint64)), np.arange(len(texts)).repeat(np.array(lengths, np.int64))
    pairs, is_in_one_text = scrambled(hashes[:-1] * np.uint64(3) + hashes[1:]), rows[:-1] == rows[1:]
    return [
        count_hashes([rows], [hashes], len(texts)),
        count_hashes([rows[1:][is_in_one_text]], [pairs[is_in_one_text]], len(texts)),
    ]
