"""Balanced spherical k-means over unit-length sparse embeddings."""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import derive_seed, mix
from plt_spark.core.simd import LANES, at, prefetch
from plt_spark.core.sparse import Array, Csr
from plt_spark.core.tree.embeddings import select
from plt_spark.core.tree.shape import Shape
from plt_spark.runtime.jit import inline, kernel, step


class _Work(NamedTuple):
    """Rows to cluster into consecutive groups of `sizes`, and with a `shape` on beneath those."""

    rows: Array
    sizes: list[int]
    shape: Shape | None
    seed: int


class Clusterer:
    """Reorders lists of embedding rows in place, so that similar rows are next to each other."""

    def __init__(self, embeddings: Csr, width: int, iterations: int, threads: int = 1) -> None:
        self._embeddings, self._width = embeddings, width
        self._iterations, self._threads = iterations, threads
        self._local = threading.local()

    def arrange(self, rows: Array, shape: Shape, seed: int) -> None:
        """Cluster `rows` into every level of their balanced subtree."""
        pending = [_Work(rows, [len(rows)], shape, seed)]
        if self._threads == 1:
            return self._finish(pending[0])
        with ThreadPoolExecutor(self._threads) as pool:
            while 0 < len(pending) < 4 * self._threads:
                pending = [work for halves in pool.map(self._halve, pending) for work in halves]
            list(pool.map(self._finish, pending))

    def split(self, rows: Array, sizes: list[int], seed: int) -> None:
        """Cluster `rows` into consecutive groups of these sizes, by repeated 2-means."""
        self._finish(_Work(rows, sizes, None, seed))

    def _finish(self, work: _Work) -> None:
        for half in self._halve(work):
            self._finish(half)

    def _halve(self, work: _Work) -> list[_Work]:
        rows, sizes, shape, seed = work
        if len(sizes) == 1 and shape:
            sizes = shape.split(len(rows))
        if len(sizes) < 2:
            return []
        if not hasattr(self._local, "sums"):
            self._local.sums = np.zeros(2 * self._width, np.float32)
        half = len(sizes) // 2
        left = sum(sizes[:half])
        _bisect(self._embeddings, rows, left, self._iterations, seed, self._local.sums)
        return [
            _Work(rows[:left], sizes[:half], shape, derive_seed(seed, 1)),
            _Work(rows[left:], sizes[half:], shape, derive_seed(seed, 2)),
        ]


@step
def _add(x: Csr, row: int, to_left: float, to_right: float, sums: Array) -> None:
    for i in range(at(x.indptr, row), at(x.indptr, row + 1)):
        j, value = 2 * np.int64(at(x.indices, i)), at(x.values, i)
        left, right = at(sums, j), at(sums, j + 1)
        sums[np.uint64(j)] = left + np.float32(to_left) * value
        sums[np.uint64(j + 1)] = right + np.float32(to_right) * value


@step
def _dots(x: Csr, row: int, sums: Array) -> tuple[float, float]:
    left = right = np.float32(0)
    for i in range(at(x.indptr, row), at(x.indptr, row + 1)):
        j = 2 * np.int64(at(x.indices, i))
        left += at(x.values, i) * at(sums, j)
        right += at(x.values, i) * at(sums, j + 1)
    return float(left), float(right)


@inline
def _gain(length: float, dot: float, member: bool) -> float:
    """How much longer a cluster's sum is with a unit row than without it."""
    sign = 1.0 - 2 * member
    return sign * (np.sqrt(max(length * length + 2 * sign * dot + 1, 0.0)) - length)


@kernel
def _bisect(x: Csr, rows: Array, left: int, iterations: int, seed: int, sums: Array) -> None:
    """Move to the front the `left` rows that suit the first of two clusters best.

    `sums` interleaves the two clusters' sums, and is all zeros before and after. A row is scored
    by what it adds to each sum's length. The plain cosine would count a row's overlap with
    itself, which in a sparse space holds it in whatever cluster it started in.
    """
    n = len(rows)
    seeds = _start(x, rows, seed, sums)
    side, wanted = np.empty(n, np.int8), np.empty(n, np.int8)
    dots, score, spare = np.empty((n, 2)), np.empty(n, np.float32), np.empty(n, np.float32)
    before = np.empty(n, np.int64)
    for i in range(n):
        side[i], before[i] = -1, rows[i]
    for iteration in range(iterations + 1):
        left_squares = right_squares = 0.0
        for i in range(n):
            ahead = at(x.indptr, rows[min(i + 3, n - 1)])
            for line in range(ahead, ahead + 3 * LANES, LANES):
                prefetch(x.indices, line)
                prefetch(x.values, line)
            dots[i, 0], dots[i, 1] = _dots(x, rows[i], sums)
            left_squares += dots[i, 0] * (side[i] == 0)
            right_squares += dots[i, 1] * (side[i] == 1)
        left_length, right_length = np.sqrt(max(left_squares, 0)), np.sqrt(max(right_squares, 0))
        for i in range(n):
            if not iteration or x.indptr[rows[i]] == x.indptr[rows[i] + 1]:
                score[i] = dots[i, 1] - dots[i, 0]
            else:
                to_right = _gain(right_length, dots[i, 1], side[i] == 1)
                score[i] = to_right - _gain(left_length, dots[i, 0], side[i] == 0)
        _choose_sides(score, left, seed, spare, wanted)
        moved = 0
        for i in range(n):
            moved += side[i] != wanted[i]
        if iteration == iterations or 200 * moved < n:
            break
        if not iteration:
            _add(x, seeds[0], -1.0, 0.0, sums)
            _add(x, seeds[1], 0.0, -1.0, sums)
        leave = -1.0 if iteration else 0.0
        for i in range(n):
            if side[i] != wanted[i]:
                side[i] = wanted[i]
                _add(x, rows[i], leave if side[i] else 1.0, 1.0 if side[i] else leave, sums)
    ends = np.empty(2, np.int64)
    ends[0], ends[1] = 0, left
    for i, row in enumerate(before):
        rows[ends[wanted[i]]] = row  # each half keeps its order, and so reads memory in order
        ends[wanted[i]] += 1
        for k in range(x.indptr[row], x.indptr[row + 1]):
            j = 2 * np.int64(at(x.indices, k))
            sums[np.uint64(j)] = sums[np.uint64(j + 1)] = 0


@step
def _start(x: Csr, rows: Array, seed: int, sums: Array) -> tuple[int, int]:
    """Start the clusters from a random row, and the least like it of a few others."""
    first = second = rows[np.int64(mix(seed) % np.uint64(len(rows)))]
    _add(x, first, 1.0, 0.0, sums)
    least = np.inf
    for draw in range(4):
        row = rows[np.int64(mix(~seed ^ draw) % np.uint64(len(rows)))]
        dot, _ = _dots(x, row, sums)
        if dot < least:
            second, least = row, dot
    _add(x, second, 0.0, 1.0, sums)
    return first, second


@step
def _choose_sides(score: Array, left: int, seed: int, spare: Array, side: Array) -> None:
    """0 for the `left` lowest scores and 1 for the others, with ties drawn at random."""
    for i in range(len(score)):
        spare[i] = score[i]
    cut, room, ties = select(spare, left), left, 0
    for value in score:
        room -= value < cut
        ties += value == cut
    for i in range(len(score)):
        side[i] = score[i] >= cut
        if score[i] == cut:
            if np.int64(mix(seed ^ i) % np.uint64(ties)) < room:
                side[i] = 0
                room -= 1
            ties -= 1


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
