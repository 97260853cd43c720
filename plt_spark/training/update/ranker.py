"""A ranker's tables after an update.

What they say of labels takes in the new rows and names. The scorer, the terms' vectors and any
stored rows stay as they are.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plt_spark.core.hashing import KeyIndex, derive_seed
from plt_spark.core.ranker.dense import sum_rows as sum_vectors
from plt_spark.core.ranker.dense import to_bytes, to_unit
from plt_spark.core.ranker.names import NameTable
from plt_spark.core.ranker.nearest import LabelVectors
from plt_spark.core.ranker.pairs import Tables
from plt_spark.core.ranker.products import empty, where
from plt_spark.core.ranker.vectors import Terms, Vectors
from plt_spark.core.sparse import Array, Csr, Lists, group_by, row_of_each, stack, transpose
from plt_spark.core.tree.embeddings import sum_rows
from plt_spark.data.arrays import string_array
from plt_spark.data.keys import keys_of
from plt_spark.data.source import NO_INPUT
from plt_spark.engine.cells import joined
from plt_spark.model.ranker.pretrained import check_same_encoder
from plt_spark.settings import overridden
from plt_spark.training.job import Job
from plt_spark.training.ranker.encoded_names import encode_names
from plt_spark.training.ranker.examples import RowKeys
from plt_spark.training.ranker.names import count_names
from plt_spark.training.ranker.tables import (
    LabelProfiles,
    profile_sizes,
    related_terms,
    sum_by_label,
)
from plt_spark.training.ranker.vectors import name_terms, sample_for_vectors, sampled
from plt_spark.training.routing import writable
from plt_spark.training.update.read import Increment

# These were chosen on rows held out of training sets.
_ALIKE = 0.1  # the usual cosine between two rows of a label
_ROW, _NAME = 0.5, 1.0  # what a new row and a name count for in a label's vector; an old row is 1
_AT_ONCE = 8192


def updated_profiles(job: Job, old: Tables, heirs: Array) -> LabelProfiles:
    """Each label's centroid and company, of its old rows and the new. It needs the batches."""
    labels, rows = len(job.dataset.label_rows), job.dataset.label_rows
    new = sum_by_label(job) if rows.any() else LabelProfiles(empty(labels), empty(labels))
    counts, kept = np.concatenate([old.rows_or_name, rows]), profile_sizes(labels)
    indptr, items = group_by(np.concatenate([heirs, np.arange(labels)]) + 1, labels + 1)
    groups = Lists(indptr, items).take(np.arange(1, labels + 1))
    lengths = np.sqrt(counts * (1 + _ALIKE * (counts - 1)))
    both = stack([old.centroids, new.centroids])
    centroids = sum_rows(both, lengths, groups, job.dataset.features, kept[0], unit=True)
    both = stack([_relabelled(old.company, heirs), new.company])
    sums = sum_rows(both, counts + 1, groups, labels, kept[1], unit=False)
    label, total = row_of_each(sums.indptr), np.maximum(job.dataset.labels.counts, 1) + 1
    company = sums._replace(values=np.minimum(sums.values / total[label], 1).astype(np.float32))
    return LabelProfiles(centroids, where(company, company.indices != label))


def updated_tables(
    job: Job, old: Tables, new: Increment, profiles: LabelProfiles, old_rows: int
) -> Tables:
    """The tables of the old rows and the new. It needs the batches."""
    dataset, heirs, features = job.dataset, new.position, job.dataset.features
    names = None
    if counts := new.all_names or count_names(job):
        earlier = 0 if new.all_names else _earlier_counts(counts.names, old, heirs)
        names = counts.table(dataset, old_rows + dataset.rows, earlier=earlier)
        counts.stage.drop()
    seed = derive_seed(job.settings.seed, 9)
    vectors, pretrained = old.vectors, old.name_vectors
    if vectors:
        own = _label_vectors(job, vectors, old.rows_or_name, new)
        vectors = replace(vectors, labels=_clustered(own, seed))
    if pretrained:
        own = _summed(pretrained.labels, np.ones(len(heirs)), heirs, len(dataset.label_rows))
        check_same_encoder(pretrained)
        settings = overridden(job.settings, {"ranker.encoder": pretrained.encoder})
        if encoded := encode_names(job.engine, new.renamed, settings):
            labels = KeyIndex.of(dataset.numbering.label_keys)
            own[labels.find(keys_of(string_array(encoded.place)))] = encoded.vectors
        pretrained = replace(pretrained, labels=_clustered(own, seed))
    return Tables(
        label_rows=dataset.labels.counts,
        centroids=profiles.centroids,
        company=profiles.company,
        neighbours=stack([old.neighbours, empty(features - old.neighbours.rows)]),
        title_neighbours=stack([old.title_neighbours, empty(features - old.neighbours.rows)]),
        neighbour_labels=_relabelled(old.neighbour_labels, heirs),
        related=related_terms(profiles.centroids, names, features) if names else empty(features),
        names=names,
        vectors=vectors,
        name_vectors=pretrained,
    )


