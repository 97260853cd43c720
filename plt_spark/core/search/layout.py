"""The search layout: each family's weights by feature, in one array of uint32 words.

A family is a hash table followed by a pool. A bucket is one cache line: eight keys (feature + 1,
or 0 when free) and their eight payloads. A full bucket keeps the lowest keys, with the highest of
them last, and spills the others into the next. Features are numbered by frequency, so most searches
end at the first bucket even in a nearly full table. A payload is one of

    entry   [ weights | 1 ]                    all the feature's weights
    run     [ offset into the family | 0 0 ]   entries, of which the last has its low bit set
    dense   [ offset into the family | 1 0 ]   a bfloat16 for every child, padded to 16

Training rounds weights to few values, so most families start their pool with a *palette* of those,
in which place 0 holds a zero. An entry then has room for two weights, and otherwise for one:

    [ place: 8 bits | child: 7 | unused: 1 | place: 8 | child: 7 | low bit ]
    [ bfloat16 weight | child: 15 | low bit ]
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from plt_spark.core.simd import LANES, aligned_zeros, at, lowest_bit, match8, prefetch
from plt_spark.core.solver.family import Weights
from plt_spark.core.sparse import Array
from plt_spark.core.tree.structure import Tree
from plt_spark.runtime.jit import inline, kernel, step

VERSION = 3  # of the rules above; a cached layout of another is not used
BUCKET = 16
SPAN = 5
DAMAGED = (-1, 0)
_PLACES, _PAIRED_CHILDREN, _WEIGHTS_PER_PLACE = 256, 128, 4
_KEYS_PER_BUCKET = 6.75
_PAYLOAD = np.uint64(8)  # words after its key
_AHEAD = 24  # weights between a prefetch and its use


class Layout(NamedTuple):
    """A family's span: its start in `words`, its buckets, its unchecked words, their sum, and the
    length of its palette or 0.

    Words from a file are checked when their family is first used. `spans[DAMAGED]` is set if any
    were not as they should be.
    """

    words: Array  # uint32
    spans: Array  # int64 [families + 1, SPAN]


class Packing(NamedTuple):
    """How tightly weights are packed. That changes the order of sums, and so their rounding."""

    room: int = 2  # dense payloads are faster, and used if they take this many words a weight
    palettes: bool = True


class LayoutPart(NamedTuple):
    """The layout of some families, starting at word 0."""

    words: Array
    families: Array
    spans: Array  # as in `Layout`, with all words unchecked
    weights: int


@inline
def scramble(feature: int) -> Any:
    return (np.int64(feature) * 0x9E3779B1) & 0xFFFFFFFF


@inline
def bucket_of(scrambled: int, buckets: int) -> int:
    return (scrambled * buckets) >> 32


def lay_out(tree: Tree, weights: Weights, width: int, packing: Packing | None = None) -> LayoutPart:
    """Lay out validated weights, which are all those of their families."""
    weights, families, bounds = weights.by_family(tree.parent[weights.node] + 1)
    first, widths = tree.starts[families], tree.starts[families + 1] - tree.starts[families]
    scratch, bits = np.zeros(width, np.int32), weights.weight.view(np.uint32)
    packing = packing or Packing()
    spans, size = _measure(weights.feature, bits, bounds, widths, packing, scratch)
    words = aligned_zeros(size, np.uint32)
    _fill(weights, bits, bounds, first, widths, packing.room, spans, scratch, words)
    return LayoutPart(words, families, spans, len(bits))


def place(tree: Tree, pieces: Iterable[LayoutPart], write: Any) -> Array:
    """Pass each piece's words to `write`, and return the spans of the whole."""
    spans, size = no_spans(tree), 0
    for piece in pieces:
        spans[piece.families] = piece.spans
        spans[piece.families, 0] += size
        size += len(piece.words)
        write(piece.words)
    return spans


def no_spans(tree: Tree) -> Array:
    return np.zeros((tree.nodes + 2, SPAN), np.int64)


def trusted(words: Array, spans: Array) -> Layout:
    """A layout that this process has just made."""
    spans[np.flatnonzero(spans[:, 2]), 2] = 0
    return Layout(words, spans)


def assemble(tree: Tree, pieces: Iterable[LayoutPart]) -> Layout:
    """Join pieces in memory, freeing each as it is copied."""
    parts: list[Array] = []
    spans = place(tree, pieces, parts.append)
    end = sum(map(len, parts))
    words = aligned_zeros(end, np.uint32)
    while parts:
        part = parts.pop()
        words[end - len(part) : end] = part
        end -= len(part)
    return trusted(words, spans)


@step
def is_sound(words: Array, spans: Array, family: int | np.int64) -> bool:
    """Check a family's words, and note the result in `spans`."""
    size = spans[family, 2]  # 0 if another thread has just done so
    if size and _checksum(words, spans[family, 0], size) != spans[family, 3]:
        spans[DAMAGED] = 1
        return False
    spans[family, 2] = 0
    return True


@step
def _checksum(words: Array, start: int, size: int) -> Any:
    """The sum of the words, each times an odd number of its own, so any one change shows."""
    total = np.uint64(0)
    for i in range(size):
        total += np.uint64(at(words, start + i)) * np.uint64(np.uint32(2 * i + 1))
    return np.int64(total)


@inline
def _dense_words(children: int) -> int:
    return (children + LANES - 1) // LANES * (LANES // 2)


