"""Balanced spherical k-means over unit-length sparse embeddings."""

from __future__ import annotations

import numpy as np

from plt_spark.core.hashing import derive_seed, shuffle
from plt_spark.core.jit import inline, kernel
from plt_spark.core.shape import Shape
from plt_spark.core.simd import at
from plt_spark.core.sparse import Array, Csr


class Clusterer:
    """Reorders lists of embedding rows in place, so that similar rows are next to each other."""

    def __init__(self, embeddings: Csr, width: int, iterations: int) -> None:
        self._embeddings = embeddings
        self._iterations = iterations
        self._sums = np.zeros(2 * width, np.float32)

    def arrange(self, rows: Array, shape: Shape, seed: int) -> None:
        """Cluster `rows` into every level of their balanced subtree."""
        sizes = shape.split(len(rows))
        self.split(rows, sizes, seed)
        start = 0
        for child, size in enumerate(sizes):
            self.arrange(rows[start : start + size], shape, derive_seed(seed, 3, child))
            start += size

    def split(self, rows: Array, sizes: list[int], seed: int) -> None:
        """Cluster `rows` into consecutive groups of these sizes, by repeated 2-means."""
        if len(sizes) < 2:
            return
        half = len(sizes) // 2
        left = sum(sizes[:half])
        _bisect(self._embeddings, rows, left, self._iterations, seed, self._sums)
        self.split(rows[:left], sizes[:half], derive_seed(seed, 1))
        self.split(rows[left:], sizes[half:], derive_seed(seed, 2))


@inline
def _add(x: Csr, row: int, to_left: float, to_right: float, sums: Array) -> None:
    for i in range(x.indptr[row], x.indptr[row + 1]):
        j = np.uint32(2 * at(x.indices, i))
        sums[j] += np.float32(to_left) * at(x.values, i)
        sums[j + 1] += np.float32(to_right) * at(x.values, i)


@inline
def _dots(x: Csr, row: int, sums: Array) -> tuple[float, float]:
    left = right = np.float32(0)
    for i in range(x.indptr[row], x.indptr[row + 1]):
        j = 2 * np.int64(at(x.indices, i))
        left += at(x.values, i) * at(sums, j)
        right += at(x.values, i) * at(sums, j + 1)
    return float(left), float(right)


@inline
def _gain(squares: float, dot: float, member: bool) -> float:
    """How much longer a cluster's sum is with a unit row than without it."""
    if member:
        return np.sqrt(squares) - np.sqrt(max(squares - 2 * dot + 1, 0.0))
    return np.sqrt(max(squares + 2 * dot + 1, 0.0)) - np.sqrt(squares)


@kernel
def _bisect(x: Csr, rows: Array, left: int, iterations: int, seed: int, sums: Array) -> None:
    """Move to the front the `left` rows that suit the first of two clusters best.

    `sums` interleaves the two clusters' sums, and is all zeros before and after. A row is scored
    by what it adds to each sum's length. The plain cosine would count a row's overlap with
    itself, which in a sparse space holds it in whatever cluster it started in.
    """
    n = len(rows)
    shuffle(rows, seed)
    _add(x, rows[0], 1, 0, sums)
    _add(x, rows[1], 0, 1, sums)
    side = np.full(n, -1, np.int8)
    dots = np.empty((n, 2))
    score = np.empty(n)
    order = np.arange(n)
    for iteration in range(iterations + 1):
        squares = np.zeros(2)
        for i in range(n):
            dots[i, 0], dots[i, 1] = _dots(x, rows[i], sums)
            if iteration:
                squares[side[i]] += dots[i, side[i]]
        squares = np.maximum(squares, 0.0)
        for i in range(n):
            if not iteration or x.indptr[rows[i]] == x.indptr[rows[i] + 1]:
                score[i] = dots[i, 1] - dots[i, 0]
            else:
                score[i] = _gain(squares[1], dots[i, 1], side[i] == 1)
                score[i] -= _gain(squares[0], dots[i, 0], side[i] == 0)
        order = np.argsort(score, kind="mergesort")
        if iteration == iterations:
            break
        if not iteration:
            _add(x, rows[0], -1, 0, sums)
            _add(x, rows[1], 0, -1, sums)
        moved = 0
        for rank in range(n):
            i, new = order[rank], rank >= left
            if side[i] != new:
                leave = -1.0 if iteration else 0.0
                _add(x, rows[i], leave if new else 1.0, 1.0 if new else leave, sums)
                side[i] = new
                moved += 1
        if moved * 200 < n:
            break
    for row in rows:
        for i in range(x.indptr[row], x.indptr[row + 1]):
            j = np.uint32(2 * at(x.indices, i))
            sums[j] = sums[j + 1] = 0
    before = rows.copy()
    for i in range(n):
        rows[i] = before[order[i]]


def assign_balanced(similarity: Array, sizes: list[int]) -> Array:
    """A cluster for each row of `similarity[rows, clusters]`, filling exactly `sizes`.

    Rows with most to lose choose first. A cluster that fills early then gets a price, so that
    the rows that care least leave it.
    """
    price = np.zeros(len(sizes), np.float32)
    wanted = np.array(sizes)
    sample = similarity[:: max(1, len(similarity) // 4096)]
    step = float(sample.std()) / 2
    for attempt in range(40):
        demand = np.bincount((sample - price).argmax(axis=1), minlength=len(sizes))
        excess = demand / len(sample) * len(similarity) / wanted - 1
        price += step * 0.88**attempt * np.clip(excess, -1, 1)
    order = np.argsort(-_regrets(similarity, price), kind="stable")
    return _fill(similarity, price, order, wanted)


@kernel
def _regrets(similarity: Array, price: Array) -> Array:
    out = np.empty(len(similarity), np.float32)
    for row in range(len(out)):
        best = second = -np.inf
        for cluster in range(len(price)):
            value = similarity[row, cluster] - price[cluster]
            best, second = max(best, value), max(second, min(best, value))
        out[row] = best - second
    return out


@kernel
def _fill(similarity: Array, price: Array, order: Array, room: Array) -> Array:
    chosen = np.empty(len(order), np.int32)
    for row in order:
        best, best_value = -1, 0.0
        for cluster in range(len(room)):
            value = similarity[row, cluster] - price[cluster]
            if room[cluster] and (best < 0 or value > best_value):
                best, best_value = cluster, value
        chosen[row] = best
        room[best] -= 1
    return chosen
