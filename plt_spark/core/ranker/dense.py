"""Dense vectors: sums of a table's rows, products of matrices, and vectors in 8 bits.

Each number is summed in one fixed order, so no result depends on the batch or on the threads, as
that of a BLAS may.
"""

from __future__ import annotations

import numpy as np

from plt_spark.core.simd import LANES, at, load, multiply_add, prefetch, splat, store
from plt_spark.core.sparse import Array, Csr
from plt_spark.runtime.jit import inline, kernel

_TILE, _TILES, _DEPTH = 6, 8, 256  # rows in registers; tiles, and terms of a sum, in the cache


@kernel
def sum_rows(matrix: Csr, table: Array, out: Array) -> None:
    """out = matrix × table."""
    width, flat = table.shape[1], table.reshape(-1)
    for row in range(len(out)):
        total = out[row]
        total[:] = 0
        for i in range(matrix.indptr[row], matrix.indptr[row + 1]):
            if i + 3 < len(matrix.indices):
                for k in range(0, width, 64 // table.itemsize):
                    prefetch(flat, matrix.indices[i + 3] * width + k)
            value, vector = matrix.values[i], table[matrix.indices[i]]
            for k in range(width):
                total[k] += value * np.float32(vector[k])


def to_unit(vectors: Array) -> Array:
    """Scale each vector to length 1, in place, and return the lengths. Zeros stay zeros."""
    lengths = np.maximum(np.sqrt(np.square(vectors).sum(axis=1, keepdims=True)), np.float32(1e-6))
    vectors /= lengths
    return lengths


def to_bytes(vectors: Array) -> tuple[Array, Array]:
    """Each vector as int8, and the factor that restores it."""
    scale = np.maximum(np.abs(vectors, dtype=np.float32).max(axis=1), 1e-20) / np.float32(127)
    return np.rint(vectors / scale[:, None]).astype(np.int8), scale


def product(left: Array, right: Array, out: Array) -> None:
    """out = left × right. Either may be a transposed view; `out` has a multiple of 16 columns."""
    assert out.shape == (len(left), right.shape[1]) and left.shape[1] == len(right)
    assert out.shape[1] % LANES == 0 and out.flags.c_contiguous
    out[:] = 0
    if len(out):
        _product(*_flat(left), *_flat(right), len(right), out)


def _flat(matrix: Array) -> tuple[Array, int, int]:
    """A matrix's memory and its two strides, so that one compiled kernel serves every layout."""
    down, across = (stride // 4 for stride in matrix.strides)
    size = (len(matrix) - 1) * down + (matrix.shape[1] - 1) * across + 1
    return np.lib.stride_tricks.as_strided(matrix, (size,), (4,)), down, across


@kernel
def _product(
    a: Array, a_down: int, a_across: int, b: Array, b_down: int, b_across: int, n: int, out: Array
) -> None:
    """Both matrices are copied, a piece at a time, into the order in which `_tile` reads them."""
    rows, columns = out.shape
    flat, sums = out.reshape(-1), np.empty(_TILE * LANES, np.float32)
    left = np.empty(_TILES * _TILE * _DEPTH, np.float32)
    right = np.empty(columns * _DEPTH, np.float32)
    for first in range(0, n, _DEPTH):
        depth = min(_DEPTH, n - first)
        for column in range(0, columns, LANES):
            for k in range(depth):
                for j in range(LANES):
                    value = at(b, (first + k) * b_down + (column + j) * b_across)
                    right[np.uint64(column * depth + k * LANES + j)] = value
        for top in range(0, rows, _TILES * _TILE):
            height = min(_TILES * _TILE, rows - top)
            for row in range(0, height, _TILE):
                for k in range(depth):
                    for i in range(_TILE):
                        value = at(
                            a, min(top + row + i, rows - 1) * a_down + (first + k) * a_across
                        )
                        left[np.uint64(row * depth + k * _TILE + i)] = value
            for column in range(0, columns, LANES):
                for row in range(0, height, _TILE):
                    _tile(left, row * depth, right, column * depth, depth, sums)
                    for i in range(min(_TILE, height - row)):
                        place = (top + row + i) * columns + column
                        store(flat, place, load(flat, place) + load(sums, i * LANES))


@inline
def _tile(left: Array, i: int, right: Array, j: int, depth: int, sums: Array) -> None:
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
    for k in range(depth):
        lanes, here = load(right, j + k * LANES), i + k * _TILE
        s0 = multiply_add(splat(at(left, here)), lanes, s0)
        s1 = multiply_add(splat(at(left, here + 1)), lanes, s1)
        s2 = multiply_add(splat(at(left, here + 2)), lanes, s2)
        s3 = multiply_add(splat(at(left, here + 3)), lanes, s3)
        s4 = multiply_add(splat(at(left, here + 4)), lanes, s4)
        s5 = multiply_add(splat(at(left, here + 5)), lanes, s5)
    store(sums, 0, s0)
    store(sums, LANES, s1)
    store(sums, 2 * LANES, s2)
    store(sums, 3 * LANES, s3)
    store(sums, 4 * LANES, s4)
    store(sums, 5 * LANES, s5)
