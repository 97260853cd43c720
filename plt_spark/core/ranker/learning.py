"""Learning a vector for each term, so that a row's vector comes near those of its labels.

A row and a label are each the weighted sum of their terms' vectors, at length 1. A step takes some
rows, their labels and some random ones. Each true label t competes with the false labels f:

    eₗ = exp(SHARPNESS·cosine(row, l)) / (the chance that l is in a step)
    loss = Σₜ -ln(eₜ / (eₜ + Σ e_f))

Adagrad then moves the terms, with one sum of squares for each. Threads divide the lines of each
result among them, so their number changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import mix
from plt_spark.core.ranker.dense import product, sum_rows, to_unit
from plt_spark.core.simd import (
    LANES,
    exp,
    lane,
    load,
    load_int16,
    multiply_add,
    prefetch,
    splat,
    store,
    store_int16,
)
from plt_spark.core.sparse import Array, Csr, Lists, stack
from plt_spark.runtime.jit import inline, kernel

ONE = 4096  # in the table, whose 16 bits halve the memory that a step waits for
SHARPNESS = 14.0
_ROWS, _RANDOM_LABELS = 512, 512  # in a step
_RATE = 0.05
_ROW_TERMS_KEPT, _LABEL_TERMS_KEPT = 0.7, 0.8


class Table(NamedTuple):
    """What is learned, for each term."""

    vectors: Array  # int16, in units of 1 / ONE; the width is a multiple of 16
    squares: Array  # float32: the sum of its gradients' mean squares


class Sample(NamedTuple):
    """What it is learned from. Columns are the table's terms, and every label is some row's."""

    rows: Csr
    weights: Array  # float32, for each row
    truth: Lists
    labels: Csr
    first_own: int  # terms from here on are a label's own, and no step leaves them out


def learn(table: Table, sample: Sample, passes: int, seed: int, threads: int) -> None:
    """Improve the table in place."""
    rng, count, labels = np.random.default_rng(seed), sample.rows.rows, sample.labels.rows
    size, draws = min(_ROWS, max(count // 32, 16)), min(_RANDOM_LABELS, labels)
    share = np.bincount(sample.truth.items, minlength=labels) / count
    absent = (1 - share) ** size * (1 - draws / labels)
    offset = -np.log1p(-absent).astype(np.float32)
    draw = partial(draw_step, sample, offset, draws, len(table.squares))
    with ThreadPoolExecutor(threads) as pool:
        descent = Descent(table, pool, threads)
        for _ in range(passes):
            parts = np.array_split(rng.permutation(count), -(-count // size))
            seeds = rng.integers(2**62, size=len(parts)).tolist()
            for first in range(0, len(parts), threads):
                some = slice(first, first + threads)
                for step in list(pool.map(draw, parts[some], seeds[some])):
                    descent.take(step)


class Step(NamedTuple):
    """Some rows, and the labels that compete for them."""

    terms: Csr  # of the rows, then of the labels
    truth: Lists
    weights: Array  # for each row
    offset: Array  # for each label: -ln of the chance that it is in a step
    used: Array  # these two are from `by_term`
    users: Csr


def draw_step(
    sample: Sample, offset: Array, draws: int, width: int, rows: Array, seed: int
) -> Step:
    rng, truth = np.random.default_rng(seed), sample.truth.take(rows)
    labels = np.union1d(truth.items, rng.choice(len(offset), draws, replace=False))
    truth = Lists(truth.indptr, np.searchsorted(labels, truth.items))
    terms = stack(
        [
            thinned(sample.rows, rows, _ROW_TERMS_KEPT, sample.first_own, seed),
            thinned(sample.labels, labels, _LABEL_TERMS_KEPT, sample.first_own, seed + 1),
        ]
    )
    return Step(terms, truth, sample.weights[rows], offset[labels], *by_term(terms, width))


class Descent(NamedTuple):
    """Takes steps, on some threads."""

    table: Table
    pool: ThreadPoolExecutor
    threads: int

    def take(self, step: Step) -> None:
        slopes, used, users = self.slopes(step), step.used, step.users
        self._divide(
            np.arange(len(used) + 1),
            lambda a, b: descend(users.slice(a, b), slopes, used[a:b], self.table, _RATE),
        )

    def slopes(self, step: Step) -> Array:
        """The loss's gradient at each sum of the step's terms."""
        terms, truth, count = step.terms, step.truth, step.truth.rows
        padding = -len(step.offset) % LANES  # labels that have no vector and no chance
        offset = np.r_[step.offset, np.full(padding, -100, np.float32)]
        vectors = np.empty((terms.rows + padding, self.table.vectors.shape[1]), np.float32)
        lengths, slopes = np.empty((terms.rows, 1), np.float32), np.empty_like(vectors)
        scores = np.empty((count, len(offset)), np.float32)
        vectors[terms.rows :] = 0

        def encode(a: int, b: int) -> None:
            sum_rows(terms.slice(a, b), self.table.vectors, vectors[a:b])
            lengths[a:b] = to_unit(vectors[a:b]) / ONE

        def of_rows(a: int, b: int) -> None:
            own = Lists(truth.indptr[a : b + 1], truth.items)
            product(vectors[a:b], vectors[count:].T, scores[a:b])
            compete(scores[a:b], offset, own, step.weights[a:b])
            product(scores[a:b], vectors[count:], slopes[a:b])
            before_scaling(slopes[a:b], vectors[a:b], lengths[a:b])

        def of_labels(a: int, b: int) -> None:
            own = slice(count + a, count + b)
            product(scores.T[a:b], vectors[:count], slopes[own])
            before_scaling(slopes[own], vectors[own], lengths[own])

        self._divide(terms.indptr, encode)
        self._divide(np.arange(count + 1), of_rows)
        self._divide(np.arange(len(step.offset) + 1), of_labels)
        return slopes[: terms.rows]

    def _divide(self, ends: Array, work: Callable[[int, int], None]) -> None:
        """Give each thread a range of the lines, whose shares of the work end at `ends`."""
        cuts = ends.searchsorted(np.arange(1, self.threads) * ends[-1] / self.threads)
        first, *others = pairwise([0, *cuts.tolist(), len(ends) - 1])
        running = [self.pool.submit(work, *each) for each in others]
        work(*first)
        for each in running:
            each.result()


@kernel
def thinned(matrix: Csr, rows: Array, share: float, first_own: int, seed: int) -> Csr:
    """The given rows, each with a random share of its entries in the columns before `first_own`."""
    room = 1
    for row in rows:
        room += matrix.indptr[row + 1] - matrix.indptr[row]
    indptr, end = np.zeros(len(rows) + 1, np.int64), 0
    indices, values = np.empty(room, np.int32), np.empty(room, np.float32)
    for place, row in enumerate(rows):
        for i in range(matrix.indptr[row], matrix.indptr[row + 1]):
            indices[end], values[end] = matrix.indices[i], matrix.values[i]
            drawn = np.float64(mix(seed ^ (i << 8)) >> np.uint64(40)) / 2.0**24
            end += (drawn < share) | (matrix.indices[i] >= first_own)
        indptr[place + 1] = end
    return Csr(indptr, indices[:end], values[:end])


@kernel
def by_term(matrix: Csr, width: int) -> tuple[Array, Csr]:
    """The columns in use, and the transpose of those."""
    size, count, slots = len(matrix.indices), 0, np.zeros(width, np.int32)
    used, indptr = np.empty(size, np.int32), np.zeros(size + 2, np.int64)
    for term in matrix.indices:
        if slots[term] == 0:
            used[count] = term
            count += 1
            slots[term] = count
        indptr[slots[term] + 1] += 1
    for slot in range(1, count + 1):
        indptr[slot + 1] += indptr[slot]
    rows, values = np.empty(size, np.int32), np.empty(size, np.float32)
    for row in range(len(matrix.indptr) - 1):
        for i in range(matrix.indptr[row], matrix.indptr[row + 1]):
            slot = slots[matrix.indices[i]]
            rows[indptr[slot]], values[indptr[slot]] = row, matrix.values[i]
            indptr[slot] += 1
    return used[:count], Csr(indptr[: count + 1], rows, values)


@inline
def _total(lanes: object) -> np.float32:
    total = np.float32(0)
    for i in range(LANES):
        total += lane(lanes, np.int32(i))
    return total


@kernel
def compete(scores: Array, offset: Array, truth: Lists, weights: Array) -> None:
    """Replace each cosine by the loss's derivative with respect to it."""
    for row in range(len(scores)):
        own, true = scores[row], truth.items[truth.indptr[row] : truth.indptr[row + 1]]
        for k in range(0, len(own), LANES):
            store(own, k, exp(multiply_add(load(own, k), splat(SHARPNESS), load(offset, k))))
        rivals = np.empty(len(true), np.float32)
        for i, label in enumerate(true):
            rivals[i], own[label] = own[label], 0
        sums = splat(0.0)
        for k in range(0, len(own), LANES):
            sums = sums + load(own, k)
        false, pull, push = _total(sums), np.float32(SHARPNESS) * weights[row], np.float32(0)
        for rival in rivals:
            push += pull / (rival + false)
        for k in range(len(own)):
            own[k] = own[k] * push if own[k] > 1e-20 else 0  # subnormal numbers are slow
        for i, label in enumerate(true):
            own[label] = -pull * false / (rivals[i] + false)


