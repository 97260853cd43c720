"""Sending a batch's rows to the tasks that need them, and gathering them there.

A task gets each row once, however many of its records name the row:

    lengths, packed, hash, count              the rows in the model's feature space, compact
    records  1 2                              how many records each row has
    target  7 7 9      child  2 0 5           what the row is for: a family or an embedding
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plt_spark.core.compact import Compact, Packer, expand
from plt_spark.core.hashing import KeyIndex, merge_repeats
from plt_spark.core.sparse import (
    Array,
    Csr,
    Lists,
    each_group,
    offsets,
    run_starts,
)
from plt_spark.engine.cells import Cell, cell, joined, release_memory
from plt_spark.features.space import FeatureSpace, RawRows

_HEAVIEST = 2.0**30  # a row of this relative weight is fitted exactly, and more could overflow


@dataclass(frozen=True, eq=False)
class Numbering:
    """Turns a batch's keys into the model's feature numbers and label positions."""

    space: FeatureSpace
    label_keys: Array
    typical_weight: float | None = None  # of a typical row; None if rows have no weights

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.of(self.label_keys)

    def features(self, batch: Cell, rows: Array | None = None) -> Csr:
        if "encoded" in batch.arrays:  # made from a model's weights, and not from input
            return writable(batch.csr()) if rows is None else batch.csr().take(rows)
        raw = raw_rows(batch, len(self.space.blocks))
        return self.space.encode(raw if rows is None else raw.take(rows))

    def labels(self, batch: Cell) -> Lists:
        return Lists(batch.arrays["label_indptr"], self._index.find(batch.arrays["labels"]))

    def weights(self, batch: Cell) -> Array:
        """Each row's weight over a typical one, in float32."""
        if self.typical_weight is None or "weight" not in batch.arrays:
            return np.ones(len(batch.arrays["hash"]), np.float32)
        relative = batch.arrays["weight"].astype(np.float64) / self.typical_weight
        return np.minimum(relative, _HEAVIEST).astype(np.float32)


def raw_rows(batch: Cell, blocks: int) -> RawRows:
    """A batch's rows, with values for this many blocks. A name fills only the first."""
    x, rows = batch.csr(), len(batch.arrays["hash"])
    parts = [x.slice(start, start + rows) for start in range(0, x.rows, rows)]
    empty = Csr(np.zeros(rows + 1, np.int64), x.indices[:0], x.values[:0])
    has_vector = batch.arrays["has_vector"] & (len(parts) >= blocks)
    return RawRows(parts + [empty] * (blocks - len(parts)), has_vector)


def scatter(
    batch: Cell, numbering: Numbering, task: Array, row: Array, **columns: Array
) -> Iterator[Cell]:
    """A cell for each task that a record names. `row` ascends; `columns` travel with records."""
    used = row[run_starts(row)[:-1]]
    few = 0 < 2 * len(used) < len(batch.arrays["hash"])  # then the others are not even encoded
    x = Packer(numbering.features(batch, used if few else None))
    own = {
        "hash": batch.arrays.get("identity", batch.arrays["hash"]),
        "count": batch.arrays["count"],
    }
    if numbering.typical_weight is not None:
        own["weight"] = numbering.weights(batch)
    for key, records in each_group(task):
        rows = row.take(records)
        starts = run_starts(rows)
        rows = rows.take(starts[:-1]).astype(np.int64)
        yield cell(
            "rows",
            key,
            **x.take(used.searchsorted(rows) if few else rows)._asdict(),
            **{name: values.take(rows) for name, values in own.items()},
            records=np.diff(starts).astype(np.int32),
            **{name: values.take(records) for name, values in columns.items()},
        )


def expanded(cells: Sequence[Cell]) -> Csr:
    """The rows of cells that hold them as `**compact._asdict()`."""
    return expand([Compact(c.arrays["lengths"], c.arrays["packed"]) for c in cells])


def compacted(item: Cell) -> Iterator[Cell]:
    """A cell that holds a matrix, made ready for a shuffle."""
    x = item.csr()
    others = {name: a for name, a in item.arrays.items() if name not in Csr._fields}
    yield item._replace(arrays=Packer(x).take(np.arange(x.rows))._asdict() | others)


def writable(matrix: Csr) -> Csr:
    """A cell's matrix as kernels take it."""
    return Csr(*(np.require(array, requirements="W") for array in matrix))


class Gathered(NamedTuple):
    """A task's rows and records.

    Records come in the order of their rows' hashes, and a repeated row is named once, with its
    full count. So nothing depends on how the input was ordered or partitioned.
    """

    x: Csr
    repeats: Array
    weights: Array  # of each copy of a row, over a typical weight
    row: Array
    columns: dict[str, Array]


def gather(cells: list[Cell], *columns: str, scale: float = 1.0) -> Gathered:
    """Join "rows" cells, which may be read-only, and multiply their values by `scale`.

    Empties `cells`, so that their memory is freed.
    """
    distinct, repeats = merge_repeats(joined(cells, "hash"), joined(cells, "count"))
    indptr = offsets(joined(cells, "records"))
    records = Lists(indptr, np.arange(indptr[-1])).take(distinct)
    values = {name: joined(cells, name).take(records.items) for name in columns}
    x = expanded(cells)
    weights = (
        joined(cells, "weight") if "weight" in cells[0].arrays else np.ones(x.rows, np.float32)
    )
    cells.clear()
    if scale != 1:
        x.values[:] *= np.float32(scale)
    release_memory()
    count = np.zeros(x.rows, np.int64)
    count[distinct] = repeats
    return Gathered(x, count, weights, distinct.repeat(np.diff(records.indptr)), values)
