"""What the fitting stages know of a model's earlier rows, when they update it with new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from plt_spark.core.solver.family import CERTAIN, Fit, Weights
from plt_spark.core.solver.prior import Prior, caution, lane_flags, row_curvature
from plt_spark.core.sparse import Array
from plt_spark.model.store.reader import ModelReader


class OldWeights(NamedTuple):
    """The old model's weights. They are most of an update's data, so no shuffle carries them."""

    open_files: Callable[[], ModelReader]
    node: Array  # the new number of each old node, or -1
    family: Array  # of each new node

    def read(self, part: int) -> dict[int, Weights]:
        """The weights in a Parquet part, for each of its families, by the new numbers."""
        reader = self.open_files()
        weights = reader.weights(reader.manifest.tables["weights"][part])
        weights = weights._replace(node=self.node.take(weights.node))
        if weights.node.min(initial=0) < 0:
            weights = weights.take(weights.node >= 0)
        weights, families, bounds = weights.by_family(self.family.take(weights.node))
        runs = zip(families.tolist(), pairwise(bounds.tolist()), strict=True)
        return {family: Weights(*(column[a:b] for column in weights)) for family, (a, b) in runs}


class Earlier(NamedTuple):
    """Each array follows the new tree."""

    rows: Array  # as in `Sizes`
    old: OldWeights
    part: Array  # that holds each family's weights; -1 if it has none
    weights: Array  # how many each family has
    intercepts: Array  # as stored; for a new node, the one from which it starts
    feature_rows: Array  # with the intercept first; NaN where it is not known

    def each(self, families: Iterable[int], scale: float) -> Iterator[tuple[int, Weights]]:
        """Each family's weights, a part at a time, for rows that are multiplied by `scale`."""
        for part, own in groupby(sorted(families, key=self.part.item), self.part.item):
            found = self.old.read(part) if part >= 0 else {}
            for family in own:
                old = found.get(family) or Weights.join([])
                yield family, old._replace(weight=old.weight / np.float32(scale))

    def classes(self, family: int, nodes: slice) -> tuple[Array, Array]:
        """Whether each child was positive on every earlier row of its family, and on any."""
        always = (self.intercepts[nodes] >= CERTAIN) | (self.rows[family] == 0)
        return always, self.rows[1:][nodes] > 0

    def prior(self, family: int, nodes: slice, new: Array, fit: Fit) -> Prior:
        """A constant child starts from a margin that its rows bear out, so that it can learn."""
        rows, intercepts = int(self.rows[family]), self.intercepts[nodes]
        sure = np.float32(1 if fit.hinge else np.log(rows + 1) + 1)
        start = np.where(np.abs(intercepts) >= CERTAIN, np.sign(intercepts) * sure, intercepts)
        always, ever = map(lane_flags, self.classes(family, nodes))
        shares, new_rows = self.rows[1:][nodes] / max(rows, 1), int(new[family])
        curvature = row_curvature(fit.c, fit.hinge) * caution(shares, new[1:][nodes], new_rows)
        known = int(self.rows[0]), self.feature_rows, curvature
        return Prior(start, always, ever, rows, new_rows, *known)


def split(old: Weights, touched: Array, width: int) -> tuple[Weights, Weights]:
    """The old weights of the `touched` features, and those of the others."""
    marked = np.zeros(width + 1, bool)  # the last is for the intercept, which is -1
    marked[touched] = True
    chosen = marked.take(old.feature)
    return old.take(np.flatnonzero(chosen)), old.take(~chosen)
