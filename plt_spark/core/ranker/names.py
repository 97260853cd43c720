"""Finding label names in text, and measuring how well they match.

A term is a word or a character 4-gram, so a name is also found inside a compound or with another
ending. A text is its counts of the terms that some name has. A row's title is a second, short text.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.ranker.features import MATCHES
from plt_spark.core.ranker.products import multiply, transpose_largest, unit, where
from plt_spark.core.simd import at
from plt_spark.core.sparse import Array, Csr, Lists, offsets, row_of_each, transpose
from plt_spark.runtime.jit import kernel

_WIDTH = len(MATCHES)
_NOWHERE = 1e6  # the position of a name that the text lacks
_MOST_NAMES = 2000  # a term of more names than this finds none,
_MOST_WORK = 8.0  # nor does one that would make the average row visit more names than this
_WORD_WEIGHT = 3.0  # against a 4-gram's 1


class TermCounts(NamedTuple):
    """How often training rows have names' terms, in their whole text or in their title."""

    rows: Array  # float32, for each term
    with_label: Array  # float32, for each term of each name: rows that have it and the name's label


class NameIndex(NamedTuple):
    """`Names` as kernels read them."""

    label: Array
    terms: Lists
    in_text: TermCounts
    in_title: TermCounts
    first: Array  # each label's first name
    is_gram: Array  # for each term
    idf: Array
    names_by_term: Csr
    vectors: Csr
    labels_by_term: Csr  # the transpose of `vectors`
    sharers: Array  # for each label: how many names have its first name's rarest term


@dataclass(frozen=True, eq=False)
class NameTable:
    """Every name of every label. A label's names are together, and its shown name is first."""

    labels: int
    rows: int  # that were counted. The name of a label with no rows counts as one
    label: Array  # int32, for each name
    terms: Lists  # int32, for each name: its words, then its 4-grams from left to right
    keys: Array  # int64, for each term: its hash, which is even for a word
    in_text: TermCounts
    in_title: TermCounts

    @cached_property
    def _positions(self) -> KeyIndex:
        return KeyIndex.of(self.keys)

    @cached_property
    def _first(self) -> Array:
        return offsets(np.bincount(self.label, minlength=self.labels))

    @cached_property
    def _is_gram(self) -> Array:
        return (self.keys & 1).astype(np.uint8)

    @cached_property
    def _idf(self) -> Array:
        return (np.log((self.rows + 1) / (self.in_text.rows + 1)) + 1).astype(np.float32)

    @cached_property
    def _sharers(self) -> Array:
        """The names that have each term."""
        return np.bincount(self.terms.items, minlength=len(self.keys))

    def _by_term(self) -> Csr:
        """For each term, its share of the names that have it; a little more in a long name."""
        term, name = self.terms.items, row_of_each(self.terms.indptr)
        weight = self._idf[term] * np.where(self._is_gram[term], 1, _WORD_WEIGHT)
        share = (weight / np.bincount(name, weight)[name] ** 0.8).astype(np.float32)
        work = self._sharers * self.in_text.rows / max(self.rows, 1)
        useful = (work < _MOST_WORK) & (self._sharers < _MOST_NAMES)
        return transpose(where(Csr(*self.terms, share), useful[term]), len(self.keys))

    @cached_property
    def vectors(self) -> Csr:
        """Each label's first name as a unit vector. Terms weigh by their rarity among names."""
        named = np.diff(self._first) > 0
        terms = self.terms.take(self._first[:-1][named])
        rarity = np.log((len(self.label) + 1) / self._sharers[terms.items]).astype(np.float32)
        return unit(Csr(terms.indptr[offsets(named)], terms.items, rarity))

    @cached_property
    def index(self) -> NameIndex:
        vectors, sharers = self.vectors, np.zeros(self.labels, np.float32)
        named = np.diff(vectors.indptr) > 0
        sharers[named] = np.minimum.reduceat(
            self._sharers[vectors.indices], vectors.indptr[:-1][named]
        )
        by_term = transpose_largest(vectors, len(self.keys), 300)
        stored = self.label, self.terms, self.in_text, self.in_title
        return NameIndex(
            *stored,
            self._first,
            self._is_gram,
            self._idf,
            self._by_term(),
            vectors,
            by_term,
            sharers,
        )

    def encode(self, counts: Csr) -> Csr:
        """Counts of hashed terms as 1 + ln(count), less the terms that no name has."""
        found = self._positions.find(counts.indices)
        known = where(counts._replace(indices=found), found >= 0)
        return known._replace(values=1 + np.log(known.values))

    def count(self, texts: Csr, labels: Lists) -> TermCounts:
        """What texts of these hashed terms, which have these labels, add to the counts."""
        found = Lists(texts.indptr, self._positions.find(texts.indices))
        return TermCounts(*_count(found, labels, self._first, self.terms, len(self.keys)))


