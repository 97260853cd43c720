"""A flow as a DataFrame: what is partitioned, and what is shuffled.

Steps run inside the task of their origin, so a flow costs one Spark stage for each `Groups` in
it. A group is a grouped pandas UDF over a partition of its own, and holds all of its cells at once.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from plt_spark.data.batches import Batches
from plt_spark.engine.cells import Cell
from plt_spark.engine.flow import (
    Flow,
    Groups,
    Input,
    Joined,
    Readdress,
    Step,
    Stored,
    apply,
    pack_all,
)
from plt_spark.spark.engine.messages import Reused, sendable
from plt_spark.spark.engine.shipping import release_models
from plt_spark.spark.engine.stages import InParquet, OnDisk
from plt_spark.spark.engine.transport import (
    SCHEMA,
    CellsOnDisk,
    Ref,
    Sink,
    ToFile,
    ToRows,
    cells_in,
    keys_for,
    read_cell,
    take_cells,
    task_folder,
    to_batches,
    to_frame,
)
from plt_spark.spark.io.batches import SparkInput, deal

T = TypeVar("T")
_STORED_BYTES = 64 << 20  # for a task: much more work than starting one, yet no long straggler


class Compiled(NamedTuple):
    frame: DataFrame
    tasks: int | None  # in its last stage, if known


class Compiler:
    def __init__(self, spark: SparkSession, slots: int) -> None:
        self._spark, self._slots = spark, slots

    def compile(self, flow: Flow, sink: Sink) -> Compiled:
        origin, finish = flow.origin, _Finish(Reused(flow.steps), sink)
        if isinstance(origin, Input):
            return self._read(origin, finish)
        if isinstance(origin, Joined):
            frames = [self._read(each, finish).frame for each in origin.inputs]
            return Compiled(reduce(lambda a, b: a.union(b), frames), None)
        if isinstance(origin, Groups):
            return self._group(origin, finish)
        if isinstance(origin.stage, InParquet):
            frame, cells = origin.stage.frame(origin.kind), partial(_with_all_memory, cells_in)
            return Compiled(self._map(frame, lambda b: to_batches(finish(cells(b)))), None)
        refs = _refs(Flow(origin))
        tasks = deal(refs, [ref.size for _, ref in refs], self._slots, _STORED_BYTES)
        return self._each(tasks, lambda task: (read_cell(*place) for place in task), finish)

    def _read(self, origin: Input, finish: _Finish) -> Compiled:
        opened = cast(SparkInput, origin.rows)
        read, pack = opened.read, origin.pack

        def run(batches: Batches) -> Batches:
            return to_batches(finish(pack_all(pack, (item for _, item in read(batches)))))

        return Compiled(self._map(opened.frame, run), opened.tasks)

    def _group(self, groups: Groups, finish: _Finish) -> Compiled:
        task = partial(_with_all_memory, groups.task)
        if all(map(_read_in_place, groups.flows)):  # nothing to shuffle: each task reads its own
            by_key = defaultdict(list)
            for folder, ref in (place for flow in groups.flows for place in _refs(flow)):
                by_key[ref.key].append((folder, ref))
            load = CellsOnDisk if groups.streamed else lambda own: [read_cell(*p) for p in own]
            return self._each(sorted(by_key.items()), lambda i: task(i[0], load(i[1])), finish)

        def run(frame):  # type: ignore[no-untyped-def]  # Spark inspects annotations
            cells = take_cells(frame)
            return to_frame(finish(task(cells[0].key, cells)))

        sink = ToRows(keys_for(groups.count))
        rows = reduce(lambda a, b: a.union(b), (self.compile(f, sink).frame for f in groups.flows))
        rows = rows.select("slot", "payload")
        if groups.streamed:
            return Compiled(self._stream(rows, groups, finish), groups.count)
        grouped = rows.repartition(groups.count, "slot").groupBy("slot")
        return Compiled(grouped.applyInPandas(sendable(self._spark, run), SCHEMA), groups.count)

    def _stream(self, rows: DataFrame, groups: Groups, finish: _Finish) -> DataFrame:
        """A task puts its cells on its own disk, and then reads them from there.

        Each cell comes as a group by itself, since an Arrow batch could hold thousands.
        """
        task = partial(_with_all_memory, groups.task)

        def save(frame):  # type: ignore[no-untyped-def]
            return to_frame(ToFile(task_folder())(take_cells(frame)))

        def run(batches: Batches) -> Batches:
            listed = [text for batch in batches for text in batch.column("payload").to_pylist()]
            places = [(task_folder(), Ref(*ref)) for text in listed for ref in json.loads(text)]
            try:
                for key in sorted({ref.key for _, ref in places}):
                    own = CellsOnDisk(place for place in places if place[1].key == key)
                    yield from to_batches(finish(task(key, own)))
            finally:
                for folder, ref in places:
                    (folder / ref.file).unlink(missing_ok=True)

        numbered = rows.withColumn("cell", F.monotonically_increasing_id())
        grouped = numbered.repartition(groups.count, "slot").groupBy("slot", "cell")
        return self._map(grouped.applyInPandas(sendable(self._spark, save), SCHEMA), run)

    def _each(
        self, work: Sequence[T], start: Callable[[T], Iterable[Cell]], finish: _Finish
    ) -> Compiled:
        """A task for each piece of work."""

        def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for index in [i for batch in batches for i in batch.column(0).to_pylist()]:
                yield from to_batches(finish(_with_all_memory(start, work[index])))

        indices = self._spark.range(len(work), numPartitions=max(len(work), 1))
        return Compiled(self._map(indices, run), len(work))

    def _map(self, frame: DataFrame, run: Callable[[Any], Batches]) -> DataFrame:
        return frame.mapInArrow(sendable(self._spark, run), SCHEMA)


class _Finish(NamedTuple):
    steps: Reused[tuple[Step, ...]]
    sink: Sink

    def __call__(self, cells: Iterable[Cell]) -> Any:
        return self.sink(apply(self.steps.get(), cells))


def _with_all_memory(task: Callable[..., Iterable[Cell]], *arguments: Any) -> Iterable[Cell]:
    """A group may need all of `task_memory_mb`, so models of earlier stages must go.

    Its cells arrive before its task starts, so the tasks that send them make room too.
    """
    release_models()
    return task(*arguments)


def _read_in_place(flow: Flow) -> bool:
    on_disk = isinstance(flow.origin, Stored) and isinstance(flow.origin.stage, OnDisk)
    return on_disk and all(isinstance(step, Readdress) for step in flow.steps)


def _refs(flow: Flow) -> list[tuple[Path, Ref]]:
    """Where the cells lie, of a flow that is read in place."""
    origin = flow.origin
    assert isinstance(origin, Stored) and isinstance(origin.stage, OnDisk)
    refs = origin.stage.of_kind(origin.kind)
    for step in flow.steps:
        assert isinstance(step, Readdress)
        refs = [moved for ref in refs for moved in step(ref)]
    return [(origin.stage.folder, ref) for ref in refs]
