"""Reading for an update: the new rows, in the model's features and those that they add."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.sparse import Array
from plt_spark.data.arrays import string_array
from plt_spark.data.keys import keys_of
from plt_spark.data.reports import SkippedRow
from plt_spark.data.rows import Rows
from plt_spark.data.source import NO_INPUT, Files, Source
from plt_spark.engine.cells import Cell, cell
from plt_spark.engine.events import Events, Notice
from plt_spark.engine.flow import Engine, Flow, Input, Joined, OpenInput, StageOutput, check_reading
from plt_spark.errors import InputError
from plt_spark.features.space import FeatureSpace
from plt_spark.features.spec import InputSpec
from plt_spark.model.store.manifest import Batch
from plt_spark.model.store.tables import Labels
from plt_spark.model.stored import StoredModel
from plt_spark.settings import CONTENT, Settings
from plt_spark.training.job import Inputs
from plt_spark.training.ranker.names import NameCounts
from plt_spark.training.read.columns import typical_weight
from plt_spark.training.read.counts import (
    NO_FEATURES,
    NO_LABELS,
    ReduceCounts,
    label_texts,
    merge_counts,
    sum_counts,
)
from plt_spark.training.read.dataset import (
    TrainingSet,
    align_names,
    check_empty_rows,
    pack_relabelled,
    read_names_as_rows,
    sorted_labels,
)
from plt_spark.training.read.pack import PackRows
from plt_spark.training.read.target import Task
from plt_spark.training.routing import Numbering, raw_rows
from plt_spark.training.update.features import grown_space, old_feature_rows
from plt_spark.training.update.labels import Relabelling, relabel_model


class Increment(NamedTuple):
    """What an update brings."""

    dataset: TrainingSet  # `labels` has all rows in its counts; all else counts the new ones
    batches: dict[str, Batch]  # that the model has not taken in, by the name of their source
    position: Array  # of each of the model's labels, or of its replacement; -1 if it is retired
    earlier_feature_rows: Array
    new_vocabulary: bool
    renamed: dict[str, str]  # the shown names that are new, by label
    continues_trial: bool = False  # whether the model is a ranker's trial
    all_names: NameCounts | None = None  # of a trial's rows and the new ones

    @property
    def learns(self) -> bool:
        return bool(self.batches) or self.new_vocabulary


def read_increment(
    engine: Engine, old: StoredModel, inputs: Inputs, run: str, events: Events
) -> Increment:
    settings, space = inputs.settings, old.encoder.space
    named = any(getattr(settings.input, name) for name in CONTENT)
    packer = PackRows(settings, spec=space.spec, keeps_text=bool(old.manifest.ranker))
    pack = PackNewRows(packer, space, old.manifest.declared_width, named)
    opened, batches, read, skipped = _read_batches(engine, old, inputs, pack, run, events)
    labels = _counted(engine, [read], "labels", settings)
    rows_of = zip(label_texts(labels).to_pylist(), labels.arrays["rows"].tolist(), strict=True)
    relabelling = relabel_model(old, dict(rows_of), inputs.names, settings)
    if changes := relabelling.vocabulary.changes:
        read.drop()
        read = _pack(engine, opened, partial(pack_relabelled, changes, pack), "read-relabelled")
        labels = _counted(engine, [read], "labels", settings)
    names = _names_as_rows(old, relabelling, set(label_texts(labels).to_pylist()), settings)
    new = increment_of(engine, old, settings, read, labels, relabelling, names)
    dataset = replace(
        new.dataset, schema=opened[0].schema if batches else old.schema, skipped=skipped
    )
    return new._replace(dataset=dataset, batches=batches)


def increment_of(
    engine: Engine,
    old: StoredModel,
    settings: Settings,
    read: StageOutput,
    labels: Cell,  # the merged counts of `read`
    relabelling: Relabelling,
    names: Mapping[str, str],  # that become rows
) -> Increment:
    """Lay the labels and features of packed rows beside the model's. It has no batches yet."""
    stages = [read, *([read_names_as_rows(engine, names, settings)] if names else [])]
    counted = merge_counts([labels, *(c for stage in stages[1:] for c in stage.cells("labels"))])
    totals, columns = [c.arrays["sums"] for c in read.cells("totals")], list(read.cells("columns"))
    rows, unlabelled, _, digest = map(int, np.sum([np.zeros(4, np.int64), *totals], axis=0))

    texts = string_array({*relabelling.heirs, *label_texts(counted).to_pylist()} - {""})
    values = sorted_labels(texts, old.labels.table.values.type != pa.int64())[0]
    keys = keys_of(values)
    index = KeyIndex.of(keys)
    position = index.find(keys_of(string_array(relabelling.heirs)))
    counts = np.bincount(position + 1, old.labels.counts, len(keys) + 1)[1:].astype(np.int64)
    counts[index.find(labels.arrays["keys"])] += labels.arrays["rows"]
    each = np.zeros((3, len(keys)), np.int64)
    each[:, index.find(counted.arrays["keys"])] = [
        counted.arrays[n] for n in ("rows", "stored", "hash")
    ]

    earlier = old_feature_rows(old)
    features = _counted(engine, stages, "features", settings)
    spec = _widened(old, columns)
    space, feature_rows = grown_space(old, spec, earlier, features, rows + len(names))
    vocabulary = relabelling.vocabulary
    dataset = TrainingSet(
        schema=old.schema,
        stages=stages,
        rows=rows,
        unlabelled=unlabelled,
        held_out=0,
        skipped=[],
        digest=digest,
        width=max([old.manifest.width, *(block.width for block in spec.giving("features"))]),
        declared_width=old.manifest.declared_width,
        labels=Labels(values, counts, align_names(keys, vocabulary.first), vocabulary.aliases),
        vocabulary=vocabulary,
        label_rows=each[0],
        label_stored=each[1],
        label_hash=each[2],
        feature_rows=feature_rows,
        numbering=Numbering(space, keys, _typical_weight(old, columns, rows)),
    )
    earlier = np.pad(earlier, (0, len(feature_rows) - len(earlier)))
    return Increment(dataset, {}, position, earlier, relabelling.changed, relabelling.renamed)


