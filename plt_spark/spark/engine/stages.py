"""Where a finished stage's cells are kept."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pyspark.accumulators import Accumulator
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from plt_spark.engine.cells import Cell
from plt_spark.spark.engine.messages import fetch_bytes
from plt_spark.spark.engine.transport import SCHEMA, Ref, from_payload, read_cell
from plt_spark.spark.io.hadoop import HadoopFolder, check_written, count_rows
from plt_spark.spark.io.uris import literal
from plt_spark.spark.session import spark_job

# Parquet's writer and reader count rows, and a cell can be megabytes.
_SMALL_ROW_GROUPS = {
    "compression": "none",
    "parquet.enable.dictionary": "false",
    "parquet.block.size": str(16 << 20),
    "parquet.page.size.row.check.min": "1",
    "parquet.page.size.row.check.max": "1",
}


@dataclass(frozen=True, eq=False)
class OnDisk:
    """Cells in files that Python workers write and read themselves, past the JVM."""

    folder: Path
    refs: list[Ref]

    def of_kind(self, kind: str) -> list[Ref]:
        return [ref for ref in self.refs if ref.kind == kind]

    def cells(self, kind: str) -> Iterator[Cell]:
        return (read_cell(self.folder, ref) for ref in self.of_kind(kind))

    def drop(self, *kinds: str) -> None:
        """Removing gigabytes takes seconds, in which the next stage can run."""
        threading.Thread(target=self._remove, args=kinds, daemon=True).start()

    def _remove(self, *kinds: str) -> None:
        if needed := {ref.file for ref in self.refs if kinds and ref.kind not in kinds}:
            for name in {ref.file for ref in self.refs} - needed:
                with suppress(OSError):
                    (self.folder / name).unlink()
        else:
            shutil.rmtree(self.folder, ignore_errors=True)


@dataclass(frozen=True, eq=False)
class InParquet:
    """Cells as Parquet on a Hadoop file system, in a folder for each kind."""

    spark: SparkSession
    scratch: HadoopFolder
    name: str

    def write(self, rows: DataFrame, sent: Accumulator[int] | None) -> None:
        """Write `rows`, which tasks count in `sent` where the session has accumulators."""
        uri = f"{self.scratch.location}/{self.name}"
        rows.write.options(**_SMALL_ROW_GROUPS).partitionBy("kind").parquet(uri)
        if sent is not None:
            check_written(uri, sent.value, count_rows(self.spark, [uri]))

    def frame(self, kind: str) -> DataFrame:
        rows = self.spark.read.schema(SCHEMA).parquet(
            literal(f"{self.scratch.location}/{self.name}")
        )
        return rows.where(F.col("kind") == kind).select("payload")

    def cells(self, kind: str) -> Iterator[Cell]:
        with spark_job(self.spark, f"collect {kind}"):
            # Weights and tallies can be more than the driver holds, so they come in turn.
            streamed = kind in ("weights", "tally", "counts")
            for _, payload in fetch_bytes(self.frame(kind), "payload", streamed=streamed):
                yield from_payload(payload)

    def drop(self, *kinds: str) -> None:
        for name in [f"{self.name}/kind={kind}" for kind in kinds] or [self.name]:
            self.scratch.remove(name)
