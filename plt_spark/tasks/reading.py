"""Packing input rows into blocks, and counting what they hold.

A block holds distinct rows; a repeated row is stored once, with its count:

    indptr  0 2 3      indices 4 9 4      values .6 .8 1      features, as the input has them
    label_indptr 0 1 3      labels k₁ k₁ k₂                   label keys
    hash  h₁ h₂      count 1 3
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import merge_repeats, uniform
from plt_spark.core.sparse import Array, Csr, Lists, offsets, row_of_each, run_starts
from plt_spark.data.arrays import string_bytes, strings_of, to_arrow
from plt_spark.data.keys import label_keys, raw_features, row_hashes, take_rows
from plt_spark.data.rows import Rows
from plt_spark.settings import Settings
from plt_spark.tasks.cells import Cell, cell, joined

_HOLDOUT_SALT = 0x686F6C64  # fixed, so that every run and seed splits rows alike


def position_of(hashes: Array) -> Array:
    """Each row's place in [0, 1), by which rows are held out."""
    return uniform(hashes, _HOLDOUT_SALT)


@dataclass(frozen=True)
class PackRows:
    """Rows to a block, its label and feature counts, and its totals."""

    settings: Settings

    def __call__(self, rows: Rows) -> Iterator[Cell]:
        labels = label_keys(rows)
        hashes = row_hashes(rows, labels)
        labelled = np.diff(labels.indptr) > 0
        used = labelled | (not self.settings.input.drop_unlabelled)
        kept = used & (position_of(hashes) >= self.settings.calibration.holdout)
        unlabelled, digest = int((~labelled).sum()), hashes[used].sum()
        if not kept.all():
            rows, hashes = take_rows(rows, kept), hashes[kept]
            labels = labels.take(np.flatnonzero(kept))
        x = raw_features(rows, self.settings.text)
        items = pa.nulls(0, pa.int64()) if rows.labels is None else rows.labels.flatten()
        row = row_of_each(labels.indptr)
        sizes = np.diff(x.indptr)[row]
        ones = np.ones(len(sizes), np.int64)
        by_label = merge_labels(
            labels.items, ones, sizes, hashes[row], items.cast(pa.large_string())
        )
        keys = np.sort(x.indices)
        starts = run_starts(keys)
        yield cell(
            "totals",
            sums=[len(rows), unlabelled, int(used.sum() - kept.sum()), digest],
            entries=len(starts) + len(by_label.arrays["keys"]),
            width=max(rows.width, int(keys[-1]) + 1 if len(keys) and rows.text is None else 0),
            declared_width=rows.width,
            text=rows.text is not None,
            strings=len(items) > 0 and items.type != pa.int64(),
        )
        if len(rows):
            yield by_label
            yield cell("features", keys=keys[starts[:-1]].astype(np.int64), rows=np.diff(starts))
            yield _block(x, labels, hashes)


def _block(x: Csr, labels: Lists, hashes: Array) -> Cell:
    count = np.ones(len(hashes), np.int64)
    distinct, repeats = merge_repeats(hashes, count)
    if len(distinct) < len(hashes):
        x, labels, hashes, count = (
            x.take(distinct),
            labels.take(distinct),
            hashes[distinct],
            repeats,
        )
    listed = {"label_indptr": labels.indptr, "labels": labels.items}
    return cell("block", **x._asdict(), **listed, hash=hashes, count=count)


def merge_labels(keys: Array, rows: Array, stored: Array, hashes: Array, texts: pa.Array) -> Cell:
    """For each distinct label: its rows, the values stored in them, their least hash, its text."""
    order = np.argsort(keys)
    starts = run_starts(keys[order])[:-1]
    indptr, data = string_bytes(texts.take(to_arrow(order[starts])))
    return cell(
        "labels",
        keys=keys[order[starts]],
        rows=np.add.reduceat(rows[order], starts),
        stored=np.add.reduceat(stored[order], starts),
        hash=np.minimum.reduceat(hashes[order], starts),
        ends=indptr,
        text=data,
    )


def label_texts(labels: Cell) -> pa.Array:
    return strings_of(labels.arrays["ends"], labels.arrays["text"])


def merge_counts(cells: list[Cell]) -> Cell:
    """Several "labels" cells, or several "features" cells, as one."""
    keys, rows = joined(cells, "keys"), joined(cells, "rows")
    if cells[0].kind == "labels":
        texts = pa.concat_arrays([label_texts(c) for c in cells])
        return merge_labels(keys, rows, joined(cells, "stored"), joined(cells, "hash"), texts)
    first, rows = merge_repeats(keys, rows)
    return cell("features", keys=keys[first], rows=rows)


@dataclass(frozen=True)
class SpreadCounts:
    """Split a block's counts by key, for `ReduceCounts`."""

    buckets: int

    def __call__(self, counts: Cell) -> Iterator[Cell]:
        bucket = (counts.arrays["keys"] >> 1) % self.buckets
        order = np.argsort(bucket.astype(np.uint16), kind="stable")
        bounds = offsets(np.bincount(bucket, minlength=self.buckets))
        for key in np.flatnonzero(np.diff(bounds)):
            chosen = order[bounds[key] : bounds[key + 1]]
            arrays = {n: a[chosen] for n, a in counts.arrays.items() if n not in ("ends", "text")}
            if counts.kind == "labels":
                texts = label_texts(counts).take(to_arrow(chosen))
                arrays["ends"], arrays["text"] = string_bytes(texts)
            yield cell(counts.kind, key, **arrays)


@dataclass(frozen=True)
class ReduceCounts:
    """Sum one bucket of counts, keeping only the features that can enter the vocabulary."""

    min_rows: int
    max_features: int | None

    def __call__(self, key: int, cells: list[Cell]) -> Iterator[Cell]:
        if labels := [c for c in cells if c.kind == "labels"]:
            yield merge_counts(labels)
        if features := [c for c in cells if c.kind == "features"]:
            yield self.frequent(merge_counts(features))

    def frequent(self, features: Cell) -> Cell:
        """Merged features, which ascend by key, reordered to the most frequent first."""
        keys, rows = features.arrays["keys"], features.arrays["rows"]
        order = np.argsort(-rows, kind="stable")[: int((rows >= self.min_rows).sum())]
        order = order[: self.max_features]
        return cell("features", keys=keys[order], rows=rows[order])