def _read_batches(
    engine: Engine, old: StoredModel, inputs: Inputs, pack: PackNewRows, run: str, events: Events
) -> tuple[list[OpenInput], dict[str, Batch], StageOutput, list[SkippedRow]]:
    """Each input is a batch. Returns those that are new to the model, and their packed rows."""
    data, known = inputs.data, {batch.digest: batch for batch in old.manifest.batches}
    schema = old.schema.model_copy(update={"learning": True})
    opened, batches, stages, skipped = [], {}, [], []
    for source in _each_input(data):
        rows = engine.open(source.read_as(schema), inputs.settings)
        stage = _pack(engine, [rows], pack, "read")
        bad_rows = check_reading(stage)
        batch = _checked_batch(stage, source.name, old, run)
        totals = [c.arrays for c in stage.cells("totals")]
        check_empty_rows(totals, pack.space.spec, inputs.settings, events)
        if earlier := known.get(batch.digest):
            events(Notice(f"{source.name} is left out: {earlier.run} took in the same rows"))
            stage.drop()
            continue
        known[batch.digest] = batches[source.name] = batch
        opened.append(rows)
        stages.append(stage)
        skipped += bad_rows
    whole = Batch.of(sum(int(batch.digest, 16) for batch in batches.values()), 0, run)
    if len(batches) > 1 and (
        earlier := known.get(whole.digest)
    ):  # a training's inputs are one batch
        events(Notice(f"{data.name} are left out: {earlier.run} took in the same rows"))
        opened, batches, skipped = [], {}, []
    if len(stages) != 1:
        for stage in stages:
            stage.drop()
        opened = opened or [engine.open(NO_INPUT, Settings())]
        stages = [_pack(engine, opened, pack, "read")]
    return opened, batches, stages[0], skipped


def _each_input(data: Source) -> list[Source]:
    if isinstance(data, Files):
        return [Files(path) for path in data.paths]
    return [] if data is NO_INPUT else [data]


def refuse_learned(
    engine: Engine, old: StoredModel, validation: Source, settings: Settings
) -> None:
    """Refuse validation rows that are one of the model's batches, its only trace of rows."""
    runs = {batch.digest: batch.run for batch in old.manifest.batches}
    each = _each_input(validation)
    for source in [*each, *[validation] * (len(each) > 1)] if runs else ():
        rows = engine.open(source.read_as(old.schema), settings)
        flow = _flow([rows], PackRows(settings, spec=old.encoder.space.spec)).map(only_totals)
        stage = engine.keep(flow, "digest", reusable=False)
        digest = sum(int(c.arrays["sums"][-1]) for c in stage.cells("totals"))
        if run := runs.get(Batch.of(digest, 0, "").digest):
            raise InputError(
                f"{run} learned from the rows of {source.name}, so they cannot judge the model; "
                "give validation rows that it has not seen"
            )


