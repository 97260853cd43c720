"""The driver's files on executors: sending them there, or checking that they share its disk."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import pyarrow as pa
from pyspark.sql import SparkSession

from plt_spark.data.files.listing import list_files
from plt_spark.data.source import Files, Source
from plt_spark.errors import InputError, SettingsError
from plt_spark.model.store.folder import LocalFolder
from plt_spark.model.store.temporary import TemporaryFolder, work_folder
from plt_spark.runtime import kernel_cache
from plt_spark.settings import InputSettings
from plt_spark.spark.session import application_id, context_of, runs_here, spark_job

_SHARED = "on a file system that the whole cluster shares, such as hdfs:// or s3a://"
_FILES_CHECKED = 100
_SENT: set[tuple[str, str]] = set()  # each session's files
_SENDING = threading.Lock()


def send_file(spark: SparkSession, name: str, write: Callable[[Path], object]) -> None:
    """Give executors the file that `write` makes, once for each `name` and session."""
    session = str(getattr(spark, "session_id", None) or application_id(spark))
    with _SENDING:
        if (session, name) in _SENT:
            return
        # A context takes a name from one path only, and executors that start later fetch it from
        # there. So its Python processes all use one folder, which lasts as long as it does.
        context = context_of(spark)
        kept = (received() / "plt-spark-sent" if context else _outbox().path) / name
        if not kept.exists():
            _write_once(kept, write)
        if context:
            context.addFile(str(kept))
        else:
            spark.addArtifacts(str(kept), file=True)
        _SENT.add((session, name))


def _write_once(path: Path, write: Callable[[Path], object]) -> None:
    """If another process was quicker, its file stays, since Spark may have handed that out."""
    path.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as drafts:
        write(draft := Path(drafts, path.name))
        with suppress(FileExistsError):
            os.link(draft, path)


def send_kernels(spark: SparkSession, rehearse: Callable[[], None]) -> None:
    """Give executors the compiled kernels that `rehearse` uses here. Another CPU ignores them."""
    if runs_here(spark):
        return
    rehearse()
    for name, path in list(kernel_cache.used.items()):
        with suppress(OSError):
            send_file(spark, name, partial(shutil.copyfile, path))


def use_sent_kernels() -> None:
    """In a task."""
    kernel_cache.also_read.add(received())


def received() -> Path:
    """The folder of the files that were sent, in a task or on a driver that has a context."""
    from pyspark import SparkFiles

    return Path(SparkFiles.getRootDirectory())


@cache
def _outbox() -> TemporaryFolder:
    return TemporaryFolder()


def check_shared_folder(spark: SparkSession, path: Path, what: str) -> None:
    """Refuse a plain path at which executors would write to disks of their own."""
    if runs_here(spark):
        return
    existing = next(folder for folder in (path, *path.parents) if folder.is_dir())
    with work_folder(LocalFolder(existing), prefix=".plt-spark-check-") as folder:
        marker = Path(folder.location)
        marker.touch()
        if _unseen(spark, [str(marker)]):
            raise SettingsError(f"an executor cannot see the driver's {path}; put {what} {_SHARED}")


def check_shared_input(spark: SparkSession, source: Source, settings: InputSettings) -> None:
    """Refuse a plain path at which executors have no files, or files of other sizes."""
    if runs_here(spark) or source.needs_spark(settings) or not isinstance(source, Files):
        return
    files = [file for path in source.paths for file in list_files(path)]
    for file in _unseen(spark, files[:: -(-len(files) // _FILES_CHECKED)]):
        raise InputError(f"an executor cannot see the driver's {file}; put the input {_SHARED}")


def _unseen(spark: SparkSession, files: Sequence[str]) -> list[str]:
    """The files that some task sees otherwise. Tasks may miss an executor, so check writes too."""
    sizes = {os.path.abspath(file): _size(file) for file in files}

    def look(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for _ in batches:
            unseen = [file for file, size in sizes.items() if _size(file) != size]
            yield pa.record_batch([pa.array(unseen, pa.string())], ["file"])

    context = context_of(spark)
    tasks = max(context.defaultParallelism if context else 0, 4)
    with spark_job(spark, "look for shared files"):
        found = spark.range(tasks, numPartitions=tasks).mapInArrow(look, "file string").collect()
    return sorted({row.file for row in found})


def _size(file: str) -> int | None:
    try:
        return os.path.getsize(file)
    except OSError:
        return None
