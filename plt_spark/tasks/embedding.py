"""Embeddings of items. An item is a label, or a set of labels such as those under a node."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from plt_spark.core.embeddings import nearest, sum_rows
from plt_spark.core.hashing import KeyIndex, uniform
from plt_spark.core.sparse import Array, Csr, Lists, group_by, row_of_each, run_starts, stack
from plt_spark.tasks.cells import Cell, cell, joined, of_kind
from plt_spark.tasks.routing import Encoder, gather, scatter

_POSITIVE = 2**63 - 1


@dataclass(frozen=True, eq=False)
class RouteToItems:
    """Send each row to the items of its labels. A frequent item gets a sample of its rows."""

    encoder: Encoder
    items_of_label: Lists
    share: Array  # float32: the share of its rows that each item gets
    always: Array  # hashes of rows in every sample, since a label's rows may all be a few repeats
    task: Array  # int32, for each item
    seed: int

    def __call__(self, block: Cell) -> Iterator[Cell]:
        labels = self.encoder.labels(block)
        items = self.items_of_label.take(labels.items)
        row, item = row_of_each(labels.indptr)[row_of_each(items.indptr)], items.items
        sampled = uniform(block.arrays["hash"][row] + item, self.seed) < self.share[item]
        sampled |= (
            KeyIndex.of(self.always & _POSITIVE).find(block.arrays["hash"] & _POSITIVE) >= 0
        )[row]
        row, item = row[sampled], item[sampled]
        yield from scatter(block, self.encoder.features(block), self.task[item], row, target=item)


@dataclass(frozen=True)
class Embed:
    """Sum each item's rows. An item that no row reached is left out."""

    width: int
    keep: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        rows = gather(cells, "target")
        by_item = group_by(rows.columns["target"], 0)
        items = np.flatnonzero(np.diff(by_item.indptr)).astype(np.int32)
        groups = Lists(np.unique(by_item.indptr), rows.row[by_item.items])
        sums = sum_rows(rows.x, rows.repeats, groups, self.width, self.keep, unit=True)
        yield cell("embeddings", part=key, **sums._asdict(), items=items)
        yield cell("sizes", items=items, sizes=np.diff(sums.indptr))


def embeddings_for(cells: list[Cell], name: str, count: int) -> Csr:
    """Rows 0 to `count`, as the cells' array `name` numbers them. Absent ones are empty.

    Empties `cells`, so that their memory is freed.
    """
    empty = Csr(np.zeros(2, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    every = stack([empty, *(c.csr() for c in cells)])
    source = np.zeros(count, np.int64)
    if cells:
        source[joined(cells, name)] = np.arange(1, every.rows)
    cells.clear()
    return every.take(source)


@dataclass(frozen=True, eq=False)
class PairWithAnchors:
    """Send strays to one task each, and anchors, the items below `anchors`, to every task."""

    anchors: int
    tasks: int

    def __call__(self, block: Cell) -> Iterator[Cell]:
        items = block.arrays["items"]
        task = np.where(items < self.anchors, -1, items % self.tasks)
        for key in range(self.tasks):
            for kind, chosen in (("anchors", task < 0), ("strays", task == key)):
                rows = np.flatnonzero(chosen)
                yield cell(
                    kind, key, block.part, **block.csr().take(rows)._asdict(), items=items[rows]
                )


@dataclass(frozen=True, eq=False)
class FindNearest:
    """For each stray and each tree, the most similar of that tree's anchors."""

    tree_of_anchor: Array  # ascending
    width: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        anchors = embeddings_for(of_kind(cells, "anchors"), "items", len(self.tree_of_anchor))
        strays = of_kind(cells, "strays")
        x, bounds = stack([c.csr() for c in strays]), run_starts(self.tree_of_anchor)
        for tree in range(len(bounds) - 1):
            best, product = nearest(x, anchors.slice(bounds[tree], bounds[tree + 1]), self.width)
            alike = product > 0
            items = joined(strays, "items")[alike]
            yield cell("nearest", part=tree, items=items, anchor=best[alike] + bounds[tree])
