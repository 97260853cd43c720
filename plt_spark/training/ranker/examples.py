"""The examples that a ranker learns from: the candidates of held-out rows, and which are right.

Tasks describe the candidates. Most are plainly wrong, so a task keeps a share of those, each with
a weight that makes up for the others. The driver holds the pairs of `ranker.rows` rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import hash_rows, uniform
from plt_spark.core.metrics.measures import judge, rank_of_each
from plt_spark.core.ranker.features import COLUMN
from plt_spark.core.sparse import Array, Csr, Lists, offsets, row_of_each, run_starts
from plt_spark.engine.cells import Cell, cell, joined
from plt_spark.evaluation.held_out import Portion
from plt_spark.model.ranker.stage import ROWS_AT_ONCE
from plt_spark.model.stored import StoredModel
from plt_spark.training.read.batches import label_keys_in, rows_in, some_rows
from plt_spark.training.routing import Numbering

JUDGED_SHARE = 0.15  # of the held-out rows: the trees do not learn from them
_LEAST_KEPT = 0.06  # the share of the plainest wrong candidates
_RIVALS = [
    COLUMN[f"{name}_of_best"]
    for name in ("votes", "title_votes", "text_gram_cosine", "title_gram_cosine")
]
_RANKS = [COLUMN["tree_rank"], COLUMN["vector_rank"], COLUMN["encoder_rank"]]
_LEAST_EFFECTIVE = 1 / 3  # weighted rows tell as much as this share of unweighted ones


class Examples(NamedTuple):
    """Pairs, row by row."""

    features: Array
    hit: Array
    weight: Array
    row: Array
    true: Array  # for each row: how many labels it has
    row_weight: Array
    distinct: int  # the rows, where those with the same features count as one


class RowKeys(NamedTuple):
    """Three hashes of each row, each of which tells more rows apart than the one before."""

    side: Array  # of its features
    example: Array  # and of its labels
    identity: Array  # and of its spelling and its weight

    @staticmethod
    def of(batch: Cell) -> RowKeys:
        side = batch.arrays["side"]
        each = Csr(np.arange(len(side) + 1), side, np.ones(len(side), np.float32))
        return RowKeys(side, hash_rows(each, label_keys_in(batch)), batch.arrays["identity"])

    @staticmethod
    def in_cells(cells: list[Cell]) -> RowKeys:
        return RowKeys(*(joined(cells, name) for name in RowKeys._fields))

    def merge_copies(self, weights: Array) -> tuple[Array, Array]:
        """One position for each example, in an order of their own, and its copies' total weight."""
        order = np.lexsort(self[::-1])
        starts = run_starts(self.example[order])[:-1]
        return order[starts], np.add.reduceat(weights[order], starts)


def ndcgs_at_5(row: Array, hit: Array, true: Array) -> Array:
    """Each row's nDCG@5, from its candidates, best first, and its number of `true` labels."""
    gains, rank = 1 / np.log2(np.arange(5) + 2), rank_of_each(row)
    found, ideal = hit & (rank < 5), np.r_[1, np.cumsum(gains)][np.minimum(true, 5)]
    return np.bincount(row[found], gains[rank[found]], len(ideal)) / ideal


def weights_of(batch: Cell) -> Array:
    """The total weight of each row's repeats."""
    return batch.arrays["count"].astype(np.float64) * batch.arrays.get("weight", 1)


def tempered(weights: Array, sides: Array) -> Array:
    """Weights under which no few rows outweigh the rest, and whose sum is the evidence they hold.

    Rows of one side, which are together, count as one. n rows tell as much as (Σw)² / Σw²
    unweighted ones, and the heaviest are cut until that is a third of n.
    """
    starts = run_starts(sides)
    total = np.add.reduceat(weights, starts[:-1])
    caps = np.sort(total)
    heavier = np.arange(len(caps))[::-1]
    sums = np.cumsum(caps) + heavier * caps
    effective = sums**2 / (np.cumsum(caps**2) + heavier * caps**2)
    last = np.flatnonzero(effective >= _LEAST_EFFECTIVE * len(caps))[-1]
    scale = np.minimum(total, caps[last]) / total * (effective[last] / sums[last])
    return weights * np.repeat(scale, np.diff(starts))


def examples_in(cells: list[Cell]) -> Examples:
    """The rows in the cells of `DescribePairs`, with copies merged. Empties `cells`."""
    keys, indptr = RowKeys.in_cells(cells), offsets(joined(cells, "pairs"))
    chosen, row_weight = keys.merge_copies(joined(cells, "row_weight"))
    sides, pairs = keys.side[chosen], Lists(indptr, np.arange(indptr[-1])).take(chosen)
    row, true = row_of_each(pairs.indptr), joined(cells, "true")[chosen]
    hit, weight = (joined(cells, name)[pairs.items] for name in ("hit", "weight"))
    features, row_weight = joined(cells, "features"), tempered(row_weight, sides)
    cells.clear()
    weight, distinct = weight * row_weight[row], len(run_starts(sides)) - 1
    return Examples(features[pairs.items], hit, weight, row, true, row_weight, distinct)


@dataclass(frozen=True, eq=False)
class DescribePairs:
    """The candidates of a batch's held-out rows: part 0 to learn from, part 1 to judge by.

    Those of a target's rows are parts 2 and 3.
    """

    open_model: Callable[[], StoredModel]
    numbering: Numbering  # the model's
    portion: Portion
    seed: int

    def __call__(self, batch: Cell) -> Iterator[Cell]:
        model, sides = self.open_model(), batch.arrays["side"]
        held = self.portion.holds(sides)
        parts = Portion(0.0, JUDGED_SHARE, self.seed).holds(sides).astype(int)
        if target := self.portion.target:
            parts += 2 * target.has(sides)
        for part in range(4):
            chosen = np.flatnonzero(held & (parts == part))
            for start in range(0, len(chosen), ROWS_AT_ONCE):
                some = chosen[start : start + ROWS_AT_ONCE]
                yield self._describe(model, some_rows(batch, some), part)

    def _describe(self, model: StoredModel, batch: Cell, part: int) -> Cell:
        assert model.ranker is not None
        x, truth = self.numbering.features(batch), self.numbering.labels(batch)
        pairs, features = model.ranker.describe(rows_in(batch, x), x)
        keys = RowKeys.of(batch)
        row = row_of_each(pairs.indptr)
        hit = judge(row, pairs.items, features[:, 0], truth).hit.astype(bool)
        rival = features[:, _RIVALS].max(axis=1)
        share = np.maximum(rival * rival * rival, 3 * features[:, _RANKS].max(axis=1))
        share = np.where(hit | (part % 2 == 1), 1, np.clip(share, _LEAST_KEPT, 1))
        kept = uniform(keys.example[row] + pairs.items, self.seed + 1) < share
        return cell(
            "pairs",
            part=part,
            **keys._asdict(),
            true=np.diff(truth.indptr),
            pairs=np.bincount(row[kept], minlength=x.rows),
            features=features[kept],
            hit=hit[kept],
            weight=(1 / share[kept]).astype(np.float32),
            row_weight=weights_of(batch),
        )