@kernel
def _count(texts: Lists, labels: Lists, first: Array, terms: Lists, width: int) -> tuple:
    """A term that no name has is -1, and is tallied in a spare last place."""
    rows, last_row = np.zeros(width + 1, np.int64), np.full(width + 1, -1, np.int32)
    together = np.zeros(len(terms.items), np.int64)
    for row in range(len(texts.indptr) - 1):
        for term in texts.items[texts.indptr[row] : texts.indptr[row + 1]]:
            last_row[term] = row
            rows[term] += 1
        for label in labels.items[labels.indptr[row] : labels.indptr[row + 1]]:
            for k in range(terms.indptr[first[label]], terms.indptr[first[label + 1]]):
                together[k] += last_row[terms.items[k]] == row
    return rows[:width], together


@kernel
def find_names(names: NameIndex, texts: Csr, keep: int, spread: Array) -> Array:
    """The labels of the `keep` names that each text holds most fully. A label may repeat."""
    damped = np.float32(0.85) + np.float32(0.15) * texts.values
    found = multiply(Csr(texts.indptr, texts.indices, damped), names.names_by_term, keep, spread)
    return names.label[found.indices]


@kernel
def match_names(
    names: NameIndex, texts: Csr, counts: TermCounts, pairs: Lists, label_rows: Array, spread: Array
) -> Array:
    """`MATCHES` for each text and each label that it lists, a line for each pair.

    `place[term]` is 1 + where the row has the term. Arrays of two are for words and 4-grams.
    """
    first, terms, is_gram, idf = names.first, names.terms, names.is_gram, names.idf
    place = spread.view(np.int32)
    out = np.zeros((len(pairs.items), _WIDTH), np.float32)
    sums, length = np.zeros((6, 2)), np.zeros(2)
    total, found, squares, dot, implies, implied = (
        sums[0],
        sums[1],
        sums[2],
        sums[3],
        sums[4],
        sums[5],
    )
    for row in range(len(texts.indptr) - 1):
        low, words = texts.indptr[row], 0
        length[:] = 1e-9
        for i in range(low, texts.indptr[row + 1]):
            term = texts.indices[i]
            place[term] = i - low + 1
            length[is_gram[term]] += (texts.values[i] * idf[term]) ** 2
            words += is_gram[term] == 0
        for pair in range(pairs.indptr[row], pairs.indptr[row + 1]):
            label, best = pairs.items[pair], -1.0
            for name in range(first[label], first[label + 1]):
                for kind in range(2):
                    total[kind] = squares[kind] = 1e-9
                    found[kind] = dot[kind] = implies[kind] = implied[kind] = 0
                grams, missing, starts, position = 0, 0, False, 0.0
                for k in range(terms.indptr[name], terms.indptr[name + 1]):
                    term = at(terms.items, k)
                    kind, weight, seen = at(is_gram, term), at(idf, term), at(place, term)
                    total[kind] += weight
                    squares[kind] += weight * weight
                    implied[kind] += weight * (at(counts.with_label, k) + 0.5)
                    if seen:
                        found[kind] += weight
                        dot[kind] += weight * weight * at(texts.values, low + seen - 1)
                        rate = (at(counts.with_label, k) + 0.2) / (at(counts.rows, term) + 2)
                        implies[kind] = max(implies[kind], rate)
                    if kind:
                        starts |= grams == 0 and seen > 0
                        grams, missing = grams + 1, missing + (seen == 0)
                        position += weight * (seen - words) if seen else 0.0
                if name == first[label]:
                    out[pair, 13] = found[1] / total[1]
                quality = (found[0] / total[0] + found[1] / total[1]) * (1 + 0.01 * found[0])
                if quality > best:
                    best = quality
                    for kind in range(2):
                        out[pair, kind] = found[kind] / total[kind]
                        out[pair, 2 + kind] = dot[kind] / np.sqrt(squares[kind] * length[kind])
                        out[pair, 4 + kind] = found[kind]
                        out[pair, 6 + kind] = implies[kind]
                        out[pair, 8 + kind] = implied[kind] / total[kind] / (label_rows[label] + 1)
                    out[pair, 10], out[pair, 11] = starts, missing
                    out[pair, 12] = position / found[1] if found[1] else _NOWHERE
        for term in texts.indices[low : texts.indptr[row + 1]]:
            place[term] = 0
    return out
