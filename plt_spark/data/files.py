"""Local files as splits that tasks read independently."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from plt_spark.data import streams
from plt_spark.data.layout import Layout
from plt_spark.data.libsvm import parse_libsvm
from plt_spark.data.listing import is_local, list_files
from plt_spark.data.receipts import Receipt, SkippedRow, settle
from plt_spark.data.recognise import recognise
from plt_spark.data.rows import Rows
from plt_spark.settings import InputSettings

__all__ = ["Split", "is_local", "plan_splits", "read_rows", "read_split"]


@dataclass(frozen=True)
class Split:
    file: str
    layout: Layout
    start: int
    size: int


def plan_splits(
    path: str, settings: InputSettings, *, need_labels: bool, split_bytes: int
) -> list[Split]:
    splits = []
    for file in list_files(path):
        with open(file, "rb") as stream:
            layout = recognise(file, stream.read(1 << 16), settings, need_labels)
        size = os.path.getsize(file)
        for start in range(0, size, split_bytes):
            splits.append(
                Split(os.path.abspath(file), layout, start, min(split_bytes, size - start))
            )
    return splits


def read_split(split: Split) -> Iterator[Rows | Receipt]:
    receipt = Receipt(split.file, split.start)
    with open(split.file, "rb") as stream:
        if split.start:
            stream.seek(split.start - 1)
            stream.readline()
        else:
            receipt.lines = split.layout.preamble
            for _ in range(receipt.lines):
                stream.readline()
        for chunk in streams.read_chunks(stream, 8 << 20, split.start + split.size - stream.tell()):
            parsed = parse_libsvm(chunk.removeprefix(codecs.BOM_UTF8), split.layout)
            for line in sorted(parsed.faults):
                receipt.reject(line + 1, parsed.faults[line], "", skip=False)
            if receipt.problem:
                break
            receipt.lines += parsed.lines
            receipt.rows += len(parsed.rows)
            yield parsed.rows
    yield receipt


def read_rows(
    path: str,
    settings: InputSettings,
    *,
    need_labels: bool,
    on_skipped: Callable[[SkippedRow], None] | None = None,
) -> Iterator[Rows]:
    receipts = []
    for split in plan_splits(path, settings, need_labels=need_labels, split_bytes=1 << 60):
        for item in read_split(split):
            if isinstance(item, Rows):
                yield item
            else:
                item.raise_problem()
                receipts.append(item)
    settle(receipts)