@inline
def _is_dense(count: int, children: int, room: int) -> bool:
    return room * count >= _dense_words(children)


@inline
def _pool_words(count: int, children: int, room: int, paired: int) -> int:
    if count <= 1 + paired:
        return 0
    return _dense_words(children) if _is_dense(count, children, room) else count + paired >> paired


@step
def _gather_palette(bits: Array, places: Array, palette: Array) -> int:
    """List the distinct weights after a zero, and return the list's length, or 0 if it overflows.

    `places` gets the place of each bfloat16. What it held before does no harm.
    """
    size = 1
    for word in bits:
        place = at(places, word >> 16)
        if place >= size or at(palette, place) != word & 0xFFFF0000:
            if size == _PLACES:
                return 0
            places[word >> 16], palette[size] = size, word & 0xFFFF0000
            size += 1
    return size


@kernel
def _measure(
    feature: Array, bits: Array, bounds: Array, widths: Array, packing: Packing, counts: Array
) -> tuple[Array, int]:
    spans, size = np.empty((len(widths), SPAN), np.int64), 0
    places, palette = np.zeros(1 << 16, np.uint8), np.zeros(_PLACES, np.uint32)
    for f in range(len(widths)):
        features = feature[bounds[f] : bounds[f + 1]]
        pool = _gather_palette(bits[bounds[f] : bounds[f + 1]], places, palette)
        worth = widths[f] <= _PAIRED_CHILDREN and len(features) >= _WEIGHTS_PER_PLACE * pool
        spans[f, 4] = pool = pool if packing.palettes and worth else 0
        for j in features:
            counts[j] += 1
        keys, paired = 0, min(pool, 1)
        for j in features:
            keys += counts[j] > 0
            pool += _pool_words(counts[j], widths[f], packing.room, paired)
            counts[j] = 0
        spans[f, 0], spans[f, 1] = size, int(keys / _KEYS_PER_BUCKET) + 1
        spans[f, 2] = BUCKET * (spans[f, 1] + (pool + BUCKET - 1) // BUCKET)
        size += spans[f, 2]
    return spans, size


@inline
def spills(words: Array, bucket: int, feature: Any) -> Any:
    """Whether the bucket that starts at this word is full of lower keys than the feature's."""
    return np.uint32(at(words, bucket + 7) - 1) < feature


@step
def _insert(words: Array, buckets: int, feature: Any, payload: int) -> None:
    key, value = np.uint32(feature + 1), np.uint32(payload)
    bucket = bucket_of(scramble(feature), buckets)
    while key:
        first, last = np.uint64(BUCKET * bucket), np.uint64(BUCKET * bucket + 7)
        if not spills(words, BUCKET * bucket, key - 1):
            slot = first + np.uint64(lowest_bit(match8(words, BUCKET * bucket, np.uint32(0)) | 128))
            key, words[slot] = words[slot], key
            value, words[slot + _PAYLOAD] = words[slot + _PAYLOAD], value
            if slot == last:
                highest = words[last]
                for i in range(7):
                    highest = max(highest, at(words, BUCKET * bucket + i))
                slot = first + np.uint64(lowest_bit(match8(words, BUCKET * bucket, highest)))
                for k in (np.uint64(0), _PAYLOAD):
                    words[slot + k], words[last + k] = words[last + k], words[slot + k]
        bucket = bucket + 1 if bucket + 1 < buckets else 0


@kernel
def _fill(
    weights: Weights,
    bits: Array,
    bounds: Array,
    first: Array,
    widths: Array,
    room: int,
    spans: Array,
    counts: Array,
    all_words: Array,
) -> None:
    payloads, places = np.zeros(len(counts), np.int64), np.zeros(1 << 16, np.uint8)
    for f in range(len(widths)):
        words, buckets, paired = all_words[spans[f, 0] :], spans[f, 1], min(spans[f, 4], 1)
        if paired:
            _gather_palette(bits[bounds[f] : bounds[f + 1]], places, words[BUCKET * buckets :])
        for j in weights.feature[bounds[f] : bounds[f + 1]]:
            counts[j] += 1
        free = BUCKET * buckets + spans[f, 4]
        for i in range(bounds[f], bounds[f + 1]):
            soon = at(weights.feature, min(i + _AHEAD, len(bits) - 1))
            prefetch(words, BUCKET * bucket_of(scramble(soon), buckets))
            prefetch(payloads, soon)
            prefetch(counts, soon)
            j, child = np.uint32(weights.feature[i]), weights.node[i] - first[f]
            payload, left, half = payloads[j], counts[j] - 1, np.int64(bits[i] >> 16)
            if not payload and left > paired:
                payload = (free << 2) | (2 * _is_dense(left + 1, widths[f], room))
                _insert(words, buckets, j, payload)
                free += _pool_words(left + 1, widths[f], room, paired)
            upper = left & paired
            entry = (np.int64(places[half]) << 8 if paired else half << 16) | child << 1
            entry = entry << 16 * upper | (left == 0)
            if not payload or payload & 1:
                payload |= entry | 1
                if not left:
                    _insert(words, buckets, j, payload)
            elif payload & 2:
                words[(payload >> 2) + child // 2] |= half << (16 * (child % 2))
            else:
                words[payload >> 2] |= entry
                payload += 4 * (1 - upper)
            counts[j], payloads[j] = left, payload if left else 0
        spans[f, 3] = _checksum(all_words, spans[f, 0], spans[f, 2])
