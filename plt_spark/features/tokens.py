"""The tokeniser: from text to counts of hashed terms. Saved vocabularies depend on these hashes.

Text is first folded as `folding.py` says. A word is a run of letters, digits, marks and
underscores. In scripts written without spaces every character is a word, and so is each pair of
neighbours. Character n-grams lie within a word, or such a run, that is padded by a space each side.

The kernel folds a character by one look-up in a table, which fills as characters are first met.
Only rows with markup, or in which a character's form depends on its neighbours, are folded whole.
"""

from __future__ import annotations

import unicodedata
from functools import cache

import numpy as np
import pyarrow as pa

from plt_spark.core.simd import at
from plt_spark.core.sparse import Array, Csr, offsets
from plt_spark.data.arrays import string_bytes
from plt_spark.data.keys import SEED, absorb, finish
from plt_spark.features.folding import fold, fold_in_context
from plt_spark.runtime.jit import inline, kernel, step
from plt_spark.settings import TextSettings

# A table entry: kind in bits 0-2, _IN_CONTEXT, then two folded code points of 21 bits each.
_GAP, _LETTER, _UNSPACED, _IGNORED = 1, 2, 3, 4
_KIND, _IN_CONTEXT, _POINT = 7, 8, (1 << 21) - 1
_UNSPACED_RANGES = (
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x30FF),  # kana
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)
_HIGH_BITS, _LOW_BITS = np.uint64(0x8080808080808080), np.uint64(0x0101010101010101)
_MARKS = tuple(b"&*<_")  # with which markup starts
_STAR, _LESS, _UNDERSCORE, _HASH, _SLASH, _SEMICOLON, _W, _SOFT_HYPHEN = b"*<_#/;w\xad"


def count_terms(texts: pa.Array, settings: TextSettings) -> Csr:
    """Each row's terms and their counts. A hash is even for words and odd for character n-grams."""
    indptr, data = string_bytes(texts)
    folding, table = settings.folding, _table(settings.folding)
    in_context = _learn_characters(indptr, data, table, folding)
    if in_context.any():
        indptr, data = _fold_rows(indptr, data, np.flatnonzero(in_context), folding)
        _learn_characters(indptr, data, table, folding)
    return Csr(*_count(indptr, data, table, settings.word_ngrams, settings.char_ngrams))


def word_spans(text: str, folding: int) -> list[tuple[int, int]]:
    """Where each word starts and stops in a text that has no markup, but is not yet folded."""
    spans: list[tuple[int, int]] = []
    last, table = _GAP, _table(folding)
    for i, character in enumerate(text):
        entry = int(table[ord(character)]) or _entry(ord(character), folding)
        kind = _LETTER if entry & (_KIND | _IN_CONTEXT) == _GAP | _IN_CONTEXT else entry & _KIND
        last_mark = kind == _IGNORED and unicodedata.combining(character)
        if last == _LETTER and (kind == _LETTER or last_mark):
            spans[-1] = (spans[-1][0], i + 1)
        elif kind in (_LETTER, _UNSPACED):
            spans.append((i, i + 1))
        last = last if kind == _IGNORED else kind
    return spans


def _kind(character: str) -> int:
    point, category = ord(character), unicodedata.category(character)
    if (category == "Cf" and point != 0x200B) or 0xFE00 <= point <= 0xFE0F:
        return _IGNORED  # soft hyphens, joiners and variation selectors
    if category[0] in "LNM" or character == "_":
        unspaced = any(low <= point <= high for low, high in _UNSPACED_RANGES)
        return _UNSPACED if unspaced else _LETTER
    return _UNSPACED if 0x2600 <= point <= 0x27BF or 0x1F300 <= point <= 0x1FAFF else _GAP


def _entry(point: int, folding: int) -> int:
    character = chr(min(point, 0x10FFFF))
    folded = fold(character, folding)
    kinds = set(map(_kind, folded)) or {_IGNORED}
    if kinds in ({_GAP}, {_IGNORED}):
        return kinds.pop()
    combines = any(unicodedata.category(c)[0] == "M" or "\u1100" <= c <= "\u11ff" for c in folded)
    if combines or len(kinds) > 1 or len(folded) > 2:
        return _kind(character) | _IN_CONTEXT | point << 4
    return kinds.pop() | ord(folded[0]) << 4 | ord(folded[1:] or "\0") << 25


