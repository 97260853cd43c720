"""Dual coordinate ascent for sixteen linear classifiers that share their rows.

Each lane minimises ½|w|² + Σᵢ Cᵢ·loss(yᵢ·w·xᵢ) by itself. The loss is log(1 + e^-m) or
max(0, 1 - m)². With duals a = α/C, the weights are w = Σᵢ Cᵢ·aᵢ·yᵢ·xᵢ. Weights and duals are
flat float32 arrays with sixteen lanes, one cache line, for each feature or row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from plt_spark.core.hashing import derive_seed, shuffle
from plt_spark.core.simd import (
    LANES,
    absolute,
    aligned_zeros,
    at,
    choose,
    exp,
    greater,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
)
from plt_spark.core.sparse import Array, Csr
from plt_spark.runtime.jit import inline, kernel, step

_FAR, _NOTICEABLE = 5.0, 0.01
_LONG = 8  # stored values in the average row
_CACHED = 1 << 18  # weights that a core's own cache mostly holds


class Problem(NamedTuple):
    """The rows that the lanes share.

    A feature that occurs in one row needs no stored weight, since w = C·a·y·x for that row. Such
    features may be left out of `x`, and their Σx² given in `private`.
    """

    x: Csr
    private: Array  # float32
    squares: Array  # float32 |x|², private features included
    cost: Array  # float32 Cᵢ


class Targets(NamedTuple):
    """What the lanes learn."""

    positive: Array  # uint16 for each row, a bit for each lane in which y = +1
    active: int  # a bit for each lane to fit; the others stay at zero
    hinge: bool


@step
def _margins(x: Csr, row: int, w: Array) -> Any:
    even = odd = splat(0.0)
    i, stop = at(x.indptr, row), at(x.indptr, row + 1)
    while i + 1 < stop:
        even = multiply_add(splat(at(x.values, i)), load(w, LANES * at(x.indices, i)), even)
        odd = multiply_add(splat(at(x.values, i + 1)), load(w, LANES * at(x.indices, i + 1)), odd)
        i += 2
    if i < stop:
        even = multiply_add(splat(at(x.values, i)), load(w, LANES * at(x.indices, i)), even)
    return even + odd


@inline
def _add_row(x: Csr, row: int, scale: Any, w: Array) -> None:
    for i in range(at(x.indptr, row), at(x.indptr, row + 1)):
        j = LANES * at(x.indices, i)
        store(w, j, multiply_add(splat(at(x.values, i)), scale, load(w, j)))


@inline
def _prefetch_row(problem: Problem, row: int, a: Array) -> None:
    start = at(problem.x.indptr, row)
    for i in range(start, min(at(problem.x.indptr, row + 1), start + 96), LANES):
        prefetch(problem.x.indices, i)
        prefetch(problem.x.values, i)
    prefetch(a, LANES * row)
    prefetch(problem.private, row)
    prefetch(problem.squares, row)
    prefetch(problem.cost, row)


@inline
def _prefetch_weights(x: Csr, row: int, w: Array) -> None:
    for i in range(at(x.indptr, row), at(x.indptr, row + 1)):
        prefetch(w, LANES * at(x.indices, i))


@inline
def _logistic_step(dual: Any, p: Any, curvature: Any) -> Any:
    """A step from `dual` towards p that is sure to fall short of the best one.

    It assumes the loss's curvature at the point between the two that is nearest to ½.
    """
    one = splat(1.0)
    h = minimum(maximum(splat(0.5), minimum(dual, p)), maximum(dual, p))
    return (p - dual) / multiply_add(curvature, h * (one - h), one)


@kernel
def ascend(
    problem: Problem,
    targets: Targets,
    w: Array,
    a: Array,
    lag: Array,
    epochs: int,
    tolerance: float,
    seed: int,
    progress: Array | None = None,
) -> int:
    """Improve `w` and `a` in place until Σ|p - a| ≤ tolerance·Σa in every lane.

    p is the dual that the current margin asks for: minus the loss's slope. Returns the number
    of passes made, at most `epochs`.

    Unless `lag` is empty, it receives what must be added to `a` to get its mean over the last
    pass. Every step moves the intercept and the common features, so the last iterate carries the
    noise of its last few rows, and the mean does not.

    `progress` is for a pass over part of the rows. It gives the error under which a row is passed
    over, and receives the two sums: sixteen lanes each.
    """
    rows = len(problem.cost)
    order, long_rows = np.arange(rows), len(problem.x.indices) >= _LONG * rows
    zero, one, two = splat(0.0), splat(1.0), splat(2.0)
    settled = zero if progress is None else load(progress, 0)
    for epoch in range(epochs):
        shuffle(order, seed ^ epoch)
        gap = mass = zero
        for turn in range(rows):
            row = at(order, turn)
            prefetch(problem.x.indptr, at(order, min(turn + 8, rows - 1)))
            soon = at(order, min(turn + 4, rows - 1))
            _prefetch_row(problem, soon, a)
            prefetch(targets.positive, soon)
            prefetch(lag, LANES * row)
            cost = splat(at(problem.cost, row))
            y = choose(at(targets.positive, row), one, splat(-1.0))
            dual = load(a, LANES * row)
            m = y * _margins(problem.x, row, w) + splat(at(problem.private, row)) * cost * dual
            if len(w) > _CACHED:  # the next row's arrive while this one's step is worked out
                _prefetch_weights(problem.x, at(order, min(turn + 1, rows - 1)), w)
            pull = two * (one - m)
            p = maximum(pull, zero) if targets.hinge else one / (one + exp(m))
            error = absolute(p - dual)
            gap = gap + error
            if greater(error, settled) & targets.active:
                curvature = splat(at(problem.squares, row)) * cost
                if targets.hinge:
                    d = maximum((pull - dual) / multiply_add(two, curvature, one), zero - dual)
                else:
                    d = _logistic_step(dual, p, curvature)
                    if long_rows:  # a second step costs little beside reading one, and saves passes
                        p = one / (one + exp(multiply_add(curvature, d, m)))
                        d = d + _logistic_step(dual + d, p, curvature)
                d = choose(targets.active, d, zero)
                dual = dual + d
                store(a, LANES * row, dual)
                _add_row(problem.x, row, d * cost * y, w)
            else:
                d = zero
            if len(lag):
                store(lag, LANES * row, d * splat(-turn / rows))
            mass = mass + dual
        if progress is not None:
            store(progress, LANES, gap)
            store(progress, 2 * LANES, mass)
        allowed = splat(tolerance) * mass
        if not greater(gap, allowed) & targets.active:
            return epoch + 1
        settled = allowed * splat(0.5 / rows)
    return epochs


def ascend_in_pieces(
    read: Callable[[int], tuple[Problem, Targets]],
    pieces: int,
    w: Array,
    epochs: int,
    tolerance: float,
    seed: int,
) -> bool:
    """`ascend` from zero, over rows of which only one random piece is in memory at a time.

    `w` ends as its mean over the last piece. Returns whether that is far from converged.
    """
    duals: dict[int, Array] = {}
    progress, lag = np.zeros(3 * LANES, np.float32), aligned_zeros(0)
    for epoch in range(epochs):
        sums = np.zeros(2 * LANES)
        for piece in range(pieces):
            problem, targets = read(piece)
            if not epoch:
                duals[piece] = aligned_zeros(LANES * len(problem.cost))
            a = duals[piece]
            lag = aligned_zeros(len(a) if piece == pieces - 1 else 0)
            ascend(problem, targets, w, a, lag, 1, 0.0, derive_seed(seed, epoch, piece), progress)
            sums += progress[LANES:]
        gap, allowed = sums[:LANES], tolerance * sums[LANES:]
        if done := not (gap > allowed)[_lanes(targets.active)].any():
            break
        progress[:LANES] = 0.5 * allowed / (sum(map(len, duals.values())) / LANES)
    short = not done and far_from_converged(problem, targets, w, a, tolerance)
    add_duals(problem, targets, w, lag)
    return short


@kernel
def margins(x: Csr, w: Array) -> Array:
    """w·x for each row and lane."""
    out = np.empty(LANES * (len(x.indptr) - 1), np.float32)
    for row in range(len(x.indptr) - 1):
        store(out, LANES * row, _margins(x, row, w))
    return out


def rescaled(problem: Problem, root: Array) -> Problem:
    """With feature j divided by `root[j]`, which turns a penalty Σ rootⱼ²·wⱼ² into a plain |w|²."""
    values, squares = _rescale(problem.x, 1 / root)
    return problem._replace(x=problem.x._replace(values=values), squares=squares)


@kernel
def _rescale(x: Csr, scale: Array) -> tuple[Array, Array]:
    values, squares = np.empty_like(x.values), np.empty(len(x.indptr) - 1, np.float32)
    for row in range(len(squares)):
        total = np.float32(0)
        for i in range(x.indptr[row], x.indptr[row + 1]):
            value = values[np.uint64(i)] = at(x.values, i) * at(scale, at(x.indices, i))
            total += value * value
        squares[row] = total
    return values, squares


def _lanes(bits: int) -> Array:
    return bits >> np.arange(LANES) & 1 > 0


@kernel
def add_duals(problem: Problem, targets: Targets, w: Array, a: Array) -> None:
    """w += Σᵢ Cᵢ·aᵢ·yᵢ·xᵢ."""
    for row in range(len(problem.cost)):
        y, dual = choose(at(targets.positive, row), splat(1.0), splat(-1.0)), load(a, LANES * row)
        if greater(absolute(dual), splat(0.0)):
            _add_row(problem.x, row, dual * splat(at(problem.cost, row)) * y, w)


def far_from_converged(
    problem: Problem, targets: Targets, w: Array, a: Array, tolerance: float
) -> bool:
    """Whether some lane misses its tolerance many times over, and by enough to matter."""
    gap, mass = _gaps(problem, targets, w, a).reshape(2, LANES)
    far = gap > np.maximum(_FAR * max(tolerance, 1.0) * mass, _NOTICEABLE * len(problem.cost))
    return bool(far[_lanes(targets.active)].any())


@kernel
def _gaps(problem: Problem, targets: Targets, w: Array, a: Array) -> Array:
    """Σ|p - a| for each lane, then Σa, as `ascend` defines them."""
    zero, one, two = splat(0.0), splat(1.0), splat(2.0)
    gap = mass = zero
    for row in range(len(problem.cost)):
        y, dual = choose(at(targets.positive, row), one, splat(-1.0)), load(a, LANES * row)
        own = splat(at(problem.private, row) * at(problem.cost, row)) * dual
        m = y * _margins(problem.x, row, w) + own
        p = maximum(two * (one - m), zero) if targets.hinge else one / (one + exp(m))
        gap, mass = gap + absolute(p - dual), mass + dual
    sums = np.empty(2 * LANES, np.float32)
    store(sums, 0, gap)
    store(sums, LANES, mass)
    return sums