def _relabelled(matrix: Csr, heirs: Array) -> Csr:
    """A matrix whose columns are old labels, by the new numbers."""
    columns = heirs[matrix.indices]
    return where(matrix._replace(indices=columns), columns >= 0)


def _earlier_counts(names: NameTable, old: Tables, heirs: Array) -> Array:
    """What the old rows add to the counts of `names`. A term that no old name had gets none."""
    counts = np.zeros((2, len(names.keys) + len(names.terms.items)), np.int64)
    if (before := old.names) is None:
        return counts
    term = KeyIndex.of(names.keys).find(before.keys)
    rowless = old.label_rows[before.label] == 0  # whose names were counted as rows
    first = np.flatnonzero(rowless & (np.diff(before.label, prepend=-1) > 0))
    named = np.bincount(before.terms.take(first).items, minlength=len(term))
    name = row_of_each(before.terms.indptr)
    own = before.label[name].astype(np.int64) << 32 | before.terms.items
    once = np.unique(own, return_index=True)[1]  # a term may be in several names of a label
    label, its_term = heirs[before.label[name[once]]], term[before.terms.items[once]]
    known = (label >= 0) & (its_term >= 0) & ~rowless[name[once]]
    wanted = names.label[row_of_each(names.terms.indptr)].astype(np.int64) << 32 | names.terms.items
    pairs, pair = np.unique(wanted, return_inverse=True)
    found = KeyIndex.of(pairs).find((label.astype(np.int64) << 32 | its_term)[known])
    for sums, (rows, with_label) in zip(counts, (before.in_text, before.in_title), strict=True):
        sums[term[term >= 0]] = np.maximum(rows - named, 0)[term >= 0]
        each = np.bincount(found + 1, with_label[once][known], len(pairs) + 1)[1:]
        sums[len(names.keys) :] = each[pair]
    return counts


def _label_vectors(job: Job, old: Vectors, rows: Array, new: Increment) -> Array:
    """Each label's old vector, moved towards its new rows and its new name."""
    labels = len(job.dataset.label_rows)
    own = _summed(old.labels, rows + _NAME, new.position, labels)
    names = {label: job.dataset.vocabulary.by_label[label] for label in new.renamed}
    terms = name_terms(job, names)
    named = np.flatnonzero(np.diff(terms.spelling.indptr))
    for some in _in_turns(named):
        own[some] += _NAME * old.encode(Terms(*(part.take(some) for part in terms))).whole
    if job.dataset.rows and (cells := sample_for_vectors(job, NO_INPUT)):
        chosen, weights = RowKeys.in_cells(cells).merge_copies(joined(cells, "weight"))
        weights *= _ROW / (job.dataset.numbering.typical_weight or 1.0)
        *parts, truth = (writable(stack(sampled(cells, i))) for i in range(len(Terms._fields) + 1))
        for turn in _in_turns(np.arange(len(chosen))):
            queries = old.encode(Terms(*(part.take(chosen[turn]) for part in parts))).whole
            queries *= weights[turn, None].astype(np.float32)
            rows_of = transpose(truth.take(chosen[turn]), labels)
            used = np.flatnonzero(np.diff(rows_of.indptr))
            sums = np.empty((len(used), own.shape[1]), np.float32)
            sum_vectors(rows_of.take(used), queries, sums)
            own[used] += sums
    return own


def _summed(old: LabelVectors, weights: Array, heirs: Array, labels: int) -> Array:
    """For each new label, the weighted sum of the unit vectors of the old ones that it is."""
    sums = np.zeros((labels + 1, old.vectors.shape[1]), np.float32)
    for some in _in_turns(np.arange(len(old.label))):
        to_unit(vectors := old.vectors[some].astype(np.float32))
        vectors *= weights[old.label[some], None].astype(np.float32)
        np.add.at(sums, heirs[old.label[some]], vectors)
    return sums[:-1]


def _clustered(vectors: Array, seed: int) -> LabelVectors:
    label = np.flatnonzero(vectors.any(axis=1))
    rounded = np.concatenate([to_bytes(vectors[some])[0] for some in _in_turns(label)])
    return LabelVectors.clustered(len(vectors), label, rounded, seed)


def _in_turns(positions: Array) -> list[Array]:
    """So few at a time that a copy of their vectors is small."""
    return np.array_split(positions, len(positions) // _AT_ONCE + 1)
