"""Counting the names' terms in the training rows: once, for all trials and the final model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.ranker.names import NameTable, TermCounts
from plt_spark.core.sparse import Array, Lists, row_of_each, run_starts
from plt_spark.data.arrays import to_arrow, to_mask
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.flow import StageOutput, stored
from plt_spark.evaluation.held_out import Portion
from plt_spark.model.ranker.name_terms import match_terms, name_forms, titles_of
from plt_spark.settings import TextSettings
from plt_spark.training.job import Job
from plt_spark.training.read.batches import each_copy, label_keys_in, rows_in
from plt_spark.training.read.dataset import TrainingSet

_UNCOUNTED = TermCounts(np.empty(0, np.float32), np.empty(0, np.float32))


class NameCounts(NamedTuple):
    """The names of all of a job's labels, and the counts of each portion of its rows."""

    names: NameTable  # with no counts
    labels: KeyIndex
    stage: StageOutput  # a cell's key is its portion's number, from 1; 0 is for all other rows

    def table(
        self, dataset: TrainingSet, rows: int, left_out: int = -1, earlier: Array | int = 0
    ) -> NameTable | None:
        """The names of a dataset's labels, counted in its `rows`: all but the portion `left_out`.

        `earlier` has further counts, of texts and of titles, laid out as tasks give them.
        """
        whole, terms = self.names, len(self.names.keys)
        sums = np.zeros((2, terms + len(whole.terms.items)), np.int64) + earlier
        for c in self.stage.cells("counts"):
            if c.key != left_out:
                sums[c.part, c.arrays["places"]] += c.arrays["rows"]
        labels = len(dataset.label_rows)
        position = np.full(whole.labels, -1, np.int32)
        position[self.labels.find(dataset.numbering.label_keys)] = np.arange(labels)
        if not len(kept := np.flatnonzero(position[whole.label] >= 0)):
            return None
        places = Lists(whole.terms.indptr, np.arange(len(whole.terms.items))).take(kept)
        used = np.bincount(own := whole.terms.items[places.items], minlength=terms) > 0
        listed = Lists(places.indptr, (np.cumsum(used, dtype=np.int32) - 1)[own])
        label, keys = position[whole.label[kept]], whole.keys[used]
        names = replace(whole, labels=labels, rows=rows, label=label, terms=listed, keys=keys)
        sums = sums[:, np.r_[np.flatnonzero(used), terms + places.items]]
        return _with_counts(names, sums, dataset.labels.counts)


def count_names(job: Job, portions: Sequence[Portion] = ()) -> NameCounts | None:
    """None if the rows have no text, or no label has a name. It needs the job's batches."""
    dataset, text = job.dataset, job.settings.text
    if not (dataset.text and (synonyms := dataset.vocabulary.by_label)):
        return None
    label, terms = name_forms([synonyms.get(each, ()) for each in dataset.label_strings], text)
    if not len(label):
        return None
    keys = np.sort(terms.indices)
    keys = keys[run_starts(keys)[:-1]]
    listed = Lists(terms.indptr, KeyIndex.of(keys).find(terms.indices))
    names = NameTable(len(dataset.label_rows), 0, label, listed, keys, _UNCOUNTED, _UNCOUNTED)
    labels = KeyIndex.of(dataset.numbering.label_keys)
    flow = stored(dataset.stages[0], "batch").map(partial(_count, names, labels, text, portions))
    return NameCounts(names, labels, job.engine.keep(flow, "count-names", reusable=False))


def _count(
    names: NameTable, labels: KeyIndex, text: TextSettings, portions: Sequence[Portion], batch: Cell
) -> Iterator[Cell]:
    """The counts for the rows' texts, and for their titles. A text that is a title is read once."""
    rows, keys, sides = rows_in(batch), label_keys_in(batch), batch.arrays["side"]
    truth, both = Lists(keys.indptr, labels.find(keys.items)), (rows.text, titles_of(rows))
    alike, portion = to_mask(pc.equal(*both)), np.zeros(len(sides), np.int64)
    for number, each in enumerate(portions, 1):
        portion[each.holds(sides)] = number

    def count(strings: pa.Array, chosen: Array) -> Array:
        copies = each_copy(batch, chosen)
        terms = match_terms(strings.take(to_arrow(copies)), text)
        return np.concatenate(names.count(terms, truth.take(copies)))

    for number in np.flatnonzero(np.bincount(portion)).tolist():
        shared = count(rows.text, (portion == number) & alike)
        for part, strings in enumerate(both):
            counts = shared + count(strings, (portion == number) & ~alike)
            places = np.flatnonzero(counts).astype(np.int32)
            yield cell("counts", number, part, places=places, rows=counts[places].astype(np.int32))


def _with_counts(names: NameTable, sums: Array, label_rows: Array) -> NameTable:
    """A label with no rows has its name for its one row."""
    terms, rowless = len(names.keys), label_rows[names.label] == 0
    sums[:, terms + np.flatnonzero(rowless[row_of_each(names.terms.indptr)])] = 1
    first = np.flatnonzero(rowless & (np.diff(names.label, prepend=-1) > 0))
    sums[:, :terms] += np.bincount(names.terms.take(first).items, minlength=terms)
    others = names.terms.take(np.flatnonzero(rowless)).items
    sums[:, others] = np.maximum(sums[:, others], 1)
    text, title = (TermCounts(*np.split(each.astype(np.float32), [terms])) for each in sums)
    return replace(names, rows=names.rows + len(first), in_text=text, in_title=title)
