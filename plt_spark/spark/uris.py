"""Listing input on a Hadoop file system with nothing but the DataFrame API."""

from __future__ import annotations

import re
from urllib.parse import unquote

from pyspark.sql import SparkSession

from plt_spark.data.listing import natural_order, table_refusal
from plt_spark.errors import InputError


def literal(file: str) -> str:
    """A file's URI as a glob that matches only that file."""
    return re.sub(r"([*?\[\]{}\\])", r"\\\1", file)


def list_files(spark: SparkSession, path: str) -> list[str]:
    """The data files of a file, folder or glob."""
    files = sorted(map(unquote, _matches(spark, path)), key=natural_order)
    if not files:
        refuse_tables(spark, [f"{path.rstrip('/')}/.parquet"])
        raise InputError(f"{path} is empty: it has no data files")
    return files


def exists(spark: SparkSession, pattern: str) -> bool:
    """Whether the glob matches a file that this user may list."""
    try:
        return bool(_matches(spark, pattern))
    except Exception:  # classic and Connect raise unrelated types for a missing or forbidden path
        return False


def refuse_tables(spark: SparkSession, files: list[str]) -> None:
    """Raise InputError if any Parquet file lies in a Delta or Iceberg table, however deep."""
    folders = {
        file[: slash.start()]
        for file in files
        if file.endswith(".parquet")
        for slash in re.finditer(r"(?<=[^:/])/", file)
    }
    for folder in sorted(folders):
        name = folder.rpartition("/")[2]
        if "=" in name:
            continue
        if exists(spark, f"{literal(folder)}/_delta_log/*.json"):
            raise table_refusal(folder, "delta")
        if exists(spark, f"{literal(folder)}/metadata/*.metadata.json*"):
            raise table_refusal(folder, "iceberg")


def _matches(spark: SparkSession, pattern: str) -> list[str]:
    reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
    return reader.load(pattern).inputFiles()
