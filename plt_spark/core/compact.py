"""Sparse rows in under four bytes a value, the form in which they travel between tasks.

Values are rounded to bfloat16. Each is packed with its feature into a little-endian number of 3, 4
or 5 bytes, so frequent features, which have low numbers, take least. A value outside 2⁻¹⁴ to 4, or
a feature of over 26 bits, takes 7 bytes. From the lowest bit up:

    [ size 0-2: 2 bits | mantissa: 7 | exponent: 4 | sign: 1 | feature: 10, 18 or 26 ]
    [ size 3: 2 bits | bfloat16: 16 | feature: 38 ]
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plt_spark.core.simd import at, load_word, store_word
from plt_spark.core.sparse import Array, Csr, offsets
from plt_spark.runtime.jit import inline, kernel

_LEAST = (127 - 14) << 7  # the bfloat16 of 2⁻¹⁴
_SLACK = 8  # bytes after the last value, as kernels move whole words


class Compact(NamedTuple):
    """Rows as they travel."""

    lengths: Array  # the values in each row
    packed: Array  # uint8


class Packer:
    """Packs a matrix once, and gives out any of its rows."""

    def __init__(self, x: Csr) -> None:
        self._lengths = np.diff(x.indptr).astype(np.int32)
        self._packed = np.empty(7 * len(x.indices) + _SLACK, np.uint8)
        self._starts = _pack(x.indptr, x.indices, x.values.view(np.uint32), self._packed)

    def take(self, rows: Array) -> Compact:
        rows = np.asarray(rows, np.int64)
        return Compact(self._lengths[rows], _take(self._packed, self._starts, rows))


def expand(parts: Sequence[Compact]) -> Csr:
    """The rows of all `parts`, one after another."""
    indptr = offsets(np.concatenate([part.lengths for part in parts]))
    indices, bits, row = np.empty(indptr[-1], np.int32), np.empty(indptr[-1], np.uint32), 0
    for lengths, packed in parts:
        own, row = slice(indptr[row], indptr[row + len(lengths)]), row + len(lengths)
        if not _expand(np.require(packed, requirements="W"), indices[own], bits[own]):
            raise ValueError("packed rows do not match their lengths")
    return Csr(indptr, indices, bits.view(np.float32))


@inline
def upper_half(bits: np.uint32) -> np.int64:
    """The bfloat16 that is nearest to the float32 with these bits."""
    return (np.int64(bits) + 0x8000) >> 16


@kernel
def _pack(indptr: Array, indices: Array, bits: Array, packed: Array) -> Array:
    starts, end = np.zeros(len(indptr), np.int64), 0
    for row in range(len(indptr) - 1):
        for i in range(indptr[row], indptr[row + 1]):
            feature, half = np.int64(at(indices, i)), upper_half(at(bits, i))
            short = (half & 0x7FFF) - _LEAST
            if short >> 11 | feature >> 26:
                store_word(packed, end, 3 | half << 2 | feature << 18)
                end += 7
            else:
                size = int(feature >= 1 << 10) + int(feature >= 1 << 18)
                store_word(packed, end, size | short << 2 | half >> 15 << 13 | feature << 14)
                end += 3 + size
        starts[row + 1] = end
    return starts


@kernel
def _take(packed: Array, starts: Array, rows: Array) -> Array:
    size = 0
    for row in rows:
        size += starts[row + 1] - starts[row]
    out, end = np.empty(size + _SLACK, np.uint8), 0
    for row in rows:
        start, length = starts[row], starts[row + 1] - starts[row]
        for i in range(0, length, 8):
            store_word(out, end + i, load_word(packed, start + i))
        end += length
    store_word(out, end, 0)
    return out


@kernel
def _expand(packed: Array, indices: Array, bits: Array) -> bool:
    """Fill the arrays. False if `packed` holds more or less than they do."""
    start, stop = 0, len(packed) - _SLACK
    for i in range(len(indices)):
        if start >= stop:
            return False
        word = load_word(packed, start)
        size = word & 3
        if size == 3:
            indices[np.uint64(i)], bits[np.uint64(i)] = word >> 18, word >> 2 << 16
            start += 7
        else:
            indices[np.uint64(i)] = word >> 14 & (1 << 10 + 8 * size) - 1
            bits[np.uint64(i)] = ((word >> 2 & 0x7FF) + _LEAST) << 16 | (word & 1 << 13) << 18
            start += 3 + size
    return start == stop
