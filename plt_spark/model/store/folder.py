"""A place for models and scratch files, and its form on a local or mounted disk."""

from __future__ import annotations

import os
import shutil
import uuid
import zlib
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from plt_spark.data.files import listing
from plt_spark.errors import RunError
from plt_spark.model.store.manifest import Manifest, Part
from plt_spark.model.store.tables import row_groups
from plt_spark.runtime import claims
from plt_spark.runtime.atomic import sync, write_whole


class Folder(Protocol):
    """Names are relative paths with forward slashes."""

    location: str
    sees_claims: bool  # whether `abandoned` can ever be true

    def child(self, name: str) -> Folder: ...

    def children(self) -> list[str]:
        """The names directly inside."""

    def is_missing(self) -> bool:
        """Whether it is known not to exist. An object store has no folders to miss."""

    def file_in_the_way(self) -> str | None:
        """A file that stands where this folder, or one above it, would."""

    def read_notes(self, name: str) -> list[bytes]:
        """The versions of a small text, of which some may be cut short; [] if there are none."""

    def write_note(self, name: str, text: str, replace: bool = True) -> None:
        """Write a line whole or not at all. May raise FileExistsError unless `replace`."""

    def add_note(self, name: str, text: str) -> None:
        """Add a version to a note without waiting for the disk, so a crash may cut it short."""

    def can_replace(self, name: str) -> bool:
        """Whether `write_note` can replace this existing note."""

    def write_table(self, name: str, table: pa.Table) -> list[Part]:
        """Write `table` into the folder `name`."""

    def remove(self, name: str) -> None:
        """Remove a file or folder, if it is there."""

    def remove_if_empty(self) -> None: ...

    def keep_only(self, manifest: Manifest) -> None:
        """Remove the parts that retried tasks left in a run, and check that the others are here."""

    def claim(self, name: str) -> AbstractContextManager[bool]:
        """Hold the folder `name`; False if a living process is known to hold it."""

    def abandoned(self, name: str) -> AbstractContextManager[bool]:
        """Whether it is known that no living process holds the folder `name`."""

    def local_copy(self, manifest: Manifest) -> AbstractContextManager[Path]:
        """A local folder with the files that `manifest` names."""


def local_path(location: str | os.PathLike[str]) -> Path:
    """The absolute path of a plain path or a file: URI."""
    return Path(listing.local_path(os.fspath(location))).absolute()


class LocalFolder:
    sees_claims = True

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.path = local_path(location)
        self.location = str(self.path)

    def child(self, name: str) -> LocalFolder:
        return LocalFolder(self.path / name)

    def children(self) -> list[str]:
        return sorted(os.listdir(self.path)) if self.path.is_dir() else []

    def is_missing(self) -> bool:
        return not self.path.exists()

    def file_in_the_way(self) -> str | None:
        paths = (self.path, *self.path.parents)
        return next((str(path) for path in paths if path.exists() and not path.is_dir()), None)

    def read_notes(self, name: str) -> list[bytes]:
        path = self.path / name
        if path.is_dir():  # copied from a Hadoop file system
            return [part.read_bytes() for part in sorted(path.rglob("part-*")) if part.is_file()]
        return [path.read_bytes()] if path.is_file() else []

    def write_note(self, name: str, text: str, replace: bool = True) -> None:
        path = self.path / name
        if path.is_dir() and replace:
            path = _new_version(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_whole(path, replace=replace) as file:
            file.write((text + "\n").encode())

    def add_note(self, name: str, text: str) -> None:
        (self.path / name).mkdir(parents=True, exist_ok=True)
        _new_version(self.path / name).write_bytes((text + "\n").encode())

    def can_replace(self, name: str) -> bool:
        return True

    def write_table(self, name: str, table: pa.Table) -> list[Part]:
        integers = [field.name for field in table.schema if field.type == pa.int32()]
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink,
            table.schema,
            compression="zstd",
            use_dictionary=["weight"],
            column_encoding={name: "DELTA_BINARY_PACKED" for name in integers if name != "tree"},
            write_batch_size=16_384,
            write_statistics=[column for column in integers if column != "feature"],
        ) as writer:
            for rows in row_groups(table):
                writer.write_table(rows)
        content = memoryview(sink.getvalue())
        path = f"{name}/part-{uuid.uuid4().hex[:16]}.parquet"
        (self.path / name).mkdir(parents=True, exist_ok=True)
        with open(self.path / path, "xb") as file:  # no draft: only a manifest makes it known
            file.write(content)
            sync(file)  # so that no manifest outlives what it names
        return [Part(path=path, size=len(content), crc32=zlib.crc32(content))]

    def remove(self, name: str) -> None:
        path = self.path / name
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            self.path.rmdir()

    def keep_only(self, manifest: Manifest) -> None:
        named = {self.path / part.path for part in manifest.parts()}
        present = set((self.path / manifest.run).glob("*/*.parquet"))
        if named - present:
            raise RunError(
                f"executors wrote to {self.location}, but the driver cannot see their files; "
                "put the model or the scratch setting on a file system that all of them share"
            )
        for path in present - named:
            path.unlink(missing_ok=True)

    def claim(self, name: str) -> AbstractContextManager[bool]:
        return claims.claim(self.path / name)

    def abandoned(self, name: str) -> AbstractContextManager[bool]:
        return claims.abandoned(self.path / name)

    def local_copy(self, manifest: Manifest) -> AbstractContextManager[Path]:
        return nullcontext(self.path)


def _new_version(note: Path) -> Path:
    return note / f"part-{uuid.uuid4().hex}.txt"
