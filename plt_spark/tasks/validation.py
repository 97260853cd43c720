"""Running a model over rows that training did not see."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from plt_spark.core.sparse import Array, group_by
from plt_spark.data.keys import label_keys, raw_features, row_hashes, take_rows
from plt_spark.data.rows import Rows
from plt_spark.model import Model
from plt_spark.tasks.cells import Cell, cell, joined
from plt_spark.tasks.evaluation import Tally, merge
from plt_spark.tasks.reading import position_of

Portion = tuple[float, float]  # the rows whose `position_of` is in this half-open range
EVERY_ROW: Portion = (0.0, 1.0)


@dataclass(frozen=True, eq=False)
class TallyRows:
    """Apply `tally` to a portion of each block."""

    open_model: Callable[[], Model]
    tally: Callable[[Model, Rows], Tally]
    portion: Portion
    drop_unlabelled: bool

    def __call__(self, rows: Rows) -> Iterator[Cell]:
        labels = label_keys(rows)
        chosen = (np.diff(labels.indptr) > 0) | (not self.drop_unlabelled)
        if self.portion != EVERY_ROW:
            position = position_of(row_hashes(rows, labels))
            chosen &= (self.portion[0] <= position) & (position < self.portion[1])
        if chosen.any():
            yield cell("tally", **self.tally(self.open_model(), take_rows(rows, chosen)))


def merge_tallies(cells: Iterator[Cell]) -> Tally:
    return reduce(merge, (c.arrays for c in cells), {})


def tally_unknown(model: Model, rows: Rows) -> Tally:
    """The stored values whose feature the model does not know, and all stored values."""
    raw = raw_features(rows, model.settings.text)
    return {"unknown": np.array([model.space.count_unknown(raw), len(raw.indices)])}


def survey(rows: Rows) -> Iterator[Cell]:
    """Validation rows' hashes, their sum, and whether they are text."""
    hashes = row_hashes(rows, label_keys(rows))
    if len(rows):
        yield cell("hashes", hash=hashes)
        yield cell("totals", sums=[len(rows), hashes.sum()], text=rows.text is not None)


@dataclass(frozen=True)
class SpreadHashes:
    buckets: int

    def __call__(self, rows: Cell) -> Iterator[Cell]:
        hashes: Array = rows.arrays["hash"]
        groups = group_by(hashes % self.buckets, self.buckets)
        for key, chosen in enumerate(np.split(groups.items, groups.indptr[1:-1])):
            yield cell(rows.kind, key, hash=hashes[chosen])


def count_overlap(key: int, cells: list[Cell]) -> Iterator[Cell]:
    """How many of a bucket's validation "hashes" a training "block" also has."""
    held, trained = (joined([c for c in cells if c.kind == k], "hash") for k in ("hashes", "block"))
    yield cell("overlap", rows=np.isin(held, trained).sum())
