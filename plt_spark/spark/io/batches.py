"""Any input as batches of rows inside tasks: the one way in which Spark jobs read."""

from __future__ import annotations

import json
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_schema

from plt_spark.data.batches import FILE, Batches, runs
from plt_spark.data.files.listing import natural_order
from plt_spark.data.reports import ReadReport, check_reports
from plt_spark.data.rows import Rows
from plt_spark.data.schema import Schema
from plt_spark.data.source import Piece, Source
from plt_spark.errors import InputError
from plt_spark.settings import InputSettings
from plt_spark.spark.io.input import open_frame
from plt_spark.spark.io.uris import plain
from plt_spark.spark.session import context_of, spark_job

_TASK_BYTES = 20 << 20  # of input. The driver may hold a whole task's predictions
MAX_HELD_BYTES = 512 << 20

Item = TypeVar("Item")


class Place(NamedTuple):
    """Where a split lies. Places sort in input order."""

    file: str = ""
    start: int = 0


Items = Iterator[tuple[Place, Rows | ReadReport]]
ArrowColumns = dict[str, pa.Array]


@dataclass(frozen=True)
class SparkInput:
    """Input that `read` turns into rows, in a task on `frame`."""

    schema: Schema  # how its rows are read
    frame: DataFrame
    read: Callable[[Batches], Items]
    tasks: int | None  # if known

    @property
    def in_order(self) -> bool:
        """Whether partitions follow the input. Spark deals the splits of files by their size."""
        return FILE not in self.frame.columns

    def map(
        self, task: Callable[[Items], Iterator[ArrowColumns]], schema: T.StructType
    ) -> DataFrame:
        """The columns that `task` yields. Those of `schema` that it leaves out are null."""
        read, fields = self.read, to_arrow_schema(schema)
        return self.frame.mapInArrow(
            lambda batches: (_batch(columns, fields) for columns in task(read(batches))), schema
        )

    def first_items(self, rows: int) -> Iterator[Rows | ReadReport]:
        """The items on the driver, a partition at a time. A task stops after `rows` rows."""

        def task(items: Items) -> Iterator[ArrowColumns]:
            left = rows
            for _, item in items:
                yield {"item": pa.array([pickle.dumps(item)])}
                left -= len(item) if isinstance(item, Rows) else 0
                if left <= 0:
                    return

        frame = self.map(task, T.StructType().add("item", T.BinaryType()))
        with spark_job(frame.sparkSession, "read the first rows"):
            yield from (pickle.loads(row.item) for row in frame.toLocalIterator())

    def check(self) -> None:
        """Read all of the input, and raise InputError for its first problem."""
        schema = T.StructType().add("report", T.StringType())
        with spark_job(self.frame.sparkSession, "read"):
            found = self.map(_reports, schema).collect()
        check_reports(ReadReport.from_json(row.report) for row in found)


def open_input(
    spark: SparkSession,
    source: Source,
    settings: InputSettings,
    need_labels: bool,
    batch_bytes: int = _TASK_BYTES,
    slots: int = 1,
) -> SparkInput:
    """Open any source. For a DataFrame with lists of strings as labels, this starts no job."""
    if source.needs_spark(settings):
        opened = open_frame(
            spark, source.given, settings, need_labels=need_labels, trained=source.trained
        )
        read = partial(_decode, opened.decode, opened.ranks)
        return SparkInput(opened.schema, opened.frame, read, None)
    context = context_of(spark)
    slots = max(slots, context.defaultParallelism if context else 1)
    schema, pieces = source.open(
        settings, need_labels=need_labels, piece_bytes=batch_bytes, slots=slots
    )
    if sum(piece.held for piece in pieces) > MAX_HELD_BYTES:
        raise InputError(
            f"{source.name} travels to every task, so its limit is {MAX_HELD_BYTES >> 20} MB; "
            "use the local engine, a Spark DataFrame or Parquet files"
        )
    tasks = deal(pieces, [piece.size for piece in pieces], slots)
    frame = spark.range(len(tasks), numPartitions=max(len(tasks), 1))
    return SparkInput(schema, frame, partial(_read_pieces, tasks), len(tasks))


