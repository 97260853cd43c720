"""Learning the ranker's vectors. Tasks prepare a bounded sample, and the driver learns from it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import KeyIndex, derive_seed
from plt_spark.core.ranker.dense import sum_rows, to_bytes
from plt_spark.core.ranker.learning import ONE, Sample, Table, learn
from plt_spark.core.ranker.nearest import LabelVectors
from plt_spark.core.ranker.products import added, empty, largest, ones, where
from plt_spark.core.ranker.vectors import Terms, Vectors, known
from plt_spark.core.sparse import Array, Csr, Lists, offsets, run_starts, stack
from plt_spark.data.arrays import string_array
from plt_spark.data.source import Source
from plt_spark.engine.cells import Cell, cell, joined
from plt_spark.engine.flow import stored
from plt_spark.evaluation.held_out import Portion
from plt_spark.model.ranker.name_terms import match_terms
from plt_spark.model.ranker.stage import (
    MOST_VECTOR_FEATURES,
    encode_text,
    encode_titles,
    vector_terms,
)
from plt_spark.runtime.cores import available_cores
from plt_spark.settings import TextSettings
from plt_spark.training.job import Job
from plt_spark.training.ranker.examples import RowKeys, tempered, weights_of
from plt_spark.training.read.batches import labelled, rows_in, some_rows
from plt_spark.training.read.target import WithTarget, with_target
from plt_spark.training.routing import Numbering, writable

MOST_ROWS, _MOST_VALUES = 300_000, 16_000_000  # in the sample
_TITLE_VALUES, _LABELS_PER_ROW, _NAMES_PER_LABEL = 60, 100, 8
_MOST_TERMS, _MOST_OWN = 150_000, 100_000  # the most frequent terms and labels get a vector
_FEWEST_USES = 3  # the vectors of one row's own terms would all point to that row
_PASSES, _FURTHER_PASSES = 6, 3
_SPREAD, _OWN_WEIGHT = int(0.17 * ONE), 0.5
_MOST_THREADS, _AT_ONCE = 8, 16_384
_TRUTH = len(Terms._fields)  # the part of a sample's cells that has the labels


class Learned(NamedTuple):
    """A table from which a later model, which has more rows, can learn on."""

    keys: Array  # of the terms, and then of the labels that have a vector of their own
    table: Table


def sample_for_vectors(job: Job, data: Source) -> list[Cell]:
    """The rows that vectors learn from. The choice follows their features, so copies agree.

    A target's rows are preferred, up to a tenth of the sample. It needs the job's batches.
    """
    dataset = job.dataset
    values = min(dataset.feature_rows.sum() / dataset.rows, MOST_VECTOR_FEATURES)
    rows = min(MOST_ROWS, _MOST_VALUES / (1 + values + _TITLE_VALUES * dataset.text))
    usual = Portion(0.0, rows / dataset.rows, derive_seed(job.settings.seed, 8))
    own = rows / 10 / len(data.sides) if isinstance(data, WithTarget) else 0.0
    portion = with_target(usual, data, Portion(0.0, max(own, usual.stop)))
    task = partial(_sample, portion, dataset.numbering, job.settings.text)
    stage = job.engine.keep(stored(dataset.stages[0], "batch").map(task), "sample", reusable=False)
    cells = list(stage.cells("vector sample"))
    stage.drop()
    return cells


def _sample(
    portion: Portion, numbering: Numbering, text: TextSettings, batch: Cell
) -> Iterator[Cell]:
    if not len(chosen := np.flatnonzero(portion.holds(batch.arrays["side"]) & labelled(batch))):
        return
    x = numbering.features(batch := some_rows(batch, chosen))
    title, titles = encode_titles(numbering.space, text, rows_in(batch, x))
    spelled = empty(x.rows) if titles is None else match_terms(titles, text)
    truth = largest(ones(numbering.labels(batch)), _LABELS_PER_ROW)
    own = {
        f"{name}{part}": array
        for part, matrix in enumerate((*vector_terms(numbering.space, x, title, spelled), truth))
        for name, array in matrix._asdict().items()
    }
    yield cell("vector sample", weight=weights_of(batch), **RowKeys.of(batch)._asdict(), **own)


class VectorLearner:
    """Learns a model's vectors. With `earlier`, it learns on from a trial's, in fewer passes."""

    def __init__(self, earlier: Learned | None = None) -> None:
        self.learned = earlier

    def learn(self, job: Job, cells: list[Cell]) -> Vectors | None:
        """From `sample_for_vectors`, which it empties. None if no term is used often enough."""
        settings, seed = job.settings, derive_seed(job.settings.seed, 9)
        names = name_terms(job, job.dataset.vocabulary.by_label)
        prepared = _prepare(cells, names)
        cells.clear()
        if prepared is None:
            return None
        sample, terms, labels, owners = prepared
        keys = np.r_[terms, (job.dataset.numbering.label_keys[owners] ^ seed) & (2**63 - 1)]
        table = _first_table(len(keys), settings.ranker.vectors, seed)
        table.vectors[len(terms) :][np.diff(labels.indptr)[owners] > 1] = 0  # it has a name
        passes = _FURTHER_PASSES if self.learned else _PASSES
        if self.learned:
            _take_over(table, KeyIndex.of(self.learned.keys).find(keys), self.learned.table)
        self.learned = Learned(keys, table)
        threads = min(settings.threads or available_cores(), _MOST_THREADS)
        learn(table, sample, passes, derive_seed(seed, passes), threads)
        return _stored(terms, table, labels, seed)


class Prepared(NamedTuple):
    sample: Sample
    terms: Array  # their keys
    labels: Csr  # the terms of every label of the model
    owners: Array  # the labels that have a term of their own


def sampled(cells: list[Cell], number: int) -> list[Csr]:
    """One of the `Terms` of each cell of a sample or, after those, its labels."""
    return [Csr(*(c.arrays[f"{name}{number}"] for name in Csr._fields)) for c in cells]


def _prepare(cells: list[Cell], names: Terms) -> Prepared | None:
    """The sampled rows in the order of their hashes, with copies merged and terms numbered."""
    if not cells:
        return None
    keys = RowKeys.in_cells(cells)
    chosen, weights = keys.merge_copies(joined(cells, "weight"))
    weights = tempered(weights, keys.side[chosen])

    part = partial(sampled, cells)
    distinct = np.zeros(len(keys.side), bool)
    distinct[chosen[run_starts(keys.side[chosen])[:-1]]] = True
    used = [names.title.indices, names.spelling.indices]
    for pieces in (part(0), part(2)):  # a title's words are among the row's features too
        counted = np.split(distinct, np.cumsum([piece.rows for piece in pieces[:-1]], dtype=int))
        used += [
            p.indices[own.repeat(np.diff(p.indptr))] for p, own in zip(pieces, counted, strict=True)
        ]
    if not len(terms := _frequent(used)):
        return None
    index, truth = KeyIndex.of(terms), writable(stack(part(_TRUTH))).take(chosen)
    uses = np.bincount(truth.indices, minlength=names.title.rows)
    owners = np.sort(np.argsort(-uses, kind="stable")[: min(_MOST_OWN, np.count_nonzero(uses))])
    own = _own_terms(owners, len(uses), len(terms))
    labels = added([*(known(each, index) for each in names), own])
    taught = (uses > 0) & (np.diff(labels.indptr) > 0)  # no step pushes a label with no rows away
    truth = where(truth, taught[truth.indices])
    batches = zip(*map(part, range(_TRUTH)), strict=True)
    rows = stack([added([known(writable(each), index) for each in batch]) for batch in batches])
    sample = Sample(
        rows.take(chosen),
        (weights / weights.mean()).astype(np.float32),
        Lists(truth.indptr, (np.cumsum(taught) - 1)[truth.indices].astype(np.int32)),
        labels.take(np.flatnonzero(taught)),
        len(terms),
    )
    return Prepared(sample, terms, labels, owners)


def name_terms(job: Job, names: Mapping[str, Sequence[str]]) -> Terms:
    """Each label's first few names, read as one title."""
    space, text, labels = job.dataset.numbering.space, job.settings.text, job.dataset.label_strings
    none = empty(len(labels))
    if space.idf is None:
        return vector_terms(space, none, none, none)
    texts = string_array(" ".join(names.get(each, ())[:_NAMES_PER_LABEL]) for each in labels)
    return vector_terms(space, none, encode_text(space, text, texts), match_terms(texts, text))