@cache
def _table(folding: int) -> Array:
    table = np.zeros(1 << 21, np.int64)
    table[:128] = [_entry(point, folding) for point in range(128)]
    return table


def _learn_characters(indptr: Array, data: Array, table: Array, folding: int) -> Array:
    """Enter new characters in the table, and tell which rows need folding as a whole."""
    while True:
        in_context, unknown = _survey(indptr, data, table, folding > 1)
        if not len(unknown):
            return in_context
        for point in np.unique(unknown).tolist():
            table[point] = _entry(point, folding)


def _fold_rows(indptr: Array, data: Array, rows: Array, folding: int) -> tuple[Array, Array]:
    lengths, view = np.diff(indptr), data.data
    pieces: list[bytes | memoryview] = []
    done = 0
    for row, start, stop in zip(
        rows, indptr[rows].tolist(), indptr[rows + 1].tolist(), strict=True
    ):
        folded = fold_in_context(str(view[start:stop], "utf-8", "replace"), folding).encode()
        pieces += [view[done:start], folded]
        lengths[row], done = len(folded), stop
    return offsets(lengths), np.frombuffer(bytearray().join([*pieces, view[done:]]), np.uint8)


@kernel
def decode(data: Array, i: int, stop: int) -> tuple[int, int]:
    """The code point of the multi-byte character at `i`, and where the next one starts."""
    size = 2 if data[i] < 0xE0 else 3 if data[i] < 0xF0 else 4
    if data[i] < 0xC0 or i + size > stop:
        return 0xFFFD, i + 1
    point = data[i] & (0x7F >> size)
    for j in range(i + 1, i + size):
        point = point << 6 | data[j] & 0x3F
    return point, i + size


@inline
def _is_plain(eight: np.uint64) -> bool:
    """Whether eight bytes are ASCII, and none may start markup. A byte of 0, less 1, has bit 7."""
    found = eight
    for mark in _MARKS:
        found |= (eight ^ np.uint64(mark) * _LOW_BITS) - _LOW_BITS
    return not found & _HIGH_BITS


@kernel
def _may_be_markup(row: Array, i: int, table: Array) -> bool:
    """Whether the byte at `i`, one of `_MARKS`, may be part of a tag, an entity or emphasis."""
    mark, end = row[i], i + 1
    if mark == _LESS:  # a closing tag, or <wbr>
        return bool(end < len(row) and (row[end] == _SLASH or row[end] | 32 == _W))
    if mark == _UNDERSCORE:  # unless it follows a letter
        return bool(i == 0 or row[i - 1] >= 128 or table[row[i - 1]] == _GAP)
    while end < len(row) and (row[end] >= 128 or row[end] == _HASH or table[row[end]] != _GAP):
        end += 1
    return bool(i + 1 < end < len(row) and row[end] == (_STAR if mark == _STAR else _SEMICOLON))


@kernel
def _survey(indptr: Array, data: Array, table: Array, markup: bool) -> tuple[Array, Array]:
    in_context = np.zeros(len(indptr) - 1, np.bool_)
    unknown, found = np.empty(len(data), np.int32), 0
    eights = data[: len(data) & ~7].view(np.uint64)
    for row in range(len(in_context)):
        i, stop = indptr[row], indptr[row + 1]
        while i < stop:
            if not i & 7 and i >> 3 < len(eights) and _is_plain(eights[i >> 3]):
                i += 8
                continue
            if data[i] < 128:
                if markup and data[i] in _MARKS:
                    start = indptr[row]
                    in_context[row] |= _may_be_markup(data[start:stop], i - start, table)
                i += 1
                continue
            point, i = decode(data, i, stop)
            if table[point] == 0:
                unknown[found] = point
                found += 1
            elif table[point] & _IN_CONTEXT or (
                markup and point == _SOFT_HYPHEN and i < stop and data[i] <= 32
            ):
                in_context[row] = True
    return in_context, unknown[:found]


