"""Predictions as JSON Lines or as Parquet."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from plt_spark.errors import InputError

Records = list[dict[str, Any]]

_RECORDS_IN_BLOCK = 4096
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)
# JSON allows these in a string, but some readers end a line at them, and terminals obey them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029]")


def records_of_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[Records]:
    """Blocks of records. By way of a string, a float32 prints as 0.3 and not 0.30000001192."""
    for batch in batches:
        for start in range(0, len(batch), _RECORDS_IN_BLOCK):
            block = batch.slice(start, _RECORDS_IN_BLOCK)
            columns = dict(zip(block.schema.names, block.columns, strict=True))
            digits = columns["scores"].cast(pa.list_(pa.string()))
            columns["scores"] = digits.cast(pa.list_(pa.float64()))
            values = zip(*(column.to_pylist() for column in columns.values()), strict=True)
            yield [dict(zip(columns, row, strict=True)) for row in values]


def records_of_rows(rows: Iterator[dict[str, Any]]) -> Iterator[Records]:
    """The same, from the rows that Spark returns."""
    while block := list(islice(rows, _RECORDS_IN_BLOCK)):
        yield [
            row | {"scores": [float(str(np.float32(score))) for score in row["scores"]]}
            for row in block
        ]


def write_json_lines(blocks: Iterable[Records], file: BinaryIO) -> None:
    """One UTF-8 line for each record, whatever the locale."""
    for block in blocks:
        text = "".join([f"{_ENCODER.encode(record)}\n" for record in block])
        file.write(_UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode())
        file.flush()


def write_parquet(batches: Iterator[pa.RecordBatch], file: BinaryIO) -> None:
    """One file, with the columns of the first batch. There must be one."""
    import pyarrow.parquet as pq

    first = next(batches)
    with pq.ParquetWriter(file, first.schema, compression="zstd") as writer:
        for batch in chain([first], batches):
            writer.write_table(_with_schema(pa.Table.from_batches([batch]), first.schema))


def _with_schema(table: pa.Table, schema: pa.Schema) -> pa.Table:
    try:
        if "id" not in schema.names or table.schema == schema or _holds_text(schema):
            return table.cast(schema)
    except (ValueError, pa.ArrowException):
        pass
    raise InputError("the input's parts differ in their id column; write .jsonl, which allows that")


def _holds_text(schema: pa.Schema) -> bool:
    """Numbers become text unharmed, but the id 007 must not become 7."""
    return schema.field("id").type in (pa.string(), pa.large_string())
