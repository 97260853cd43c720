"""The training set: tasks pack the rows, and the driver learns the labels and features."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.sparse import Array
from plt_spark.data.arrays import lists_of, string_array, to_arrow, to_numpy
from plt_spark.data.keys import keys_of
from plt_spark.data.labels.check import check_labels
from plt_spark.data.reports import SkippedRow
from plt_spark.data.rows import Rows
from plt_spark.data.schema import Schema
from plt_spark.data.source import NO_INPUT, RowBatches, Source
from plt_spark.engine.cells import Cell
from plt_spark.engine.events import Events, Notice
from plt_spark.engine.flow import Engine, Flow, Input, StageOutput, check_reading, stored
from plt_spark.errors import InputError
from plt_spark.evaluation.held_out import NO_ROWS
from plt_spark.features.space import FeatureSpace, inverse_document_frequency
from plt_spark.features.spec import InputSpec
from plt_spark.model.store.tables import Labels
from plt_spark.settings import Settings
from plt_spark.training.read.columns import choose_spec, spec_without_rows, typical_weight
from plt_spark.training.read.counts import (
    NO_FEATURES,
    NO_LABELS,
    ReduceCounts,
    label_texts,
    merge_counts,
    sum_counts,
)
from plt_spark.training.read.pack import PackRows
from plt_spark.training.read.sample import sample_texts
from plt_spark.training.read.standardize import with_statistics
from plt_spark.training.read.target import Task, WithTarget, open_rows, with_target
from plt_spark.training.routing import Numbering
from plt_spark.vocabulary.entries import NamesSource
from plt_spark.vocabulary.identity import as_integers, relabel
from plt_spark.vocabulary.vocabulary import Vocabulary, build_vocabulary

_NAMES_PER_BATCH = 50_000


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """What the training rows hold. Nothing in it grows with their number."""

    schema: Schema  # how the input was read
    stages: list[StageOutput]  # the rows, then those made from label names
    rows: int
    unlabelled: int
    held_out: int
    skipped: list[SkippedRow]
    digest: int
    width: int
    declared_width: int  # 0 if the input declares none
    labels: Labels
    vocabulary: Vocabulary
    label_rows: Array  # like `labels.counts`, but with the rows made from names
    label_stored: Array  # the values stored in each label's rows
    label_hash: Array  # the hash of one of each label's rows
    feature_rows: Array
    numbering: Numbering
    # The digest and size of the input and of any target, before a vocabulary changes their labels.
    as_given: Sequence[tuple[int, int]] = ()

    @property
    def names(self) -> Vocabulary | None:
        """The vocabulary, if the user gave one."""
        return self.vocabulary if self.vocabulary.sources else None

    @property
    def mostly_names(self) -> bool:
        """Whether over a third of the labels have a name and no rows."""
        return 3 * int((self.labels.counts == 0).sum()) > len(self.label_rows)

    @property
    def label_strings(self) -> list[str]:
        return self.labels.values.cast(pa.large_string()).to_pylist()

    @property
    def batches(self) -> list[Flow]:
        return [stored(stage, "batch") for stage in self.stages]

    def drop_batches(self) -> None:
        for stage in self.stages:
            stage.drop()

    @property
    def spec(self) -> InputSpec:
        return self.numbering.space.spec

    @property
    def text(self) -> bool:
        return self.numbering.space.idf is not None

    @property
    def features(self) -> int:
        return len(self.feature_rows)


def read_training_set(
    engine: Engine,
    source: Source,
    sources: Sequence[NamesSource] | None,
    settings: Settings,
    events: Events,
) -> TrainingSet:
    """All rows, and each label's first name as one more, unless a setting says otherwise.

    Only the counted labels tell what the vocabulary changes. If it does, rows are read twice.
    """
    ranked = bool(sources) if settings.ranker.enabled is None else settings.ranker.enabled
    packer = PackRows(settings, with_target(NO_ROWS, source).target, keeps_text=ranked)
    opened = open_rows(engine, source, settings)

    def pack(stage: str, changes: Mapping[str, str]) -> tuple[StageOutput, list[SkippedRow], Cell]:
        task = partial(pack_relabelled, changes, packer)
        read = engine.keep(opened.flow(task), stage, reusable=False)
        if source is NO_INPUT:
            return read, [], NO_LABELS
        skipped, totals = check_reading(read), [c.arrays for c in read.cells("totals")]
        if not any(t["labels"] for t in totals):
            weighted = any(t["weightless"] for t in totals)
            raise InputError("no training row has a label" + " and a weight above 0" * weighted)
        counts = sum_counts(engine, [read], "labels", ReduceCounts(), settings)
        return read, skipped, merge_counts(counts)

    read, skipped, labels = pack("read", {})
    as_given, written, counts = _as_given(read, source), label_texts(labels), labels.arrays["rows"]
    labelled = sum(int(c.arrays["labelled"]) for c in read.cells("totals"))
    if not settings.input.label_separator and (doubt := check_labels(written, counts, labelled)):
        events(Notice(doubt, warning=True))
    rows_of = dict(zip(written.to_pylist(), counts.tolist(), strict=True))
    vocabulary = build_vocabulary(
        sources or (), rows_of, settings, partial(sample_texts, engine, opened)
    )
    if isinstance(source, WithTarget):
        _check_shared_labels(source, rows_of, vocabulary.changes)
    if vocabulary.changes:
        read.drop()
        read, skipped, labels = pack("read-relabelled", vocabulary.changes)
    totals, columns = [c.arrays for c in read.cells("totals")], list(read.cells("columns"))
    rows, unlabelled, held_out, digest = map(int, np.sum([t["sums"] for t in totals], axis=0))
    spec = choose_spec(columns, settings, events) if rows else spec_without_rows(settings)
    check_empty_rows(totals, spec, settings, events)
    names = vocabulary.first
    if names and settings.ranker.names_as_rows is False:  # a label with no rows still needs it
        used = set(label_texts(labels).to_pylist())
        names = {label: text for label, text in names.items() if label not in used}
    if not rows and not any(map(str.isalnum, "".join(names.values()))):
        raise InputError("there are no rows, and the vocabulary has no name to match")
    if not rows and settings.calibration.holdout:
        raise InputError("there are no rows for calibration.holdout to hold out")
    strings = not rows or any(t["strings"] for t in totals)
    given = spec, vocabulary, strings, typical_weight(columns, rows)
    return TrainingSet(
        schema=opened.schema,
        unlabelled=unlabelled,
        held_out=held_out,
        skipped=skipped,
        digest=digest,
        width=sum(block.width for block in spec.giving("features")),
        declared_width=max((int(c.arrays["declared_width"]) for c in columns), default=0),
        vocabulary=vocabulary,
        as_given=as_given,
        **number_rows(engine, settings, read, labels, rows, names, *given),
    )


def pack_relabelled(changes: Mapping[str, str], pack: Task, rows: Rows) -> Iterable[Cell]:
    return pack(relabel(rows, changes))


def number_rows(
    engine: Engine,
    settings: Settings,
    read: StageOutput,
    labels: Cell,  # the merged counts of `read`
    rows: int,
    names: Mapping[str, str],  # that become rows
    spec: InputSpec,
    vocabulary: Vocabulary,
    strings: bool,  # whether labels are
    weight: float | None,  # of a typical row
) -> dict[str, Any]:
    """Number the labels and features. Returns the fields of a `TrainingSet` that depend on them."""
    text = bool(spec.giving("text"))
    stages = [read, *([read_names_as_rows(engine, names, settings)] if text and names else [])]
    labels = merge_counts([labels, *(c for stage in stages[1:] for c in stage.cells("labels"))])
    reduce = (
        ReduceCounts(settings.text.min_rows, settings.text.max_features) if text else ReduceCounts()
    )
    counted = sum_counts(engine, stages, "features", reduce, settings)
    features = reduce.frequent(merge_counts([NO_FEATURES, *counted])).arrays
    values, order = sorted_labels(label_texts(labels), strings)
    keys, label_rows, label_stored = (labels.arrays[n][order] for n in ("keys", "rows", "stored"))
    label_names = align_names(keys, vocabulary.first)
    name_rows = text & (_name_of_each(keys, names) >= 0)
    documents = rows + len(names) * text
    idf = inverse_document_frequency(features["rows"], documents) if text else None
    space = FeatureSpace(features["keys"], idf, settings.normalize, spec)
    space = with_statistics(engine, stored(read, "batch"), space)
    return {
        "stages": stages,
        "rows": rows,
        "labels": Labels(values, label_rows - name_rows, label_names, vocabulary.aliases),
        "label_rows": label_rows,
        "label_stored": label_stored,
        "label_hash": labels.arrays["hash"][order],
        "feature_rows": features["rows"],
        "numbering": Numbering(space, keys, weight),
    }


def _as_given(read: StageOutput, source: Source) -> list[tuple[int, int]]:
    sums = np.sum([c.arrays["sums"] for c in read.cells("totals")], axis=0)
    digest, rows = int(sums[3]), int(sums[0] + sums[2])
    if not isinstance(source, WithTarget):
        return [(digest, rows)] * (rows > 0)
    return [(digest - source.totals[0], rows - source.totals[1]), source.totals]


def _check_shared_labels(
    source: WithTarget, rows_of: Mapping[str, int], changes: Mapping[str, str]
) -> None:
    """`rows_of` counts the target's rows too."""
    own = source.labels
    theirs = [label for label, rows in rows_of.items() if rows > own.get(label, 0)]
    shared = {changes.get(x, x) for x in own} & {changes.get(x, x) for x in theirs}
    if not shared - {""}:
        others = f", and theirs like {theirs[0]!r}" if theirs else ""
        raise InputError(
            f"the target shares no label with the other rows: its labels look like "
            f"{next(iter(own))!r}{others}"
        )


