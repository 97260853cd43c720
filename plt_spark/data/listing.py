"""Which files a path means."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from plt_spark.errors import InputError

TABLE_PREFIX = "table:"


def is_local(path: str) -> bool:
    """Whether `path` has no scheme, or `file:`, so that it can be read without Spark."""
    path = os.fspath(path)
    return not (path.startswith(TABLE_PREFIX) or re.match(r"(?!file:)[A-Za-z][\w+.-]+:/", path))


def local_path(path: str) -> str:
    """A local path or `file:` URI as the operating system takes it."""
    if path.startswith("file:"):
        path = re.sub(r"^file:(//(localhost)?(?=/))?", "", path)
        path = path if os.path.exists(path) else unquote(path)
    return os.path.expanduser(path)


def list_files(path: str) -> list[str]:
    """The data files of a local file, folder or glob, with `part-2` before `part-10`."""
    path = local_path(path)
    if os.path.exists(path):
        matches = [path]
    else:
        found = glob.glob(path, recursive=True)
        matches = [match for match in found if not is_hidden(os.path.basename(match))]
    if not matches:
        raise InputError(f"{path}: no such file or folder")
    files = sorted({file for match in matches for file in _walk(match)}, key=natural_order)
    folders = {Path(name).resolve().parent for name in files}
    for folder in sorted({above for one in folders for above in (one, *one.parents)}):
        _refuse_table(folder, files)
    if not files:
        raise InputError(f"{path} is empty: it has no data files")
    return files


def natural_order(name: str) -> tuple[list[str], str]:
    return [part.zfill(24) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def is_hidden(name: str) -> bool:
    """Markers, checksums and lock files, which writers leave beside the data."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def table_refusal(folder: object, kind: str) -> InputError:
    return InputError(
        f"{folder} holds a table in {kind.title()} format, whose files also keep deleted rows; "
        f"read that folder on Spark with input.format={kind}, or as table:NAME"
    )


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
        return
    _refuse_table(Path(path), [".parquet"])
    try:
        names = os.listdir(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    for name in names:
        if not is_hidden(name):
            yield from _walk(os.path.join(path, name))


def _refuse_table(folder: Path, files: list[str]) -> None:
    if os.path.isdir(folder / "_delta_log"):
        kind = "delta"
    elif glob.glob(os.path.join(glob.escape(str(folder)), "metadata", "*.metadata.json*")):
        kind = "iceberg"
    else:
        return
    if any(file.endswith(".parquet") for file in files):
        raise table_refusal(folder, kind)