def deal(
    items: Sequence[Item], sizes: Sequence[int], slots: int, most: int = _TASK_BYTES
) -> list[list[Item]]:
    """The items in order, in tasks of even size, a whole number of them for each slot."""
    count = slots * max(-(-sum(sizes) // (slots * most)), 1)
    loads = np.add(sizes, 1)
    middles = (np.cumsum(loads) - loads / 2) / loads.sum()
    placed = zip((middles * count).astype(int), items, strict=True)
    return [[item for _, item in task] for _, task in groupby(placed, lambda pair: pair[0])]


def id_type(opened: SparkInput, source: Source) -> T.DataType | None:
    """The type of the ids of an input that is open. Only files with ids need a job to tell it."""
    name = opened.schema.id_column
    if source.session is None:
        return _first_id_type(opened) if name else None
    return None if name is None else source.given.schema[name].dataType


def good_rows(items: Items) -> Iterator[Rows]:
    """The rows, or an InputError. A task knows line numbers only in the first split."""
    for _, item in items:
        if isinstance(item, Rows):
            yield item
        elif item.problem and item.start:
            raise InputError(f"{item.file}: {item.problem[1]}")
        else:
            item.raise_problem()


def report_column(report: ReadReport) -> ArrowColumns:
    return {"report": pa.array([report.to_json()])}


def _reports(items: Items) -> Iterator[ArrowColumns]:
    return (report_column(item) for _, item in items if isinstance(item, ReadReport))


def _batch(columns: ArrowColumns, schema: pa.Schema) -> pa.RecordBatch:
    count, arrays = len(next(iter(columns.values()))), []
    for field in schema:
        column = columns[field.name] if field.name in columns else pa.nulls(count, field.type)
        try:
            arrays.append(column.cast(field.type))
        except pa.ArrowException:
            raise InputError(
                f"the input's ids are {field.type} at first and {column.type} later; use one type"
            ) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _read_pieces(tasks: list[list[Piece]], batches: Batches) -> Items:
    for index in [i for batch in batches for i in batch.column(0).to_pylist()]:
        yield from ((Place(), item) for piece in tasks[index] for item in piece.read())


def _decode(
    decode: Callable[[Batches], Iterator[Rows | ReadReport]],
    ranks: dict[str, int],
    batches: Batches,
) -> Items:
    """A decoder yields the rows of one batch before it asks for the next."""
    place = Place()

    def pieces() -> Batches:
        nonlocal place
        for file, start, piece in runs(batches):
            parts, file = natural_order(unquote(file))
            place = Place(
                f"{ranks.get(plain(file), 0):06}" + "\x01".join(parts) + "\0" + file, start
            )
            yield piece

    for item in decode(pieces()):
        yield place, item


def _first_id_type(opened: SparkInput) -> T.DataType | None:
    """Only a parser knows whether a file has ids, so one task reads one batch."""

    def describe(items: Items) -> Iterator[ArrowColumns]:
        for _, item in items:
            if isinstance(item, Rows):
                kinds = [] if item.ids is None else [_spark_type(item.ids.type)]
                fields = T.StructType([T.StructField("id", kind) for kind in kinds])
                yield {"fields": pa.array([fields.json()])}
                return

    with spark_job(opened.frame.sparkSession, "find ids"):
        found = opened.map(describe, T.StructType().add("fields", T.StringType())).take(1)
    fields = T.StructType.fromJson(json.loads(found[0].fields)).fields if found else []
    return fields[0].dataType if fields else None


def _spark_type(kind: pa.DataType) -> T.DataType:
    if pa.types.is_unsigned_integer(kind):
        return T.DecimalType(20, 0) if kind == pa.uint64() else T.LongType()
    return T.StringType() if pa.types.is_null(kind) else from_arrow_type(kind)
