"""The tasks of hierarchical k-means.

The driver keeps the items to cluster in one list. A *span* is a stretch of that list that forms
one node, and a *slot* is a place in the list. Clustering reorders the slots within each span.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plt_spark.core.embeddings import sum_rows
from plt_spark.core.kmeans import Clusterer
from plt_spark.core.shape import Shape
from plt_spark.core.sparse import Array, Csr, Lists, group_by, offsets, row_of_each, stack
from plt_spark.tasks.cells import Cell, cell, joined, of_kind
from plt_spark.tasks.embedding import embeddings_for

CENTROID_FEATURES = 4096


class Span(NamedTuple):
    start: int
    size: int
    seed: int


@dataclass(frozen=True, eq=False)
class Slots:
    """The slots that take part in a stage, and where each goes."""

    of_item: Lists
    span: Array  # int32, for each slot

    @staticmethod
    def of(order: Array, span: Array, items: int) -> Slots:
        """From the item and the span of every slot; span -1 leaves a slot out."""
        slots = np.flatnonzero(span >= 0).astype(np.int32)
        by_item = group_by(order[slots], items)
        return Slots(Lists(by_item.indptr, slots[by_item.items]), span)

    def __call__(self, block: Cell) -> Iterator[Cell]:
        """A block's embeddings, by span."""
        slots = self.of_item.take(block.arrays["items"])
        rows = row_of_each(slots.indptr)
        by_span = group_by(self.span[slots.items], 0)
        for span in np.flatnonzero(np.diff(by_span.indptr)):
            chosen = by_span.items[by_span.indptr[span] : by_span.indptr[span + 1]]
            x = block.csr().take(rows[chosen])
            yield cell("embeddings", span, block.part, **x._asdict(), slots=slots.items[chosen])


@dataclass(frozen=True, eq=False)
class Finish:
    """Cluster whole subtrees. A task holds the spans `spans[key]`."""

    spans: list[list[Span]]
    shape: Shape
    width: int
    iterations: int
    threads: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        spans = self.spans[key]
        slots = np.concatenate([np.arange(s.start, s.start + s.size) for s in spans])
        for c in cells:
            c.arrays["rows"] = np.searchsorted(slots, c.arrays["slots"])
        x = embeddings_for(cells, "rows", len(slots))
        clusterer = Clusterer(x, self.width, self.iterations, self.threads)
        rows = np.arange(len(slots))
        for span, start in zip(spans, offsets(np.array([s.size for s in spans])), strict=False):
            if x.indptr[start] < x.indptr[start + span.size]:  # else it might have had no task
                clusterer.arrange(rows[start : start + span.size], self.shape, span.seed)
        yield cell("order", slots=slots, source=slots[rows])


@dataclass(frozen=True, eq=False)
class SeedCentroids:
    """The first centroids of a span: those of a sample of its items."""

    spans: list[Span]
    shape: Shape
    width: int
    iterations: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        x = stack([c.csr() for c in cells]).take(np.argsort(joined(cells, "slots")))
        clusters = len(self.shape.split(self.spans[key].size))
        sizes = [x.rows // clusters + (i < x.rows % clusters) for i in range(clusters)]
        rows = np.arange(x.rows)
        clusterer = Clusterer(x, self.width, self.iterations)
        clusterer.split(rows, [size for size in sizes if size], self.spans[key].seed)
        groups = Lists(offsets(np.array(sizes)), rows)
        yield cell("centroids", key, **_centroids(x, groups, self.width, unit=True)._asdict())


@dataclass(frozen=True, eq=False)
class Compare:
    """The cosine of each embedding with each of its span's centroids."""

    centroids: dict[int, Csr]
    width: int

    def __call__(self, piece: Cell) -> Iterator[Cell]:
        if (centroids := self.centroids.get(piece.key)) is not None:
            cosines = dots(piece.csr(), centroids, self.width)
            yield cell("cosines", piece.key, slots=piece.arrays["slots"], cosines=cosines)


def dots(x: Csr, centroids: Csr, width: int) -> Array:
    """x · centroidsᵀ, as a dense matrix."""
    from scipy.sparse import csr_matrix

    used, column = np.unique(centroids.indices, return_inverse=True)
    dense = np.zeros((len(used) + 1, centroids.rows), np.float32)
    dense[column + 1, row_of_each(centroids.indptr)] = centroids.values
    renamed = np.zeros(width, np.int32)
    renamed[used] = np.arange(1, len(used) + 1)
    return csr_matrix((x.values, renamed[x.indices], x.indptr), (x.rows, len(dense))) @ dense


@dataclass(frozen=True, eq=False)
class SumClusters:
    """A block's share of its span's next centroids."""

    cluster: Array  # for each slot
    clusters: list[int]  # for each span
    width: int

    def __call__(self, piece: Cell) -> Iterator[Cell]:
        groups = group_by(self.cluster[piece.arrays["slots"]], self.clusters[piece.key])
        sums = _centroids(piece.csr(), groups, self.width, unit=False)
        yield cell("sums", piece.key, piece.part, **sums._asdict())


@dataclass(frozen=True)
class MergeSums:
    """Add the blocks' shares, in block order."""

    width: int

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        x, clusters = stack([c.csr() for c in of_kind(cells, "sums")]), cells[0].csr().rows
        groups = group_by(np.arange(x.rows) % clusters, clusters)
        yield cell("centroids", key, **_centroids(x, groups, self.width, unit=True)._asdict())


def _centroids(x: Csr, groups: Lists, width: int, unit: bool) -> Csr:
    return sum_rows(x, np.ones(x.rows), groups, width, CENTROID_FEATURES, unit)