def _frequent(used: list[Array]) -> Array:
    """The keys of the terms that the most rows and names have, ascending. Empties `used`."""
    keys = np.concatenate(used)
    used.clear()
    keys.sort()
    starts = run_starts(keys)
    uses = np.diff(starts)
    best = np.argsort(-uses, kind="stable")[:_MOST_TERMS]
    return keys[starts[np.sort(best[uses[best] >= _FEWEST_USES])]]


def _own_terms(owners: Array, labels: int, first: int) -> Csr:
    own = np.arange(first, first + len(owners), dtype=np.int32)
    weights = np.full(len(own), _OWN_WEIGHT, np.float32)
    return Csr(offsets(np.bincount(owners, minlength=labels)), own, weights)


def _first_table(terms: int, width: int, seed: int) -> Table:
    vectors = np.random.default_rng(seed).integers(-_SPREAD, _SPREAD + 1, (terms, width), np.int16)
    return Table(vectors, np.zeros(terms, np.float32))


def _take_over(table: Table, places: Array, earlier: Table) -> None:
    """Copy the lines that an earlier table has, at `places` there."""
    found = np.flatnonzero(places >= 0)
    for some in np.array_split(found, len(found) // _AT_ONCE + 1):
        for mine, theirs in zip(table, earlier, strict=True):
            mine[some] = theirs[places[some]]


def _stored(keys: Array, table: Table, labels: Csr, seed: int) -> Vectors:
    """The table in 8 bits, and the vector of each label that has some term."""
    pieces = np.array_split(table.vectors[: len(keys)], len(keys) // _AT_ONCE + 1)
    terms, scale = map(np.concatenate, zip(*map(to_bytes, pieces), strict=True))
    label = np.flatnonzero(np.diff(labels.indptr))
    own = np.empty((len(label), terms.shape[1]), np.int8)
    for start in range(0, len(label), _AT_ONCE):
        some = labels.take(label[start : start + _AT_ONCE])
        sum_rows(some, table.vectors, sums := np.empty((some.rows, own.shape[1]), np.float32))
        own[start : start + _AT_ONCE] = to_bytes(sums)[0]
    return Vectors(keys, terms, scale / ONE, LabelVectors.clustered(labels.rows, label, own, seed))
