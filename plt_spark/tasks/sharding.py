"""The tasks that fit heavy families over shards of their rows; core/admm.py has the method.

A *unit* is up to sixteen siblings of a heavy family. Its rows are split into shards by hash, and
its features into buckets by number. Each round, every shard sends each bucket a slice of its
proposal, and gets a slice of the consensus back. Feature 0 is the intercept, and model feature j
is j + 1. No task holds more than a shard or a bucket, and the driver holds neither.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plt_spark.core import admm
from plt_spark.core.assign import packed_records
from plt_spark.core.family import Localizer, Weights, prune_dense, with_constants
from plt_spark.core.hashing import derive_seed, uniform
from plt_spark.core.simd import LANES, aligned_zeros
from plt_spark.core.solver import Problem, Targets
from plt_spark.core.sparse import Array, Csr, group_by, offsets, row_of_each
from plt_spark.core.tree import Tree
from plt_spark.tasks.cells import Cell, cell, joined, of_kind
from plt_spark.tasks.routing import Encoder, gather, scatter
from plt_spark.tasks.training import FamilyRules, check_scale, rows_and_bits, weights_cell

_SHARD_SALT = 0x73686172


class Unit(NamedTuple):
    family: int
    group: int  # its children are those from 16·group
    always: int  # a bit for each lane that is positive on every row
    ever: int  # and on any row
    first_shard: int
    shards: int
    first_bucket: int
    buckets: int
    room: int = 1 << 40  # a shard's planned size: its stored values, and 8 for each row


@dataclass(frozen=True, eq=False)
class RouteToShards:
    """Send each packed record of a heavy family to one shard of each of the family's units."""

    encoder: Encoder
    tree: Tree
    units: list[Unit]

    def __call__(self, block: Cell) -> Iterator[Cell]:
        records = packed_records(self.tree, self.encoder.labels(block))
        table = Unit(*np.array(self.units).T)
        units = group_by(np.array(table.family), self.tree.nodes + 1).take(records.family)
        record, unit = row_of_each(units.indptr), units.items
        row = records.row[record]
        place = uniform(block.arrays["hash"], _SHARD_SALT)[row]
        first, shards = np.take(table.first_shard, unit), np.take(table.shards, unit)
        task = first + (place * shards).astype(np.int64)
        child = records.child[record] - LANES * np.take(table.group, unit)
        child = np.where((child >= 0) & (child < LANES), child, -1).astype(np.int16)
        yield from scatter(block, self.encoder.features(block), task, row, child=child)