@kernel
def before_scaling(slopes: Array, vectors: Array, lengths: Array) -> None:
    """Turn gradients at unit `vectors` into those at the sums that had these `lengths`."""
    for row in range(len(slopes)):
        slope, vector, along = slopes[row], vectors[row], splat(0.0)
        for k in range(0, len(slope), LANES):
            along = multiply_add(load(slope, k), load(vector, k), along)
        across, scale = splat(-_total(along)), splat(1 / lengths[row, 0])
        for k in range(0, len(slope), LANES):
            store(slope, k, multiply_add(across, load(vector, k), load(slope, k)) * scale)


@kernel
def descend(users: Csr, slopes: Array, terms: Array, table: Table, rate: float) -> None:
    """Adagrad's step for each of `terms`, whose gradient is its row of users × slopes."""
    width, flat, given = slopes.shape[1], table.vectors.reshape(-1), slopes.reshape(-1)
    slope = np.empty(width, np.float32)
    for place, term in enumerate(terms):
        soon = terms[min(place + 4, len(terms) - 1)]
        prefetch(table.squares, soon)
        for k in range(0, width, 2 * LANES):
            prefetch(flat, soon * width + k)
        slope[:] = 0
        for i in range(users.indptr[place], users.indptr[place + 1]):
            value, start = splat(users.values[i]), users.indices[i] * width
            for k in range(0, width, LANES):
                store(slope, k, multiply_add(value, load(given, start + k), load(slope, k)))
        squares = splat(0.0)
        for k in range(0, width, LANES):
            squares = multiply_add(load(slope, k), load(slope, k), squares)
        table.squares[term] += _total(squares) / width
        size = splat(np.float32(-rate * ONE / np.sqrt(table.squares[term] + 1e-12)))
        for k in range(0, width, LANES):
            here = term * width + k
            store_int16(flat, here, multiply_add(size, load(slope, k), load_int16(flat, here)))
