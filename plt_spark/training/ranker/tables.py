"""The ranker's tables, from which it draws candidates and features.

Executors sum each label's rows, and index a sample of the rows if that is asked for. The driver
receives the finished tables, whose sizes follow the labels and the settings, not the rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import derive_seed, uniform
from plt_spark.core.ranker.names import NameTable
from plt_spark.core.ranker.pairs import Cuts, Tables
from plt_spark.core.ranker.products import (
    empty,
    largest,
    multiply,
    ones,
    raised,
    transpose_largest,
    unit,
    where,
)
from plt_spark.core.sparse import Csr, Lists, row_of_each, stack
from plt_spark.data.source import Source
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.flow import group, stored
from plt_spark.model.ranker.stage import encode_titles
from plt_spark.settings import TextSettings
from plt_spark.training.job import Job
from plt_spark.training.ranker.examples import RowKeys
from plt_spark.training.ranker.vectors import VectorLearner, sample_for_vectors
from plt_spark.training.read.batches import labelled, rows_in, some_rows
from plt_spark.training.routing import Numbering, writable
from plt_spark.training.tree.embed import embed, embeddings_for

_ROWS_PER_LABEL = 1000  # summed for its centroid and its company
_CENTROID_FEATURES, _COMPANY = 300, 64
_ENTRIES = 10_000_000  # in all centroids, unless that leaves a label fewer than 16
_ROWS_PER_FEATURE, _TITLES_PER_FEATURE = 1000, 500  # the stored rows in which it is largest
_LABELS_PER_ROW = 500
_RELATED_FEATURES, _RELATED_TERMS = 100_000, 32  # the most frequent features, and terms for each


class LabelProfiles(NamedTuple):
    centroids: Csr
    company: Csr


def profile_sizes(labels: int) -> tuple[int, int]:
    """How many features a label's centroid keeps, and how many labels its company."""
    features = int(np.clip(_ENTRIES // labels, 16, _CENTROID_FEATURES))
    return features, min(features, _COMPANY)


def sum_by_label(job: Job) -> LabelProfiles:
    """Sum the features, and the other labels, of each label's rows. It needs the job's batches."""
    dataset, labels = job.dataset, len(job.dataset.label_rows)
    own = Lists(np.arange(labels + 1), np.arange(labels, dtype=np.int32))
    features, others = profile_sizes(labels)
    embedded = (
        embed(job, own, labels, _ROWS_PER_LABEL, features, "centroids"),
        embed(job, own, labels, _ROWS_PER_LABEL, others, "company", by_labels=True),
    )
    centroids, together = (
        embeddings_for(list(each.stage.cells("embeddings")), "items", labels) for each in embedded
    )
    label, rows = row_of_each(together.indptr), dataset.label_rows
    itself = largest(together, 1)  # no label is in more of a label's rows than that label
    scale = np.zeros(labels)
    scale[row_of_each(itself.indptr)] = 1 / itself.values
    share = together.values * (scale * rows / (rows + 1))[label]
    company = together._replace(values=share.astype(np.float32))
    # A word of one row alone would pick that row out of its labels' sums.
    shared = unit(where(centroids, dataset.feature_rows[centroids.indices] > 1))
    return LabelProfiles(shared, where(company, company.indices != label))


def gather_tables(
    job: Job, data: Source, names: NameTable | None, learner: VectorLearner | None
) -> Tables:
    """The tables of a job's rows, but for an encoder's vectors. It needs the job's batches."""
    dataset, most = job.dataset, job.settings.ranker.neighbour_rows
    sums, features = sum_by_label(job), dataset.features
    index, vectors = dict[int, Csr](), None
    if most:
        share, seed = most / max(dataset.rows, 1), derive_seed(job.settings.seed, 5)
        task = StoreRows(dataset.numbering, job.settings.text, share, seed)
        sample = stored(dataset.stages[0], "batch").map(task)
        indexed = group([sample], 1, partial(index_rows, features, most))
        stage = job.engine.keep(indexed, "neighbours", reusable=False)
        index = {c.part: writable(c.csr()) for c in stage.cells("index")}
        stage.drop()
    if learner:
        vectors = learner.learn(job, sample_for_vectors(job, data))
    return Tables(
        label_rows=dataset.labels.counts,
        centroids=sums.centroids,
        company=sums.company,
        neighbours=index.get(0, empty(features)),
        title_neighbours=index.get(1, empty(features)),
        neighbour_labels=index.get(2, empty(0)),
        related=related_terms(sums.centroids, names, features) if names else empty(features),
        names=names,
        vectors=vectors,
    )


def related_terms(centroids: Csr, names: NameTable, features: int) -> Csr:
    """For each feature, the terms in the names of the labels whose rows have it.

    This is how "barley" in a text comes to speak for a label named "Gerstenzüchtung".
    """
    frequent = where(centroids, centroids.indices < _RELATED_FEATURES)
    labels = transpose_largest(raised(frequent, 2), features, 200)
    spread = np.zeros(len(names.keys), np.float32)
    return unit(multiply(labels, names.vectors, _RELATED_TERMS, spread))


@dataclass(frozen=True, eq=False)
class StoreRows:
    """A share of a batch's labelled rows, their titles, and their votes for their labels."""

    numbering: Numbering
    text: TextSettings
    share: float
    seed: int

    def __call__(self, batch: Cell) -> Iterator[Cell]:
        numbering = self.numbering
        sampled = labelled(batch) & (uniform(batch.arrays["side"], self.seed) < self.share)
        if not sampled.any():
            return
        x = numbering.features(batch := some_rows(batch, np.flatnonzero(sampled)))
        votes = largest(ones(numbering.labels(batch)), _LABELS_PER_ROW)
        votes.values[:] = numbering.weights(batch)[row_of_each(votes.indptr)]
        both = unit(x), encode_titles(numbering.space, self.text, rows_in(batch, x))[0]
        keys = RowKeys.of(batch)._asdict()
        for part, matrix in enumerate((*(largest(each, Cuts().features) for each in both), votes)):
            yield cell("sample", 0, part, **matrix._asdict(), **keys)


def index_rows(features: int, most: int, key: int, cells: list[Cell]) -> Iterator[Cell]:
    """For each feature, the sampled rows that have it, and those whose title has it; then labels.

    Rows are numbered in the order of their hashes, and a row's copies are stored once.
    """
    for part, keep in enumerate((_ROWS_PER_FEATURE, _TITLES_PER_FEATURE, 0)):
        own = [c for c in cells if c.part == part]
        keys = RowKeys.in_cells(own)
        distinct = keys.merge_copies(np.ones(len(keys.side)))[0][:most]
        matrix = writable(stack([c.csr() for c in own])).take(distinct)
        if keep:
            matrix = transpose_largest(matrix, features, keep)
        yield cell("index", 0, part, **matrix._asdict())
