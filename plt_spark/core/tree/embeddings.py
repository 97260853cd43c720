"""Embeddings: normalised sums of sparse rows, cut to their largest entries."""

from __future__ import annotations

import numpy as np

from plt_spark.core.simd import at, fetch_ahead, prefetch
from plt_spark.core.sparse import Array, Csr, Lists, offsets, transpose
from plt_spark.runtime.jit import inline, kernel, step


def sum_rows(x: Csr, weights: Array, groups: Lists, width: int, keep: int, unit: bool) -> Csr:
    """For each group, the weighted sum of the rows that it lists, added in that order.

    Only the `keep` entries of largest magnitude stay. `unit` scales the result to length 1.
    """
    lengths = offsets(np.diff(x.indptr)[groups.items])[groups.indptr]
    room = int(np.minimum(np.diff(lengths), keep).sum())
    out = Csr(np.zeros_like(groups.indptr), np.empty(room, np.int32), np.empty(room, np.float32))
    _sum_rows(x, weights.astype(np.float32), groups, width, keep, unit, out)
    return out.slice(0, out.rows)


@kernel
def _sum_rows(
    x: Csr, weights: Array, groups: Lists, width: int, keep: int, unit: bool, out: Csr
) -> None:
    total = np.zeros(width, np.float32)
    seen = np.zeros(width, np.uint8)
    touched = np.empty(width + 1, np.int32)
    sizes = np.empty(width, np.float32)
    end, last = 0, len(groups.items) - 1
    for group in range(len(groups.indptr) - 1):
        count = 0
        for place in range(groups.indptr[group], groups.indptr[group + 1]):
            fetch_ahead(x.indptr, x.indices, groups.items, place)
            fetch_ahead(x.indptr, x.values, groups.items, place)
            row, soon = at(groups.items, place), at(groups.items, min(place + 2, last))
            prefetch(weights, soon)
            for i in range(at(x.indptr, soon), at(x.indptr, soon + 1)):
                prefetch(total, at(x.indices, i))
            weight = at(weights, row)
            for i in range(at(x.indptr, row), at(x.indptr, row + 1)):
                j = np.uint32(at(x.indices, i))
                touched[np.uint64(count)] = j
                count += seen[j] == 0
                seen[j] = 1
                total[j] += weight * at(x.values, i)
        cut, ties = np.float32(0), 0
        if count > keep:
            for i in range(count):
                sizes[i] = abs(at(total, at(touched, i)))
            cut = select(sizes[:count], count - keep)
            for i in range(count - keep, count):
                ties += 1 if sizes[i] == cut and cut > 0 else 0
        start, squares = end, 0.0
        for i in range(count):
            j = np.uint32(at(touched, i))
            value = total[j]
            total[j], seen[j] = 0, 0
            if abs(value) > cut or (abs(value) == cut and ties > 0):
                ties -= abs(value) == cut
                out.indices[np.uint64(end)], out.values[np.uint64(end)] = j, value
                squares += np.float64(value) ** 2
                end += 1
        if unit:
            for i in range(start, end):
                out.values[i] /= np.sqrt(squares)
        out.indptr[group + 1] = end


@kernel
def reweighted(x: Csr, factors: Array) -> Csr:
    """The rows at length 1, after each feature is multiplied by its positive factor."""
    values = np.empty(len(x.values), np.float32)
    for row in range(len(x.indptr) - 1):
        squares = 0.0
        for i in range(x.indptr[row], x.indptr[row + 1]):
            value = values[np.uint64(i)] = at(x.values, i) * at(factors, at(x.indices, i))
            squares += np.float64(value) ** 2
        for i in range(x.indptr[row], x.indptr[row + 1]):
            values[np.uint64(i)] /= np.float32(np.sqrt(squares))
    return Csr(x.indptr, x.indices, values)


@step
def select(values: Array, rank: int) -> np.float32:
    """Quickselect: reorder so that `values[rank]` is in its sorted place, and return it."""
    low, high = 0, len(values)
    while high - low > 1:
        a, b, c = at(values, low), at(values, (low + high) // 2), at(values, high - 1)
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(values, low, high, pivot, False)
        if cut == low:  # the pivot is the least, so its equals are done
            cut = max(_partition(values, low, high, pivot, True), low + 1)
            if rank < cut:
                break
        low, high = (low, cut) if rank < cut else (cut, high)
    return values[rank]


@inline
def _partition(values: Array, low: int, high: int, pivot: float, or_equal: bool) -> int:
    """Move the values under the pivot to the front, with no branch to mispredict."""
    for i in range(low, high):
        value = at(values, i)
        values[np.uint64(i)] = at(values, low)
        values[np.uint64(low)] = value
        low += value <= pivot if or_equal else value < pivot
    return low


def nearest(x: Csr, anchors: Csr, width: int) -> tuple[Array, Array]:
    """For each row, the anchor with the largest dot product, and that product."""
    return _nearest(x, transpose(anchors, width), anchors.rows)


@kernel
def _nearest(x: Csr, columns: Csr, anchors: int) -> tuple[Array, Array]:
    best = np.empty(len(x.indptr) - 1, np.int64)
    product = np.empty(len(best), np.float32)
    dots = np.empty(anchors, np.float32)
    for row in range(len(best)):
        dots[:] = 0
        for i in range(x.indptr[row], x.indptr[row + 1]):
            for k in range(columns.indptr[x.indices[i]], columns.indptr[x.indices[i] + 1]):
                dots[np.uint32(columns.indices[k])] += x.values[i] * columns.values[k]
        best[row] = dots.argmax()
        product[row] = dots[best[row]]
    return best, product
