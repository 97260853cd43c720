"""Fitting one family: its rows in a feature numbering of their own, and its pruned weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plt_spark.core.compact import upper_half
from plt_spark.core.hashing import derive_seed
from plt_spark.core.simd import (
    LANES,
    absolute,
    aligned_zeros,
    at,
    choose,
    count_bits,
    fetch_ahead,
    greater,
    lane,
    load,
    lowest_bit,
    splat,
    store,
)
from plt_spark.core.solver.dual import (
    Problem,
    Targets,
    add_duals,
    ascend,
    far_from_converged,
    margins,
    rescaled,
)
from plt_spark.core.solver.prior import Centre, Prior
from plt_spark.core.sparse import Array, Csr, run_starts
from plt_spark.runtime.jit import inline, kernel

CERTAIN = 30.0  # an intercept whose factor is 1 in float32, under either loss
_NO_ROOT = np.empty(0, np.float32)


class Weights(NamedTuple):
    """Sparse weights."""

    node: Array  # int32
    feature: Array  # int32
    weight: Array  # float32 that bfloat16 holds exactly

    @staticmethod
    def join(parts: Sequence[Weights]) -> Weights:
        empty = Weights(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32))
        return Weights(*map(np.concatenate, zip(empty, *parts, strict=True)))

    def take(self, chosen: Array) -> Weights:
        return Weights(self.node[chosen], self.feature[chosen], self.weight[chosen])

    def by_family(self, family: Array) -> tuple[Weights, Array, Array]:
        """The weights with each `family` together, the families, and where each one starts."""
        weights, bounds = self, run_starts(family)
        if len(np.unique(family[bounds[:-1]])) < len(bounds) - 1:
            order = np.argsort(family, kind="stable")
            weights, bounds = self.take(order), run_starts(family := family[order])
        return weights, family[bounds[:-1]], bounds

    def largest(self, limit: int | None) -> Weights:
        """At most `limit` weights for each node."""
        if limit is None:
            return self
        order = np.lexsort((self.feature, -np.abs(self.weight), self.node))
        nodes = self.node[order]
        kept = np.sort(order[np.arange(len(order)) - np.searchsorted(nodes, nodes) < limit])
        return self.take(kept)


class Fit(NamedTuple):
    """How a family is fitted."""

    hinge: bool
    c: float
    prune: float
    tolerance: float
    max_epochs: int
    seed: int


class FamilyFeatures(NamedTuple):
    """The features that a family's rows use, ascending.

    `slot[i]` is the solver's number for `feature[i]`; slot 0 is the intercept. A negative slot
    marks a private feature of row `~slot[i]`, with the value `value[i]`.
    """

    feature: Array
    slot: Array
    value: Array
    slots: int


class Solved(NamedTuple):
    """What `ascend` leaves, and the `root` by which an update's features were divided."""

    w: Array
    a: Array
    lag: Array
    root: Array


class Localizer:
    """Copies a family's rows out of a batch, renumbering their features."""

    def __init__(self, x: Csr, width: int) -> None:
        self._x = x
        self._scratch = np.zeros(width, np.int32)

    def localize(
        self, rows: Array, cost: Array, fold: bool = True
    ) -> tuple[Problem, FamilyFeatures]:
        """The rows with an intercept. `fold` takes out features that only one of them has."""
        features, stored = _count_features(self._x, rows, self._scratch)
        features.sort()
        size, n = stored + len(rows), len(rows)
        x = Csr(np.zeros(n + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.float32))
        floats = np.empty(n, np.float32), np.empty(n, np.float32), cost.astype(np.float32)
        slot, value, slots = _copy_rows(
            self._x, rows, features, fold, self._scratch, Problem(x, *floats)
        )
        return Problem(x.slice(0, n), *floats), FamilyFeatures(features, slot, value, slots)


@kernel
def _count_features(x: Csr, rows: Array, counts: Array) -> tuple[Array, int]:
    stored = 0
    for row in rows:
        stored += x.indptr[row + 1] - x.indptr[row]
    features = np.empty(min(stored, len(counts)) + 1, np.int32)
    found = 0
    for place, row in enumerate(rows):
        fetch_ahead(x.indptr, x.indices, rows, place)
        for i in range(x.indptr[row], x.indptr[row + 1]):
            j = np.uint32(at(x.indices, i))
            features[np.uint64(found)] = j
            found += counts[j] == 0
            counts[j] += 1
    return features[:found], stored