def only_totals(item: Cell) -> list[Cell]:
    return [item] if item.kind == "totals" else []


def _pack(engine: Engine, opened: list[OpenInput], task: Task, name: str) -> StageOutput:
    return engine.keep(_flow(opened, task), name, reusable=False)


def _flow(opened: list[OpenInput], task: Task) -> Flow:
    return Flow(Joined([Input(rows, task) for rows in opened]))


def _checked_batch(stage: StageOutput, name: str, old: StoredModel, run: str) -> Batch:
    totals = [c.arrays for c in stage.cells("totals")]
    if not any(t["labels"] for t in totals):
        weighted = any(t["weightless"] for t in totals)
        raise InputError(f"no row of {name} has a label" + " and a weight above 0" * weighted)
    if not any(c.arrays["known"] for c in stage.cells("known")):
        what = "word" if old.manifest.text else "feature"
        raise InputError(
            f"the model knows no {what} of {name}; check its columns and its encoding, or train a "
            "new model on it"
        )
    rows, _, _, digest = map(int, np.sum([t["sums"] for t in totals], axis=0))
    return Batch.of(digest, rows, run)


@dataclass(frozen=True, eq=False)
class PackNewRows:
    """Packs rows as training does, once they are known to have the model's columns."""

    pack: PackRows
    space: FeatureSpace
    declared_width: int
    named: bool  # whether settings name the columns, which may then be called otherwise

    def __call__(self, rows: Rows) -> Iterator[Cell]:
        if not len(rows):
            return
        spec, given = self.space.spec, InputSpec.of_rows(rows, Settings())
        renamed = spec.takes_any_name and (self.named or not given.names)
        if spec.names and not renamed and not spec.has_columns_of(given):
            advice = "; if that is the same, name it in --text-column or --features-column"
            raise InputError(
                f"the model takes {spec.describe()}, but got {given.describe()}"
                + advice * (spec.takes_any_name and given.form == spec.form)
            )
        for item in self.pack(rows):
            yield item
            if item.kind == "batch":
                yield cell("known", known=self._knows_any(item))
        for kind, block in zip(spec.kinds, spec.blocks, strict=True):
            kind.check(block, rows, self.declared_width)

    def _knows_any(self, batch: Cell) -> bool:
        """Whether the model has one of the rows' words or, if they have none, another feature."""
        space, spec = self.space, self.space.spec
        blocks = list(zip(spec.blocks, raw_rows(batch, len(spec.blocks)).blocks, strict=True))
        words = [(b, x.indices[x.indices & 1 == 0]) for b, x in blocks if b in spec.giving("text")]
        if not any(len(indices) for _, indices in words):
            words = [(block, x.indices) for block, x in blocks]
        return any((space.find(block, indices) >= 0).any() for block, indices in words)


def _counted(engine: Engine, stages: list[StageOutput], kind: str, settings: Settings) -> Cell:
    cells = sum_counts(engine, stages, kind, ReduceCounts(), settings)
    return merge_counts([NO_LABELS if kind == "labels" else NO_FEATURES, *cells])


def _names_as_rows(
    old: StoredModel, relabelling: Relabelling, used: set[str], settings: Settings
) -> Mapping[str, str]:
    """The new names. If training took no names as rows, only those of labels that have no other."""
    chosen = (old.manifest.ranker or {}).get("names_as_rows", settings.ranker.names_as_rows)
    known = used.union(relabelling.heirs) if chosen is False else set()
    return {label: name for label, name in relabelling.renamed.items() if label not in known}


def _widened(old: StoredModel, columns: list[Cell]) -> InputSpec:
    """A vector grows to its highest index, unless the model's input declared its width."""
    spec, declared = old.encoder.space.spec, old.manifest.declared_width
    blocks = list(spec.blocks)
    for i, block in enumerate(blocks):
        if columns and block in spec.giving("features"):
            width = max(int(c.arrays[f"{i}.width"]) for c in columns)
            given = {int(c.arrays["declared_width"]) for c in columns} - {0}
            if declared and (width > declared or given - {declared}):
                raise InputError(f"the model takes {declared:,} features, but got {width:,}")
            blocks[i] = (
                block if block.standardized else replace(block, width=max(block.width, width))
            )
    return InputSpec(tuple(blocks))


def _typical_weight(old: StoredModel, columns: list[Cell], rows: int) -> float | None:
    """That of the model's rows. Models of 0.2.0 and before do not store it."""
    if old.manifest.typical_weight or not old.schema.weight_column:
        return old.manifest.typical_weight or 1.0
    return typical_weight(columns, rows)
