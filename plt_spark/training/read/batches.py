"""The batch: how training keeps the rows that it has read, so that it need not read them again.

A batch holds distinct rows; a repeated row is stored once, with its count:

    indptr  0 2 3      indices 4 9 4      values .6 .8 1      features, as the input has them
    label_indptr 0 1 3      labels k₁ k₁ k₂                   label keys
    hash  h₁ h₂      identity i₁ i₂      side s₁ s₂      count 1 3      weight 1 .5, if given

With several blocks of columns, the features of all rows follow one another for each in turn. For a
ranker, a batch also has the rows' `text` and, if that joins several columns, the `first` of them.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import merge_repeats
from plt_spark.core.sparse import Array, Csr, Lists, stack
from plt_spark.data.arrays import string_bytes, strings_of, to_arrow
from plt_spark.data.rows import Column, Rows
from plt_spark.engine.cells import Cell, cell
from plt_spark.features.space import RawRows
from plt_spark.features.table import KIND_OF_FORM


def packed_batch(raw: RawRows, labels: Lists, own: dict[str, Array]) -> Cell:
    """`own` has each row's hash, identity and side, any weight, and any `text_arrays`."""
    own = own | {"label_indptr": labels.indptr, "labels": labels.items}
    own |= {"count": np.ones(labels.rows, np.int64), "has_vector": raw.has_vector}
    batch = cell("batch", **stack(raw.blocks)._asdict(), **own)
    distinct, repeats = merge_repeats(own["identity"], own["count"])
    if len(distinct) < labels.rows:
        batch = some_rows(batch, distinct)
        batch.arrays["count"] = repeats
    return batch


def some_rows(batch: Cell, rows: Array) -> Cell:
    """A batch of the rows at these int64 positions."""
    x, labels = batch.csr(), label_keys_in(batch).take(rows)
    blocks = np.arange(0, x.rows, len(batch.arrays["hash"]))
    taken = x.take((blocks[:, None] + rows).ravel())._asdict()
    taken |= {"label_indptr": labels.indptr, "labels": labels.items}
    taken |= _arrays_of({name: own.take(to_arrow(rows)) for name, own in _texts(batch).items()})
    others = {name: own[rows] for name, own in batch.arrays.items() if name not in taken}
    return batch._replace(arrays=taken | others)


def each_copy(batch: Cell, chosen: Array) -> Array:
    """The position of each row at which `chosen` is true, as often as the input had it."""
    return np.repeat(np.arange(len(chosen)), batch.arrays["count"] * chosen)


def label_keys_in(batch: Cell) -> Lists:
    return Lists(batch.arrays["label_indptr"], batch.arrays["labels"])


def labelled(batch: Cell) -> Array:
    """Whether each row has a label."""
    return np.diff(batch.arrays["label_indptr"]) > 0


def text_arrays(rows: Rows) -> dict[str, Array]:
    """What a batch needs for `rows_in`."""
    texts = {} if rows.text is None else {"text": rows.text}
    if len(columns := rows.text_columns) > 1:
        texts["first"] = columns[0].values
    return _arrays_of(texts)


def rows_in(batch: Cell, features: Csr | None = None) -> Rows:
    """The batch's text as a ranker takes it, with the rows' encoded `features`."""
    texts = _texts(batch)
    first = (Column("first", KIND_OF_FORM["text"], texts["first"]),) if "first" in texts else ()
    return Rows(features, texts.get("text"), columns=first)


def _arrays_of(texts: dict[str, pa.Array]) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    for name, strings in texts.items():
        arrays[f"{name}_ends"], arrays[name] = string_bytes(strings)
    return arrays


def _texts(batch: Cell) -> dict[str, pa.Array]:
    names = batch.arrays.keys() & {"text", "first"}
    return {name: strings_of(batch.arrays[f"{name}_ends"], batch.arrays[name]) for name in names}