@kernel
def _copy_rows(
    x: Csr, rows: Array, features: Array, fold: bool, scratch: Array, out: Problem
) -> tuple[Array, Array, int]:
    """`scratch` comes with each feature's count, holds its slot meanwhile, and ends as zeros."""
    slot = np.empty(len(features), np.int32)
    value = np.zeros(len(features), np.float32)
    slots = 1
    for position, j in enumerate(features):
        shared = scratch[j] > 1 or not fold
        slot[position] = scratch[j] = slots if shared else ~position
        slots += shared
    end = 0
    for local, row in enumerate(rows):
        fetch_ahead(x.indptr, x.indices, rows, local)
        fetch_ahead(x.indptr, x.values, rows, local)
        out.x.indices[end], out.x.values[end] = 0, 1
        end += 1
        private, squares = np.float32(0), np.float32(1)
        for i in range(x.indptr[row], x.indptr[row + 1]):
            target, v = at(scratch, at(x.indices, i)), at(x.values, i)
            squares += v * v
            if target > 0:
                out.x.indices[np.uint64(end)], out.x.values[np.uint64(end)] = target, v
                end += 1
            else:
                slot[~target], value[~target] = ~local, v
                private += v * v
        out.x.indptr[local + 1] = end
        out.private[local], out.squares[local] = private, squares
    for j in features:
        scratch[j] = 0
    return slot, value, slots


@kernel
def with_intercept(x: Csr) -> tuple[Csr, Array]:
    """The rows with a 1 as feature 0 and feature j as j + 1, and each one's |x|²."""
    rows = len(x.indptr) - 1
    size, squares = len(x.indices) + rows, np.ones(rows, np.float32)
    out = Csr(np.zeros(rows + 1, np.int64), np.empty(size, np.int32), np.empty(size, np.float32))
    for row in range(rows):
        out.indices[x.indptr[row] + row], out.values[x.indptr[row] + row] = 0, 1
        for i in range(x.indptr[row], x.indptr[row + 1]):
            place, value = np.uint64(i + row + 1), at(x.values, i)
            out.indices[place], out.values[place] = at(x.indices, i) + 1, value
            squares[row] += value * value
        out.indptr[row + 1] = x.indptr[row + 1] + row + 1
    return out, squares