@kernel
def _split_words(data: Array, table: Array, points: Array, words: Array, joined: Array) -> tuple:
    """Fill `points` with the folded runs between single spaces, and `words` with word hashes.

    `joined` tells whether a word follows another in an unspaced run. Returns both lengths.
    """
    points[0] = 32
    i, size, count, last, state = 0, 1, 0, _GAP, SEED
    while i <= len(data):
        point = np.int64(data[np.uint64(i)] if i < len(data) else 32)
        if point < 128:
            i += 1
        else:
            point, i = decode(data, i, len(data))  # type: ignore[assignment]
        entry = table[np.uint64(point)]
        kind = entry & _KIND
        if kind == _IGNORED:
            continue
        if kind != last and last != _GAP:
            if last == _LETTER:
                words[count], joined[count] = finish(state), False
                count, state = count + 1, SEED
            points[size] = 32
            size += 1
        entry >>= 4
        while entry and kind != _GAP:
            points[np.uint64(size)] = entry & _POINT
            state = absorb(state, entry & _POINT)
            if kind == _UNSPACED:
                words[count], joined[count] = finish(state), points[size - 1] != 32
                count, state = count + 1, SEED
            size += 1
            entry >>= 21
        last = kind
        while kind == _LETTER and i < len(data) and data[np.uint64(i)] < 128:  # the common case
            entry = table[data[np.uint64(i)]]
            if entry & _KIND != _LETTER:
                break
            points[np.uint64(size)] = entry >> 4
            state = absorb(state, entry >> 4)
            size, i = size + 1, i + 1
    return size, count


@step
def _word_terms(words: Array, joined: Array, longest: int, terms: Array) -> int:
    count = 0
    for first in range(len(words)):
        pair = first + 1 < len(words) and joined[first + 1]
        state = SEED
        for last in range(first, min(first + max(longest, 1 + pair), len(words))):
            state = absorb(state, at(words, last))
            terms[np.uint64(count)] = finish(state) & ~1
            count += 1
    return count


@step
def _character_terms(points: Array, n: int, terms: Array) -> int:
    count = start = 0
    for end in range(1, len(points)):
        if at(points, end) == 32:
            size = min(n, end + 1 - start)
            for first in range(start, end + 2 - size):
                state = SEED
                for i in range(first, first + size):
                    state = absorb(state, at(points, i))
                terms[np.uint64(count)] = finish(state) | 1
                count += 1
            start = end
    return count


@step
def _tally(terms: Array, slots: Array, hashes: Array, counts: Array) -> int:
    """Write each distinct term once, in order of appearance, with its count.

    A term is first written as if it were new, and a free slot leads there. So no branch asks
    whether it is new, which a CPU cannot predict.
    """
    size = 4
    while size < 4 * len(terms):
        size *= 2
    for i in range(size):
        slots[i] = len(terms)
    distinct = 0
    for i in range(len(terms)):
        term = at(terms, i)
        hashes[np.uint64(distinct)], counts[np.uint64(distinct)] = term, 0
        slot = (term >> 24) & (size - 1)
        while at(hashes, min(at(slots, slot), distinct)) != term:
            slot = (slot + 1) & (size - 1)
        place = min(at(slots, slot), distinct)
        slots[np.uint64(slot)] = place
        counts[np.uint64(place)] += np.float32(1)
        distinct += place == distinct
    return distinct


@kernel
def _grown(array: Array, used: int, size: int) -> Array:
    larger = np.empty(size, array.dtype)
    for i in range(used):
        larger[i] = array[i]
    return larger


@kernel
def _count(
    indptr: Array, data: Array, table: Array, word_ngrams: int, char_ngrams: int
) -> tuple[Array, Array, Array]:
    longest = 0
    for row in range(len(indptr) - 1):
        longest = max(longest, indptr[row + 1] - indptr[row])
    points = np.empty(2 * longest + 2, np.int32)
    words, joined = np.empty(longest, np.int64), np.empty(longest, np.bool_)
    terms = np.empty(longest * (word_ngrams + 4), np.int64)
    slots = np.empty(8 * len(terms) + 4, np.int32)
    room = len(data) // (1 if char_ngrams else 6) + word_ngrams * len(data) // 6
    hashes, counts = np.empty(room, np.int64), np.empty(room, np.float32)
    ends = np.zeros(len(indptr), np.int64)
    for row in range(len(indptr) - 1):
        size, n = _split_words(data[indptr[row] : indptr[row + 1]], table, points, words, joined)
        n = _word_terms(words[:n], joined, word_ngrams, terms)
        if char_ngrams:
            n += _character_terms(points[:size], char_ngrams, terms[n:])
        used = ends[row]
        if used + n > len(hashes):
            room = 2 * (used + n)
            hashes, counts = _grown(hashes, used, room), _grown(counts, used, room)
        ends[row + 1] = used + _tally(terms[:n], slots, hashes[used:], counts[used:])
    return ends, hashes[: ends[-1]], counts[: ends[-1]]
