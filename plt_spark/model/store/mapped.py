"""The search layout as a file that all processes of one user on a host map and share.

    words | for each family with weights: its number and its span | their count | SHA-256

The hash is of the model's checksums and the spans, and is checked on opening. The spans hold a sum
of each family's words, which a search checks before it first uses them. So a damaged or foreign
file is never trusted, and yet a process reads only the pages that it needs.
"""

from __future__ import annotations

import hashlib
import logging
import mmap
import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from plt_spark.core.search.layout import (
    SPAN,
    VERSION,
    Layout,
    LayoutPart,
    assemble,
    no_spans,
    place,
    trusted,
)
from plt_spark.core.sparse import Array
from plt_spark.core.tree.structure import Tree
from plt_spark.model.store.manifest import Manifest
from plt_spark.model.store.reader import ModelReader
from plt_spark.runtime.atomic import remove_idle, write_whole
from plt_spark.version import __version__

_IDLE_SECONDS = 6 * 3600
_OURS = r"[0-9a-f]{32}\.(layout|draft|lock)"  # the folder may hold a user's own files too
_ENTRY, _END = 8 * (1 + SPAN), 40  # bytes of one family's entry, and of the count with the hash


class LayoutCache:
    """One model's file. Where the cache cannot be used, the layout is made in memory."""

    def __init__(self, reader: ModelReader, tree: Tree, threads: int) -> None:
        self._reader, self._tree, self._threads = reader, tree, threads
        self._identity = _identity(reader.manifest)

    def open(self) -> Layout:
        """Map the file. The first process to ask writes it."""
        with suppress(OSError):
            if layout := self._mapped(_path_of(self._identity)):
                self._reader.verify("weights")
                return layout
        return self.rebuild(unless_sound=True)

    def rebuild(self, unless_sound: bool = False) -> Layout:
        from filelock import FileLock

        try:
            path = _path_of(self._identity)
            with FileLock(path.with_suffix(".lock")):
                if unless_sound and (layout := self._mapped(path)):
                    return layout
                remove_idle(path.parent, _OURS, _IDLE_SECONDS)
                return self._write(path)
        except OSError as error:
            text = "cannot cache the search layout (%s); set PLT_SPARK_CACHE to a folder of yours"
            logging.getLogger("plt_spark").warning(text, error)
            return assemble(self._tree, self._pieces())

    def _pieces(self) -> Iterator[LayoutPart]:
        return self._reader.pieces(self._tree, self._threads)

    def _mapped(self, path: Path) -> Layout | None:
        """None if the file is missing, or is not this model's."""
        try:
            content = _map(path)
        except (FileNotFoundError, ValueError):  # the second if it is empty
            return None
        count = int.from_bytes(content[-_END:-32].tobytes(), "little")
        split = max(len(content) - _END - _ENTRY * count, 0)
        if content[-32:].tobytes() != self._hash(content[split:-32].tobytes(), split):
            return None
        with suppress(OSError):
            os.utime(path)
        entries = content[split:-_END].view(np.int64).reshape(-1, 1 + SPAN)
        spans = no_spans(self._tree)
        spans[entries[:, 0]] = entries[:, 1:]
        return Layout(content[:split].view(np.uint32), spans)

    def _write(self, path: Path) -> Layout:
        with write_whole(path, durable=False, tidy=True) as file:
            spans = place(self._tree, self._pieces(), file.write)
            families, split = np.flatnonzero(spans[:, 1]), file.tell()
            end = np.append(np.column_stack([families, spans[families]]), len(families))
            file.write(end.tobytes() + self._hash(end.tobytes(), split))
            file.flush()
            os.fchmod(file.fileno(), 0o400)  # a change in place would reach all who map it
        return trusted(_map(path)[:split].view(np.uint32), spans)

    def _hash(self, entries: bytes, split: int) -> bytes:
        return hashlib.sha256(f"{self._identity} {split} ".encode() + entries).digest()


def forget_layout(manifest: Manifest) -> None:
    """Remove this host's file. Processes that have mapped it keep their view."""
    with suppress(OSError):
        _path_of(_identity(manifest)).unlink()


def _map(path: Path) -> Array:
    with path.open("rb") as file:
        return np.asarray(_Mapping(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)))


class _Mapping:
    """Read-only pages that look writable, as the compiled kernels expect, though none writes.

    Linux would charge a mapping that really is writable at its full size, and so refuse a file that
    is larger than memory.
    """

    def __init__(self, pages: mmap.mmap) -> None:
        self._bytes = np.frombuffer(pages, np.uint8)
        address = self._bytes.ctypes.data
        self.__array_interface__ = self._bytes.__array_interface__ | {"data": (address, False)}


def _identity(manifest: Manifest) -> str:
    parts = [
        (p.size, p.crc32) for name in ("tree", "weights") for p in manifest.tables.get(name, [])
    ]
    made_from = (
        __version__,
        VERSION,
        manifest.run,
        manifest.created_ns,
        manifest.features,
        manifest.weights,
        parts,
    )
    return hashlib.sha256(repr(made_from).encode()).hexdigest()[:32]


def _path_of(identity: str) -> Path:
    owner = os.getuid()
    default = f"{tempfile.gettempdir()}/plt-spark-{owner}"
    folder = Path(os.environ.get("PLT_SPARK_CACHE") or default).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != owner:  # checksums find accidents, not forgeries
        raise PermissionError(f"{folder} belongs to another user")
    return folder / f"{identity}.layout"