@dataclass(frozen=True, eq=False)
class Sharded:
    """Each method is the task of one stage."""

    rules: FamilyRules
    units: list[Unit]

    def open_shard(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """Number a shard's features by bucket, and tell each bucket their Σx²."""
        unit = self._unit_of_shard(key)
        rows = gather(cells, "child")
        members, bits = rows_and_bits(rows.row, rows.columns["child"], LANES)
        # All copies of a row come to one shard, which gives as many a dual as it has room for.
        repeats = rows.repeats[members]
        excess = repeats @ (np.diff(rows.x.indptr)[members] + 8) / unit.room
        copies = np.ceil(repeats / max(excess, 1)).astype(np.int64)
        members, bits = np.repeat(members, copies), np.repeat(bits, copies, axis=1)
        count = np.repeat(repeats / copies, copies)
        cost = self.rules.of(unit.family)[2].c * count
        problem, columns = Localizer(rows.x, self.rules.width).localize(members, cost, fold=False)
        del rows
        check_scale(problem.squares)
        features = np.concatenate([[0], columns.feature + 1]).astype(np.int32)
        by_bucket = group_by(features % unit.buckets, unit.buckets)
        renamed = np.argsort(by_bucket.items).astype(np.int32)
        x = problem.x._replace(indices=renamed[problem.x.indices])
        squares, features = admm.column_squares(x, count, len(features)), features[by_bucket.items]
        bounds = by_bucket.indptr
        yield cell("shard", key, **x._asdict(), cost=problem.cost, positive=bits[0], bounds=bounds)
        yield from _slices("up", unit, key, bounds, features=features, squares=squares)

    def open_bucket(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """Set the penalty of each feature in a bucket."""
        cells = of_kind(cells, "up")
        features, place = np.unique(joined(cells, "features"), return_inverse=True)
        holders = np.bincount(place)
        rho = admm.penalties(np.bincount(place, joined(cells, "squares")), holders)
        bounds = offsets(np.array([len(c.arrays["features"]) for c in cells]))
        index = {"place": place.astype(np.int32), "bounds": bounds}
        yield cell("bucket", key, features=features, rho=rho, holders=holders, **index)
        for i, c in enumerate(cells):
            yield cell("down", c.part, key, rho=rho[place[bounds[i] : bounds[i + 1]]])

    def solve_shard(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """One round of a shard. The first also rescales it, and gives that out for the others."""
        unit = self._unit_of_shard(key)
        shard, down = of_kind(cells, "shard")[0].arrays, of_kind(cells, "down")
        x = Csr(shard["indptr"], shard["indices"], shard["values"])
        a = aligned_zeros(LANES * x.rows)
        if states := of_kind(cells, "state"):
            problem = Problem(x, np.zeros_like(shard["cost"]), shard["squares"], shard["cost"])
            rho, z = shard["rho"], joined(down, "z")
            a[:], m, done = states[0].arrays["a"], states[0].arrays["m"].copy(), states[0].part
        else:
            rho = joined(down, "rho")
            problem = admm.rescale(x, shard["cost"], rho)
            z, m, done = (
                np.zeros((1, LANES), np.float32),
                np.zeros((len(rho), LANES), np.float32),
                0,
            )
            rescaled = {"values": problem.x.values, "squares": problem.squares, "rho": rho}
            yield cell("shard", key, **(shard | rescaled))
        cells.clear()
        fit = self.rules.of(unit.family)[2]
        targets = Targets(shard["positive"], unit.ever & ~unit.always, fit.hinge)
        admm.propose(problem, targets, rho, a, m, z, derive_seed(fit.seed, key, done))
        yield cell("state", key, done + 1, a=a, m=m)
        yield from _slices("up", unit, key, shard["bounds"], m=m)

    def agree(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """One round of a bucket."""
        z, bucket = _consensus(cells)
        bounds = bucket["bounds"]
        for i, c in enumerate(of_kind(cells, "up")):
            yield cell("down", c.part, key, z=z.take(bucket["place"][bounds[i] : bounds[i + 1]], 0))

    def conclude(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """A bucket's last round: its pruned weights, addressed to its family."""
        unit = next(u for u in self.units if key < u.first_bucket + u.buckets)
        z, bucket = _consensus(cells)
        first, width, fit = self.rules.of(unit.family)
        first, width = first + LANES * unit.group, min(LANES, width - LANES * unit.group)
        features = bucket["features"] - 1
        address = self.families().index(unit.family), key
        if features[0] < 0:
            values = with_constants(z[0], unit.always, unit.ever)[:width]
            yield cell("intercepts", *address, nodes=np.arange(first, first + width), values=values)
            z, features = z[1:], features[1:]
        yield cell("weights", *address, **prune_dense(z, features, fit.prune, first)._asdict())

    def join_family(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        """A heavy family's weights in one cell, as a light family's are."""
        weights = Weights.join([Weights(**c.arrays) for c in of_kind(cells, "weights")])
        order = np.argsort(weights.feature, kind="stable")
        weights = Weights(*(column[order] for column in weights)).largest(self.rules.max_weights)
        if len(weights.node):
            yield weights_cell([weights])
        yield from of_kind(cells, "intercepts")

    def families(self) -> list[int]:
        return sorted({unit.family for unit in self.units})

    def _unit_of_shard(self, key: int) -> Unit:
        return next(unit for unit in self.units if key < unit.first_shard + unit.shards)


def _slices(kind: str, unit: Unit, shard: int, bounds: Array, **arrays: Array) -> Iterator[Cell]:
    for bucket in np.flatnonzero(np.diff(bounds)):
        part = {name: a[bounds[bucket] : bounds[bucket + 1]] for name, a in arrays.items()}
        yield cell(kind, unit.first_bucket + bucket, shard, **part)


def _consensus(cells: list[Cell]) -> tuple[Array, dict[str, Array]]:
    bucket = of_kind(cells, "bucket")[0].arrays
    summed = np.zeros((len(bucket["features"]), LANES), np.float32)
    for start, proposal in zip(bucket["bounds"], of_kind(cells, "up"), strict=False):
        admm.add_proposal(summed, bucket["place"][start:], proposal.arrays["m"])
    return admm.consensus(summed, bucket["rho"], bucket["holders"]), bucket
