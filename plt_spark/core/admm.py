"""Consensus ADMM for sixteen lanes whose rows are split into shards.

    shard:      w = argmin Σ C·loss + Σⱼ ρⱼ/2·(wⱼ - (zⱼ - uⱼ))²    by a few warm passes
                m = R·w + (1 - R)·z + u                           its proposal
    consensus:  zⱼ = ρⱼ·Σ mⱼ / (1 + ρⱼ·holdersⱼ)                    over the shards that hold j
                u = m - z

So a shard carries only its duals and its last proposal from round to round.
"""

from __future__ import annotations

import math

import numpy as np

from plt_spark.core.jit import kernel
from plt_spark.core.simd import LANES, aligned_zeros, at, load, store
from plt_spark.core.solver import Problem, Targets, add_duals, ascend
from plt_spark.core.sparse import Array, Csr, row_of_each

RELAXATION = 1.6
PASSES = 2


def default_rounds(shards: int) -> int:
    """Enough rounds for precision to match the one-task solver's."""
    return max(10, math.ceil(1.25 * math.sqrt(shards)))


def column_squares(x: Csr, counts: Array, width: int) -> Array:
    """Σx² of each feature, with row i counted `counts[i]` times."""
    squares = np.square(x.values) * np.repeat(counts.astype(np.float32), np.diff(x.indptr))
    return np.bincount(x.indices, squares, width)


def penalties(squares: Array, holders: Array) -> Array:
    """ρ for features with these Σx² over all shards, held by this many shards."""
    return (6 * np.sqrt(1 + 0.6 * squares) / holders).astype(np.float32)


def rescale(x: Csr, cost: Array, rho: Array) -> Problem:
    """Divide feature j by √ρⱼ, which turns the shard's penalty into a plain ½|w|²."""
    values = x.values / np.sqrt(rho)[x.indices]
    squares = np.bincount(row_of_each(x.indptr), np.square(values), x.rows).astype(np.float32)
    return Problem(Csr(x.indptr, x.indices, values), np.zeros_like(cost), squares, cost)


def propose(
    problem: Problem, targets: Targets, rho: Array, a: Array, m: Array, z: Array, seed: int
) -> None:
    """One round on a rescaled shard. Updates its duals `a` and proposal `m[features, 16]`."""
    root = np.sqrt(rho)[:, None]
    flat = aligned_zeros(m.size)
    w = flat.reshape(-1, LANES)
    np.subtract(z, m, out=w)
    w += z
    w *= root
    add_duals(problem, targets, flat, a)
    ascend(problem, targets, flat, a, a[:0], PASSES, 0.0, seed)
    w /= root
    w -= z
    w *= RELAXATION
    m += w


@kernel
def add_proposal(summed: Array, place: Array, m: Array) -> None:
    """summed[place[i]] += m[i]."""
    for i in range(len(m)):
        target = LANES * at(place, i)
        store(summed, target, load(summed, target) + load(m, LANES * i))


def consensus(summed: Array, rho: Array, holders: Array) -> Array:
    """z, from the sum of the shards' proposals."""
    return summed * (rho / (1 + rho * holders)).astype(np.float32)[:, None]
