"""A part of the training set, cut from its packed batches with no second reading of the input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.ranker.products import added, where
from plt_spark.core.sparse import Csr, row_of_each
from plt_spark.data.arrays import string_array, string_bytes, to_arrow
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.flow import StageOutput, stored
from plt_spark.evaluation.held_out import Portion
from plt_spark.features.space import RawRows
from plt_spark.features.spec import InputSpec
from plt_spark.model.ranker.name_terms import MOST_SHARERS
from plt_spark.training.job import Job
from plt_spark.training.read.batches import each_copy, label_keys_in, some_rows
from plt_spark.training.read.counts import (
    NO_LABELS,
    ReduceCounts,
    label_texts,
    merge_counts,
    merge_labels,
    sum_counts,
)
from plt_spark.training.read.dataset import number_rows
from plt_spark.training.read.pack import count_features
from plt_spark.training.routing import raw_rows

_APART = np.int64(0x2545F4914F6CDD1D)  # times a row, it keeps the hashes of two rows apart


class Subset(NamedTuple):
    stage: StageOutput  # its batches, and their counts of features
    labels: Cell  # as `merge_counts` gives them
    rows: int

    @property
    def used(self) -> set[str]:
        return set(label_texts(self.labels).to_pylist())


def subset(job: Job, left_out: Portion) -> Subset:
    """The job's rows less a portion, and less those that were made from names."""
    dataset, stage = job.dataset, job.dataset.stages[0]
    if not left_out.empty:
        flow = stored(stage, "batch").map(partial(leave_out, dataset.spec, left_out))
        stage = job.engine.keep(flow, "subset", reusable=False)
    counts = sum_counts(job.engine, [stage], "labels", ReduceCounts(), job.settings)
    labels = merge_counts([NO_LABELS, *counts])
    found = KeyIndex.of(dataset.numbering.label_keys).find(labels.arrays["keys"])
    texts = dataset.labels.values.cast(pa.large_string()).take(to_arrow(found))
    labels.arrays["ends"], labels.arrays["text"] = string_bytes(texts)
    return Subset(stage, labels, sum(int(c.arrays["sums"][0]) for c in stage.cells("totals")))


def ranker_names(
    job: Job, used: Container[str], names_as_rows: bool, nameable: Container[str] | None = None
) -> dict[str, str]:
    """The names that are rows beside a ranker, which matches names itself.

    A label that no row has `used` needs its name as a row, and is left out unless it is `nameable`.
    """
    first = job.dataset.vocabulary.first if job.dataset.text else {}
    sharers = Counter(first.values())
    return {
        label: text
        for label, text in first.items()
        if (names_as_rows if label in used else nameable is None or label in nameable)
        and sharers[text] <= MOST_SHARERS
    }


def job_of(job: Job, rows: Subset, names: dict[str, str]) -> Job:
    """The job with these rows and names alone, and the labels and features that they have."""
    dataset = job.dataset
    strings = dataset.labels.values.type != pa.int64()
    given = dataset.spec, dataset.vocabulary, strings, dataset.numbering.typical_weight
    numbered = number_rows(
        job.engine, job.settings, rows.stage, rows.labels, rows.rows, names, *given
    )
    return replace(job, dataset=replace(dataset, **numbered))


def leave_out(spec: InputSpec, left_out: Portion, batch: Cell) -> Iterator[Cell]:
    """What `PackRows` gives of the batch's other rows, but for the labels' texts."""
    kept = ~left_out.holds(batch.arrays["side"])
    if not len(rows := each_copy(batch, kept)):
        return
    raw, labels = raw_rows(batch, len(spec.blocks)).take(rows), label_keys_in(batch).take(rows)
    row = row_of_each(labels.indptr)
    each = np.ones(len(row), np.int64), raw.stored()[row], batch.arrays["hash"][rows[row]]
    by_label = merge_labels(labels.items, *each, pa.repeat(string_array([""])[0], len(row)))
    by_feature = count_features(spec, raw, _terms_of_all_columns(spec, raw))
    sizes = {"labels": len(by_label.arrays["keys"]), "features": len(by_feature.arrays["keys"])}
    yield cell("totals", sums=[len(rows), 0, 0, 0], **sizes)
    yield from (by_label, by_feature, some_rows(batch, np.flatnonzero(kept)))


def _terms_of_all_columns(spec: InputSpec, raw: RawRows) -> Csr | None:
    """Each row's distinct terms, if it has several blocks of text."""
    words = [x for kind, x in zip(spec.kinds, raw.blocks, strict=True) if kind.form == "text"]
    if len(words) < 2:
        return None
    terms = added(words)
    pairs = terms.indices + _APART * row_of_each(terms.indptr)
    first = np.zeros(len(pairs), bool)
    first[np.unique(pairs, return_index=True)[1]] = True
    return where(terms, first)