def check_empty_rows(
    totals: Sequence[Mapping[str, Array]], spec: InputSpec, settings: Settings, events: Events
) -> None:
    """Merged cells leave a row's further labels in empty rows. Only a table's cells can merge."""
    empty, labelled = (sum(int(t[name]) for t in totals) for name in ("empty", "labelled"))
    if empty <= max(labelled / 5, 5):
        return
    found = f"{empty:,} of the {labelled:,} rows with labels have no word or other value"
    if spec.names and spec.form != "features" and settings.input.merge_rows is not False:
        raise InputError(
            f"{found}; if they continue the row above, as under merged cells, repeat its id and "
            "text in them, and if they are truly empty, set input.merge_rows=false"
        )
    events(Notice(found, warning=True))


def read_names_as_rows(engine: Engine, names: Mapping[str, str], settings: Settings) -> StageOutput:
    """Each label's name, as one more row with that label."""
    labels, texts = string_array(names), string_array(names.values())
    batches = []
    for start in range(0, len(names), _NAMES_PER_BATCH):
        chosen = to_arrow(np.arange(start, min(start + _NAMES_PER_BATCH, len(names))))
        own = lists_of(np.arange(len(chosen) + 1), labels.take(chosen))
        batches.append(Rows(text=texts.take(chosen), labels=own))
    pack = PackRows(Settings(text=settings.text))
    return engine.keep(
        Flow(Input(engine.open(RowBatches(batches), settings), pack)),
        "names",
        reusable=False,
    )


def sorted_labels(texts: pa.Array, strings: bool) -> tuple[pa.Array, Array]:
    """The labels in model order, as integers if all were given so, and that order."""
    values = texts if strings else as_integers(texts)
    order = pc.sort_indices(values)
    return values.take(order), to_numpy(order, np.uint64).astype(np.int64)


def _name_of_each(keys: Array, names: Mapping[str, str]) -> Array:
    return KeyIndex.of(keys_of(string_array(names))).find(keys)


def align_names(keys: Array, names: Mapping[str, str]) -> pa.Array | None:
    """Each label's name or null."""
    if not names:
        return None
    position = _name_of_each(keys, names)
    valid = to_arrow(position >= 0).buffers()[1]
    chosen = pa.Array.from_buffers(pa.int32(), len(keys), [valid, pa.py_buffer(position)])
    return string_array(names.values()).take(chosen)