@kernel
def lane_bits(rows: Array, children: Array, row_count: int, width: int) -> Array:
    """`bits[g, i]` has bit b set when child 16·g + b is positive for row i."""
    bits = np.zeros(((width + LANES - 1) // LANES, row_count), np.uint16)
    for i in range(len(rows)):
        if children[i] >= 0:
            bits[children[i] // LANES, rows[i]] |= 1 << (children[i] % LANES)
    return bits


def fit_family(
    problem: Problem,
    columns: FamilyFeatures,
    bits: Array,
    first_node: int,
    width: int,
    fit: Fit,
    earlier: tuple[Prior, Centre] | None = None,
) -> tuple[Weights, Array, bool]:
    """The weights and intercepts of `width` siblings, and whether the solver stopped far short.

    A sibling that sees one class is a constant. With `earlier`, no feature may be folded.
    """
    prior, centre = earlier or (None, None)
    problem = problem if centre is None else rescaled(problem, centre.root)
    always, ever = np.bitwise_and.reduce(bits, axis=1), np.bitwise_or.reduce(bits, axis=1)
    if prior:
        always, ever = always & prior.always, ever | prior.ever
    parts, intercepts, short = [], np.empty((len(bits), LANES), np.float32), False
    w, a = aligned_zeros(LANES * columns.slots), aligned_zeros(LANES * len(problem.cost))
    lag, root = aligned_zeros(len(a)), centre.root if centre else _NO_ROOT
    for group, active in enumerate((ever & ~always).tolist()):
        if centre:
            centre.start(group, w)
        targets, seed = Targets(bits[group], active, fit.hinge), derive_seed(fit.seed, group)
        epochs = ascend(problem, targets, w, a, lag, fit.max_epochs, fit.tolerance, seed)
        if epochs == fit.max_epochs:
            short = short or far_from_converged(problem, targets, w, a, fit.tolerance)
        solved, node = Solved(w, a, lag, root), first_node + LANES * group
        parts.append(
            _collect(problem, targets, columns, solved, fit.prune, node, intercepts[group])
        )
    del w, a, lag, solved
    return Weights.join(parts), with_constants(intercepts, always, ever)[:width], short


def held_out_margins(
    problem: Problem, positive: Array, fit: Fit, factor: float
) -> tuple[Array, Array, Array]:
    """Fit sixteen siblings to the first four rows in five, with `factor` times their C.

    Returns the margin, the sign and the weight of each record of the other rows.
    """
    rows = len(problem.cost)
    cut, x = rows - rows // 5, problem.x
    cost = problem.cost[:cut] * np.float32(factor)
    fitted = Problem(x.slice(0, cut), problem.private[:cut], problem.squares[:cut], cost)
    own = positive[:cut]
    targets = Targets(own, int(np.bitwise_or.reduce(own) & ~np.bitwise_and.reduce(own)), False)
    w = aligned_zeros(LANES * (int(x.indices.max()) + 1))
    a, lag = aligned_zeros(LANES * cut), aligned_zeros(LANES * cut)
    ascend(fitted, targets, w, a, lag, fit.max_epochs, fit.tolerance, fit.seed)
    add_duals(fitted, targets, w, lag)
    lanes = np.flatnonzero(targets.active >> np.arange(LANES) & 1)
    found = margins(x.slice(cut, rows), w).reshape(-1, LANES)[:, lanes]
    signs = 2 * (positive[cut:, None] >> lanes & 1) - 1
    return found.ravel(), signs.ravel(), np.repeat(problem.cost[cut:] / fit.c, len(lanes))


def with_constants(intercepts: Array, always: Any, ever: Any) -> Array:
    """Some groups' intercepts, made certain in lanes that are always positive or never."""
    if np.all(ever & ~always == 2**LANES - 1):
        return intercepts.astype(np.float32).ravel()
    always, ever = (np.bitwise_and.outer(flags, 1 << np.arange(LANES)) for flags in (always, ever))
    certain = np.where(always, CERTAIN, np.where(ever, intercepts, -CERTAIN))
    return certain.astype(np.float32).ravel()


def prune_dense(w: Array, features: Array, prune: float, first_node: int) -> Weights:
    """The entries of `w[features, 16]` whose magnitude is above `prune`."""
    position, child = np.nonzero(np.abs(w) > prune)
    weights = Weights((first_node + child).astype(np.int32), features[position], w[position, child])
    _round_to_bfloat16(weights.weight)
    return weights


@kernel
def coarsen(values: Array, prune: float) -> None:
    """Round pruned weights, in place, to 1½, 2½, 3½, ... times the cut.

    That errs by half of what pruning does, and leaves few distinct values to store.
    """
    if not prune:
        return
    for i in range(len(values)):
        steps = max(np.floor(abs(values[i]) / prune), 1.0)
        if steps < 128:  # beyond that, bfloat16 is coarser
            values[i] = np.copysign((steps + 0.5) * prune, values[i])
    _round_to_bfloat16(values)


@kernel
def _round_to_bfloat16(values: Array) -> None:
    bits = values.view(np.uint32)
    for i in range(len(bits)):
        bits[i] = upper_half(bits[i]) << 16


@kernel
def to_bfloat16(bits: Array) -> Array:
    """The bits of float32 values, rounded to their upper half."""
    halves = np.empty(len(bits), np.uint16)
    for i in range(len(bits)):
        halves[i] = upper_half(at(bits, i))
    return halves


@kernel
def _collect(
    problem: Problem,
    targets: Targets,
    columns: FamilyFeatures,
    solved: Solved,
    prune: float,
    first: int,
    intercepts: Array,
) -> Weights:
    """A group's pruned weights and its `intercepts`. Leaves `solved` as zeros for the next group.

    It is one kernel since each call makes the threads hand over the GIL, and groups are small.
    """
    w, a, lag, root = solved
    add_duals(problem, targets, w, lag)
    for i in range(len(a)):
        a[i] += lag[i]
    for slot in range(len(root)):
        store(w, LANES * slot, load(w, LANES * slot) / splat(root[slot]))
    store(intercepts, 0, load(w, 0))
    large, size = np.empty(len(columns.slot), np.uint16), 0
    for i in range(len(large)):
        weights = _weights_of(columns, i, solved, problem.cost, targets.positive)
        large[i] = lanes = greater(absolute(weights), splat(prune))
        size += count_bits(lanes)
    out = Weights(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size, np.float32))
    end = np.uint64(0)
    for i in range(len(large)):
        lanes = np.int64(large[i])
        if lanes:
            weights = _weights_of(columns, i, solved, problem.cost, targets.positive)
            while lanes:
                child = lowest_bit(lanes)
                lanes &= lanes - 1
                out.node[end], out.feature[end] = first + child, at(columns.feature, i)
                out.weight[end] = lane(weights, child)
                end += np.uint64(1)
    _round_to_bfloat16(out.weight)
    for used in (w, a):
        for i in range(0, len(used), LANES):
            store(used, i, splat(0.0))
    return out


@inline
def _weights_of(
    columns: FamilyFeatures, i: int, solved: Solved, cost: Array, positive: Array
) -> Any:
    slot = at(columns.slot, i)
    if slot > 0:
        return load(solved.w, LANES * slot)
    step = at(cost, ~slot) * at(columns.value, i)
    return load(solved.a, LANES * ~slot) * choose(at(positive, ~slot), splat(step), splat(-step))
