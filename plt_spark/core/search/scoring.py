"""The factors of one family's nodes for one row, computed once and kept until the next row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plt_spark.core.search.layout import BUCKET, bucket_of, is_sound, scramble, spills
from plt_spark.core.simd import (
    LANES,
    at,
    exp,
    float_from_bits,
    load,
    load_bfloat16,
    lowest_bit,
    match8,
    maximum,
    multiply_add,
    prefetch,
    splat,
    store,
)
from plt_spark.core.sparse import Array, Csr
from plt_spark.runtime.jit import inline, step

_CHUNK = 256  # features whose cache lines are requested together
_AHEAD = 16  # and those that are requested before their family's turn


class Nodes(NamedTuple):
    """Everything that scoring reads."""

    starts: Array
    intercepts: Array  # float32, padded by 16
    words: Array
    spans: Array
    hinge: bool
    rescale: bool


class Workspace(NamedTuple):
    """One thread's memory of the current row.

    Families take room in `factors` one after another. `place[f] - clock[0]` is where family f
    is; it is negative if f was last scored for an earlier row. `clock[1]` is the next free place.
    """

    factors: Array
    place: Array
    clock: Array
    payloads: Array
    values: Array

    @staticmethod
    def of(starts: Array) -> Workspace:
        room = int(starts[-1]) + LANES * (int(np.count_nonzero(np.diff(starts))) + 1)
        return Workspace(
            np.empty(room, np.float32),
            np.zeros(len(starts), np.int64),
            np.ones(2, np.int64),
            np.empty(_CHUNK + 1, np.int64),
            np.empty(_CHUNK + 1, np.float32),
        )


@inline
def begin_row(work: Workspace) -> None:
    work.clock[0] = work.clock[1]


@step
def score_family(nodes: Nodes, family: int | np.int64, x: Csr, row: int, work: Workspace) -> int:
    """Where in `work.factors` the family's P(node | parent, row) start."""
    if work.place[family] >= work.clock[0]:
        return work.place[family] - work.clock[0]
    first = nodes.starts[family]
    width = nodes.starts[family + 1] - first
    padded = (width + LANES - 1) // LANES * LANES
    out, base = work.factors, work.clock[1] - work.clock[0]
    work.place[family] = work.clock[1]
    work.clock[1] += padded
    for i in range(0, padded, LANES):
        store(out, base + i, load(nodes.intercepts, first + i))
    start, buckets = nodes.spans[family, 0], nodes.spans[family, 1]
    if buckets and (not nodes.spans[family, 2] or is_sound(nodes.words, nodes.spans, family)):
        palette = start + BUCKET * buckets if nodes.spans[family, 4] else 0
        prefetch(nodes.words, palette)
        prefetch(nodes.words, palette + BUCKET)
        for low in range(x.indptr[row], x.indptr[row + 1], _CHUNK):
            high = min(low + _CHUNK, x.indptr[row + 1])
            hits = _look_up(nodes.words, start, buckets, x, low, high, work)
            _add_hits(nodes.words, start, palette, hits, work, base, padded)
    zero, one = splat(0.0), splat(1.0)
    for i in range(base, base + padded, LANES):
        if nodes.hinge:
            short = maximum(one - load(out, i), zero)
            store(out, i, exp(zero - short * short * short))
        else:
            store(out, i, one / (one + exp(zero - load(out, i))))
    if nodes.rescale and family:
        total = np.float32(0)
        for i in range(base, base + width):
            total += at(out, i)
        if total < 1:
            for i in range(base, base + padded, LANES):
                store(out, i, load(out, i) / splat(total))
    return base


@inline
def fetch_family(nodes: Nodes, family: int, x: Csr, row: int) -> None:
    """Ask for what scoring a family starts with, while another is being scored."""
    start, buckets = nodes.spans[family, 0], nodes.spans[family, 1]
    for i in range(nodes.starts[family], nodes.starts[family + 1], LANES):
        prefetch(nodes.intercepts, i)
    for i in range(x.indptr[row], min(x.indptr[row + 1], x.indptr[row] + _AHEAD)):
        prefetch(nodes.words, start + BUCKET * bucket_of(scramble(at(x.indices, i)), buckets))


@inline
def _look_up(
    words: Array, start: int, buckets: int, x: Csr, low: int, high: int, work: Workspace
) -> int:
    """Gather the payloads of the features that the family has. A miss takes no branch."""
    for i in range(low, high):
        prefetch(words, start + BUCKET * bucket_of(scramble(at(x.indices, i)), buckets))
    hits = 0
    for i in range(low, high):
        feature = at(x.indices, i)
        bucket = bucket_of(scramble(feature), buckets)
        found = match8(words, start + BUCKET * bucket, feature + 1)
        while spills(words, start + BUCKET * bucket, feature):
            bucket = bucket + 1 if bucket + 1 < buckets else 0
            found = match8(words, start + BUCKET * bucket, feature + 1)
        payload = at(words, start + BUCKET * bucket + 8 + (lowest_bit(found) & 7))
        work.payloads[np.uint64(hits)] = payload
        work.values[np.uint64(hits)] = at(x.values, i)
        hits += found != 0
    return hits


@inline
def _add_entry(words: Array, palette: int, entry: Any, value: float, out: Array, base: int) -> None:
    if palette:
        for half in (entry & 0xFFFF, entry >> 16):
            weight = float_from_bits(at(words, palette + (half >> 8)))
            out[np.uint64(base + ((half & 0xFF) >> 1))] += value * weight
    else:
        weight = float_from_bits(entry & 0xFFFF0000)
        out[np.uint64(base + ((entry & 0xFFFF) >> 1))] += value * weight


@inline
def _add_hits(
    words: Array, start: int, palette: int, hits: int, work: Workspace, base: int, padded: int
) -> None:
    out = work.factors
    pooled = 0
    for i in range(hits):
        payload, value = at(work.payloads, i), at(work.values, i)
        alone = payload & 1
        entry = payload & -alone
        _add_entry(words, palette, entry, value, out, base)
        prefetch(words, start + ((payload - entry) >> 2))
        work.payloads[np.uint64(pooled)], work.values[np.uint64(pooled)] = payload, value
        pooled += 1 - alone
    for i in range(pooled):
        payload, value = at(work.payloads, i), at(work.values, i)
        offset = start + (payload >> 2)
        if payload & 2:
            for j in range(0, padded, LANES):
                weights = load_bfloat16(words, offset + (j >> 1))
                store(out, base + j, multiply_add(splat(value), weights, load(out, base + j)))
        else:
            entry = 0
            while not entry & 1:
                entry = np.int64(at(words, offset))
                _add_entry(words, palette, entry, value, out, base)
                offset += 1
