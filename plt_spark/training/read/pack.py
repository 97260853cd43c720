"""Packing: a task turns its rows into a batch, and counts their labels and features."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import hash_rows
from plt_spark.core.sparse import Array, Csr, Lists, row_of_each, run_starts
from plt_spark.data.keys import hash_strings, label_keys, row_hashes
from plt_spark.data.rows import Rows
from plt_spark.engine.cells import Cell, cell
from plt_spark.evaluation.held_out import TargetPortion, copy_hashes, fates_of, side_hashes
from plt_spark.evaluation.sketch import lowest_places
from plt_spark.features.encoder import raw_features
from plt_spark.features.space import RawRows
from plt_spark.features.spec import InputSpec
from plt_spark.features.tokens import count_terms
from plt_spark.settings import Settings
from plt_spark.training.read.batches import packed_batch, text_arrays
from plt_spark.training.read.columns import describe_columns
from plt_spark.training.read.counts import merge_labels

_CONTENT_BITS = (1 << 40) - 1  # of an identity


@dataclass(frozen=True)
class PackRows:
    """Rows to a packed batch, its label and feature counts, its sides and its totals."""

    settings: Settings
    target: TargetPortion | None = None
    spec: InputSpec | None = None  # a trained model's
    keeps_text: bool = False  # for a ranker

    def __call__(self, rows: Rows) -> Iterator[Cell]:
        labels, settings = label_keys(rows), self.settings
        spec = self.spec or InputSpec.of_rows(rows, settings)
        raw, hashes = raw_features(rows, spec, settings.text), row_hashes(rows, labels)
        words = [x for kind, x in zip(spec.kinds, raw.blocks, strict=True) if kind.form == "text"]
        terms = count_terms(rows.text, settings.text) if len(words) > 1 else next(iter(words), None)
        single_words = terms if settings.text.word_ngrams == 1 else None
        sides = side_hashes(rows, single_words)
        copies = sides if rows.features is None else copy_hashes(rows, single_words)
        weighs, unlabelled, used, kept = fates_of(rows, sides, settings, self.target)
        content = _content_hashes(rows, spec, hashes)
        sums = [kept.sum(), unlabelled.sum(), used.sum() - kept.sum(), content[used].sum()]
        identity = _identities(sides, content)
        yield cell("sides", sides=copies[used])
        yield cell("lowest", places=lowest_places(copies[used]))
        if not kept.all():
            rows, hashes = rows.where(kept), hashes[kept]
            labels, raw = labels.take(np.flatnonzero(kept)), raw.take(np.flatnonzero(kept))
            terms = terms.take(np.flatnonzero(kept)) if terms and len(words) > 1 else terms
        by_label = _count_labels(rows, labels, raw.stored(), hashes)
        by_feature = count_features(spec, raw, terms if len(words) > 1 else None)
        yield cell(
            "totals",
            sums=sums,
            labelled=(np.diff(labels.indptr) > 0).sum(),
            empty=((np.diff(labels.indptr) > 0) & (raw.stored() == 0)).sum(),
            weightless=not weighs.all(),
            labels=len(by_label.arrays["keys"]),
            features=len(by_feature.arrays["keys"]),
            strings=len(labels.items) > 0 and _label_values(rows).type != pa.int64(),
        )
        if len(rows):
            yield describe_columns(rows, spec, raw)
            yield by_label
            yield by_feature
            own = {"hash": hashes, "identity": identity[kept], "side": sides[kept]}
            own |= {} if rows.weights is None else {"weight": rows.weights}
            own |= text_arrays(rows) if self.keeps_text else {}
            yield packed_batch(raw, labels, own)


def count_labels(rows: Rows) -> Cell:
    """A "labels" cell that has the labels' rows and texts alone."""
    nothing = np.zeros(len(rows), np.int64)
    return _count_labels(rows, label_keys(rows), nothing, nothing)


def _count_labels(rows: Rows, labels: Lists, stored: Array, hashes: Array) -> Cell:
    row, texts = row_of_each(labels.indptr), _label_values(rows).cast(pa.large_string())
    return merge_labels(labels.items, np.ones(len(row), np.int64), stored[row], hashes[row], texts)


def _label_values(rows: Rows) -> pa.Array:
    return pa.nulls(0, pa.int64()) if rows.labels is None else rows.labels.flatten()


def digest_of(rows: Rows, used: Array, settings: Settings) -> np.int64:
    """What the `used` rows add to the digest in `PackRows`' totals."""
    hashes = row_hashes(rows, label_keys(rows))
    return np.int64(_content_hashes(rows, InputSpec.of_rows(rows, settings), hashes)[used].sum())


def _identities(sides: Array, content: Array) -> Array:
    """Tasks order rows by these. A row's copies are then neighbours, and a cut keeps them together.

    The choice of C holds out rows by such a cut.
    """
    return sides & ~_CONTENT_BITS | content & _CONTENT_BITS


def _content_hashes(rows: Rows, spec: InputSpec, hashes: Array) -> Array:
    """Hashes that also tell apart what only training sees: weights, and where a column ends."""
    each, seed = np.arange(len(rows) + 1), Lists(np.arange(len(rows) + 1), hashes)
    if len(spec.giving("text")) > 1:
        for column in rows.text_columns:
            text = Csr(each, hash_strings(column.values), np.ones(len(rows), np.float32))
            seed = Lists(each, hash_rows(text, seed))
    if rows.weights is None:
        return seed.items
    return np.where(rows.weights == 1, seed.items, hash_rows(Csr(each, hashes, rows.weights), seed))


def count_features(spec: InputSpec, raw: RawRows, joined: Csr | None) -> Cell:
    """The rows that have each feature. A term counts once, in however many of a row's columns."""
    parts = [joined.indices] if joined else []
    for kind, block, x in zip(spec.kinds, spec.blocks, raw.blocks, strict=True):
        if not (joined and kind.form == "text"):
            parts.append(block.keys(x.indices))
    keys = np.concatenate(parts)
    keys.sort()
    starts = run_starts(keys)
    return cell("features", keys=keys[starts[:-1]].astype(np.int64), rows=np.diff(starts))
