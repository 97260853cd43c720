"""The read stage: executors pack the rows, and the driver learns the labels and features."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plt_spark.core.features import FeatureSpace, inverse_document_frequency
from plt_spark.core.hashing import KeyIndex
from plt_spark.core.sparse import Array
from plt_spark.data.arrays import lists_of, string_array, to_arrow, to_numpy
from plt_spark.data.keys import keys_of
from plt_spark.data.receipts import SkippedRow
from plt_spark.data.rows import Rows
from plt_spark.errors import InputError
from plt_spark.pipeline.flow import Engine, Flow, Input, Kept, group, settle_input, stored
from plt_spark.settings import Settings
from plt_spark.store.tables import Labels
from plt_spark.tasks.cells import Cell, cell
from plt_spark.tasks.reading import PackRows, ReduceCounts, SpreadCounts, label_texts, merge_counts
from plt_spark.tasks.routing import Encoder

_DRIVER_ENTRIES = 3_000_000  # more label and feature counts than this are summed on executors
_NAMES_PER_BLOCK = 50_000
_NO_FEATURES = cell("features", keys=np.empty(0, np.int64), rows=np.empty(0, np.int64))


@dataclass(frozen=True, eq=False)
class Census:
    """What the training rows hold. Nothing in it grows with their number."""

    stages: list[Kept]  # the rows, then those made from label names
    rows: int
    unlabelled: int
    held_out: int
    skipped: list[SkippedRow]
    digest: int
    width: int
    declared_width: int  # 0 if the input declares none
    labels: Labels
    label_rows: Array  # like `labels.counts`, but with the rows made from names
    label_stored: Array  # the values stored in each label's rows
    label_hash: Array  # the hash of one of each label's rows
    feature_rows: Array
    encoder: Encoder

    @property
    def blocks(self) -> list[Flow]:
        return [stored(stage, "block") for stage in self.stages]

    def drop_blocks(self) -> None:
        for stage in self.stages:
            stage.drop()

    @property
    def text(self) -> bool:
        return self.encoder.space.idf is not None

    @property
    def features(self) -> int:
        return len(self.feature_rows)


def block_bytes(settings: Settings) -> int:
    """How much input makes a block. Its rows may leave in a dozen copies, and text grows."""
    grows = 4 if settings.text.char_ngrams else 1
    return min(16 << 20, (settings.task_memory_mb << 20) // 32) // grows


def take_census(engine: Engine, data: Any, names: Mapping[str, str], settings: Settings) -> Census:
    source = Input(data, settings.input, PackRows(settings), block_bytes(settings))
    read = engine.keep(Flow(source), "read", reusable=False)
    skipped = settle_input(read)
    totals = [c.arrays for c in read.cells("totals")]
    rows, unlabelled, held_out, digest = map(int, np.sum([t["sums"] for t in totals], axis=0))
    kinds = {bool(t["text"]) for t in totals if t["sums"][0]}
    if len(kinds) > 1:
        raise InputError("the input mixes text with numeric features")
    text = True in kinds
    stages = [read, *([_read_names(engine, names, settings)] if text and names else [])]
    reduce = ReduceCounts(settings.text.min_rows, settings.text.max_features)
    reduce = reduce if text else ReduceCounts(1, None)
    entries = int(sum(t["entries"] for t in totals))
    own_labels, own_features = _counts(engine, stages, entries, reduce, settings)
    if not any(len(c.arrays["keys"]) for c in own_labels):
        raise InputError("no training row has a label")
    named = [c for stage in stages[1:] for c in stage.cells("labels")]
    labels = merge_counts(own_labels + named)
    features = reduce.frequent(merge_counts([_NO_FEATURES, *own_features])).arrays
    values, order = _sorted_labels(label_texts(labels), any(t["strings"] for t in totals))
    keys, label_rows, label_stored = (labels.arrays[n][order] for n in ("keys", "rows", "stored"))
    label_names, has_name = _align_names(keys, names)
    documents = rows + len(names) * text
    idf = inverse_document_frequency(features["rows"], documents) if text else None
    return Census(
        stages=stages,
        rows=rows,
        unlabelled=unlabelled,
        held_out=held_out,
        skipped=skipped,
        digest=digest,
        width=max(int(t["width"]) for t in totals),
        declared_width=max(int(t["declared_width"]) for t in totals),
        labels=Labels(values, label_rows - has_name * text, label_names),
        label_rows=label_rows,
        label_stored=label_stored,
        label_hash=labels.arrays["hash"][order],
        feature_rows=features["rows"],
        encoder=Encoder(FeatureSpace(features["keys"], idf, settings.normalize), keys),
    )


def _read_names(engine: Engine, names: Mapping[str, str], settings: Settings) -> Kept:
    """Each label's name, as one more row with that label."""
    labels, texts = string_array(names), string_array(names.values())
    blocks = []
    for start in range(0, len(names), _NAMES_PER_BLOCK):
        chosen = to_arrow(np.arange(start, min(start + _NAMES_PER_BLOCK, len(names))))
        own = lists_of(np.arange(len(chosen) + 1), labels.take(chosen))
        blocks.append(Rows(text=texts.take(chosen), labels=own))
    pack = PackRows(Settings(text=settings.text))
    return engine.keep(Flow(Input(blocks, settings.input, pack, 0)), "names", reusable=False)


def _counts(
    engine: Engine, stages: list[Kept], entries: int, reduce: ReduceCounts, settings: Settings
) -> tuple[list[Cell], list[Cell]]:
    """The data's label counts and all feature counts, in few enough cells for the driver."""
    labels, features = stages[0], stages
    memory = settings.task_memory_mb << 20
    if entries > min(_DRIVER_ENTRIES, memory // 100):
        buckets = max(entries * 100 // memory + 1, min(settings.plan_cores, entries // 500_000))
        flows = [stored(stages[0], "labels"), *(stored(stage, "features") for stage in stages)]
        buckets = min(buckets, 2**16)
        flow = group([f.map(SpreadCounts(buckets)) for f in flows], buckets, reduce)
        labels = engine.keep(flow, "census", reusable=False)
        features = [labels]
    return list(labels.cells("labels")), [c for s in features for c in s.cells("features")]


def _sorted_labels(texts: pa.Array, strings: bool) -> tuple[pa.Array, Array]:
    """The labels in model order, as integers if all were given so, and that order."""
    values = texts
    if not strings:
        try:
            numbers = texts.cast(pa.int64())
            values = numbers if numbers.cast(pa.large_string()).equals(texts) else texts
        except pa.ArrowInvalid:  # a label that only the names file has
            pass
    order = pc.sort_indices(values)
    return values.take(order), to_numpy(order, np.uint64).astype(np.int64)


def _align_names(keys: Array, names: Mapping[str, str]) -> tuple[pa.Array | None, Array]:
    """Each label's name or null, and whether it has one."""
    if not names:
        return None, np.zeros(len(keys), bool)
    position = KeyIndex.of(keys_of(string_array(names))).find(keys)
    valid = pa.py_buffer(np.packbits(position >= 0, bitorder="little"))
    chosen = pa.Array.from_buffers(pa.int32(), len(keys), [valid, pa.py_buffer(position)])
    return string_array(names.values()).take(chosen), position >= 0
