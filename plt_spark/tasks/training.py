"""Counting each node's rows, routing packed records, and fitting whole families."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plt_spark.core.assign import packed_records, positive_nodes
from plt_spark.core.family import Fit, Localizer, Weights, fit_family, lane_bits
from plt_spark.core.hashing import derive_seed
from plt_spark.core.sparse import Array, group_by, row_of_each, run_starts
from plt_spark.core.tree import Tree
from plt_spark.errors import InputError
from plt_spark.tasks.cells import Cell, cell
from plt_spark.tasks.routing import Encoder, gather, scatter


@dataclass(frozen=True, eq=False)
class CountFamilies:
    """The rows of each family in a block, and the values stored in them."""

    encoder: Encoder
    tree: Tree

    def __call__(self, block: Cell) -> Iterator[Cell]:
        positive = positive_nodes(self.tree, self.encoder.labels(block))
        inner = self.tree.label[positive.items] < 0
        row, family = row_of_each(positive.indptr)[inner], positive.items[inner] + 1
        count = block.arrays["count"]
        stored = count * np.diff(block.arrays["indptr"])
        sums = np.stack([np.bincount(family, each[row], 1) for each in (count, stored)], axis=1)
        sums[0] = count.sum(), stored.sum()
        families = np.flatnonzero(sums[:, 0])
        yield cell("counts", families=families, sums=sums[families].astype(np.int64))


@dataclass(frozen=True, eq=False)
class RouteToFamilies:
    """Algorithm 2, packed: send each row and its positive children to its families' tasks."""

    encoder: Encoder
    tree: Tree
    task: Array  # int32, for each family; -1 for one that is fitted elsewhere or not at all

    def __call__(self, block: Cell) -> Iterator[Cell]:
        records = packed_records(self.tree, self.encoder.labels(block))
        task = self.task[records.family]
        row, family, child, task = (column[task >= 0] for column in (*records, task))
        x = self.encoder.features(block)
        yield from scatter(block, x, task, row, target=family, child=child.astype(np.int16))


@dataclass(frozen=True, eq=False)
class FamilyRules:
    """How each family is fitted."""

    fit: Fit
    families: Array  # ascending
    first: Array  # for each of `families`: its first node, width, C and pruning cut
    widths: Array
    c: Array
    prune: Array
    width: int  # of the feature space
    max_weights: int | None

    def of(self, family: int) -> tuple[int, int, Fit]:
        """The family's first node, its width and its fit."""
        i = int(np.searchsorted(self.families, family))
        seed = derive_seed(self.fit.seed, family)
        fit = self.fit._replace(c=float(self.c[i]), prune=float(self.prune[i]), seed=seed)
        return int(self.first[i]), int(self.widths[i]), fit


@dataclass(frozen=True, eq=False)
class FitFamilies:
    """Fit each family of a task, and give out its weights in cells of about `batch` of them."""

    rules: FamilyRules
    batch: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        rows = gather(cells, "target", "child")
        localizer = Localizer(rows.x, self.rules.width)
        by_family = group_by(rows.columns["target"], 0)
        pending: list[Weights] = []
        nodes, intercepts, size = [], [], 0
        for family in np.flatnonzero(np.diff(by_family.indptr)):
            records = by_family.items[by_family.indptr[family] : by_family.indptr[family + 1]]
            first, width, fit = self.rules.of(int(family))
            members, bits = rows_and_bits(rows.row[records], rows.columns["child"][records], width)
            # A dual for each copy of a row: one that stood for many would need as many passes.
            copies = rows.repeats[members]
            members, bits = np.repeat(members, copies), np.repeat(bits, copies, axis=1)
            problem, columns = localizer.localize(members, np.full(len(members), fit.c))
            check_scale(problem.squares)
            weights, fitted = fit_family(problem, columns, bits, first, width, fit)
            nodes.append(np.arange(first, first + width))
            intercepts.append(fitted)
            pending.append(weights.largest(self.rules.max_weights))
            size += len(pending[-1].node)
            if size >= self.batch:
                yield weights_cell(pending)
                pending, size = [], 0
        if size:
            yield weights_cell(pending)
        yield cell("intercepts", nodes=np.concatenate(nodes), values=np.concatenate(intercepts))


def rows_and_bits(row: Array, child: Array, width: int) -> tuple[Array, Array]:
    """A family's packed records as its distinct rows and, in bits, their ±1 for every child."""
    starts = run_starts(row)
    return row[starts[:-1]], lane_bits(row_of_each(starts), child, len(starts) - 1, width)


def check_scale(squares: Array) -> None:
    if not squares.max(initial=0) < 1e24:
        raise InputError(
            "feature values are too large to train on; scale them or set normalize=true"
        )


def weights_cell(parts: list[Weights]) -> Cell:
    return cell("weights", **Weights.join(parts)._asdict())
