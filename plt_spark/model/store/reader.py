"""Reading a model's tables from a local folder, checking all that a kernel will index."""

from __future__ import annotations

import zlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from plt_spark.core.metrics.decisions import Calibration, Decisions
from plt_spark.core.search.layout import LayoutPart, Packing, lay_out
from plt_spark.core.solver.family import Weights
from plt_spark.core.sparse import Array
from plt_spark.core.tree.structure import Tree, find_fault
from plt_spark.data.arrays import to_numpy
from plt_spark.errors import ModelError
from plt_spark.features.space import FeatureSpace
from plt_spark.model.store.folder import Folder, LocalFolder
from plt_spark.model.store.manifest import MANIFEST, Manifest, Part, newest_manifest
from plt_spark.model.store.tables import COLUMNS, NAME_KINDS, Labels
from plt_spark.vocabulary.entries import Name
from plt_spark.vocabulary.identity import Alias

_MAX_FAMILY = 2**15  # the layout gives a child 15 bits
_DTYPES = {
    pa.int32(): np.int32,
    pa.int64(): np.int64,
    pa.float32(): np.float32,
    pa.float64(): np.float64,
}


def read_manifest(folder: Folder) -> Manifest:
    """The folder's current manifest."""
    if folder.is_missing():
        raise ModelError(f"model {folder.location} does not exist")
    if folder.file_in_the_way():
        raise ModelError(f"model {folder.location} is a file, not a model's folder")
    return newest_manifest(folder.read_notes(MANIFEST), folder.location)


class ModelReader:
    def __init__(self, path: Path, manifest: Manifest | None = None) -> None:
        self.path = path
        self.manifest = manifest or read_manifest(LocalFolder(path))

    def verify(self, table: str | None = None) -> None:
        """Check that every file, or every file of one table, is there and unchanged."""
        for part in self.manifest.tables.get(table, []) if table else self.manifest.parts():
            self._content(part)

    def tree(self) -> tuple[Tree, Array]:
        """The tree, and each node's intercept."""
        table = self._whole("tree", "node", self.manifest.nodes)
        tree = Tree(_column(table, "parent"), _column(table, "label_index"))
        if fault := find_fault(tree, self.manifest.labels):
            raise self.damaged(f"its tree is invalid: {fault}")
        if tree.widths.max() > _MAX_FAMILY:
            raise self.damaged(f"a node has more than {_MAX_FAMILY} children")
        return tree, self._finite(table, "intercept")

    def labels(self) -> Labels:
        table = self._whole("labels", "label_index", self.manifest.labels)
        text = (pa.string(), pa.large_string())
        if "label" not in table.column_names or table["label"].type not in (pa.int64(), *text):
            raise self.damaged("its labels table has no label column of integers or strings")
        values = table["label"].combine_chunks()
        if len(pc.unique(values)) != len(values) or values.null_count:
            raise self.damaged("a label is missing or repeated")
        names = table["name"].combine_chunks() if "name" in table.column_names else None
        values = values.cast(pa.large_string()) if values.type in text else values
        return Labels(values, _column(table, "rows"), names, self._aliases())

    def _aliases(self) -> dict[str, Alias]:
        rows = self._texts("aliases", "alias", "kind", "label")
        return {alias: Alias(kind, label) for alias, kind, label in rows}

    def vocabulary(self) -> tuple[dict[str, list[Name]], dict[str, list[str]]]:
        """The names and the parents of the labels that have more than the labels table holds."""
        names, parents = dict[str, list[Name]](), dict[str, list[str]]()
        for label, kind, tag, value in self._texts(
            "vocabulary", "label", "kind", "language", "value"
        ):
            if kind in NAME_KINDS:
                names.setdefault(label, []).append(Name(value, NAME_KINDS.index(kind), tag))
            else:
                parents.setdefault(label, []).append(value)
        return names, parents

    def row_counts(self, name: str) -> Array | None:
        """The training rows of each node or feature, if the table of that name has them."""
        table = self._whole(name)
        if "rows" not in table.column_names:
            return None
        self._check_columns(table, {"rows": pa.int64()}, name)
        if ((rows := _column(table, "rows")) < 0).any():
            raise self.damaged(f"its {name} table has a negative count of rows")
        return rows

    def _texts(self, where: str, *names: str) -> Iterator[tuple[Any, ...]]:
        """The rows of a table of strings, which a model may lack."""
        if where not in self.manifest.tables:
            return iter(())
        table = self._whole(where)
        for name in names:
            text = name in table.column_names and "string" in str(table[name].type)
            if not text or table[name].null_count:
                raise self.damaged(f"its {where} table has no complete string column {name}")
        return zip(*(table[name].to_pylist() for name in names), strict=True)

    def features(self) -> FeatureSpace:
        table = self._whole("features", "feature", self.manifest.features)
        keys = _column(table, "key")
        if (keys < 0).any():
            raise self.damaged("a feature's key is negative")
        spec = self.manifest.spec()
        names = ["idf"] * self.manifest.text + ["mean", "deviation"] * any(
            b.standardized for b in spec.blocks
        )
        self._check_columns(table, dict.fromkeys(names, pa.float32()), "features")
        each = {name: self._finite(table, name) for name in names}
        normalize = self.manifest.parsed_settings().normalize
        return FeatureSpace(keys, each.pop("idf", None), normalize, spec, **each)

    def decisions(self) -> Decisions:
        calibration = each = None
        if "calibration" in self.manifest.tables:
            table = self._whole("calibration")
            try:
                calibration = Calibration(_column(table, "score"), _column(table, "probability"))
            except ModelError as error:
                raise self.damaged(str(error)) from None
        if "thresholds" in self.manifest.tables:
            table = self._whole("thresholds", "label_index", self.manifest.labels)
            each = self._finite(table, "threshold")
        return Decisions(calibration, dict(self.manifest.thresholds), each, self.manifest.precision)

    def weights(self, part: Part) -> Weights:
        """One part of the weights."""
        table = self._part("weights", part)
        node = self._positions(table, "node", self.manifest.nodes, part)
        feature = self._positions(table, "feature", self.manifest.features, part)
        return Weights(node, feature, self._finite(table, "weight"))

    def weight_nodes(self, part: Part) -> Array:
        """The node of each weight in one part."""
        table = self._part("weights", part, {"node": pa.int32()})
        return self._positions(table, "node", self.manifest.nodes, part)

    def _positions(self, table: pa.Table, name: str, limit: int, part: Part) -> Array:
        values = _column(table, name)
        if len(values) and not 0 <= values.min() <= values.max() < limit:
            raise self.damaged(f"{part.path} has a node or feature that is out of range")
        return values

    def pieces(self, tree: Tree, threads: int) -> Iterator[LayoutPart]:
        """The search layout, a part at a time. Threads work a few parts ahead."""
        parts, seen, total = self.manifest.tables.get("weights", []), set[int](), 0

        # Rounding can tip a boosted tree, so a ranker keeps the packing with which it was trained.
        released = self.manifest.ranker and self.manifest.code_version == "0.2.0"
        packing = Packing(room=6, palettes=False) if released else Packing()

        def lay(part: Part) -> LayoutPart:
            return lay_out(tree, self.weights(part), self.manifest.features, packing)

        with ThreadPoolExecutor(threads) as pool:
            ahead = deque(pool.submit(lay, part) for part in parts[: 2 * threads])
            for number, part in enumerate(parts, len(ahead)):
                piece, before = ahead.popleft().result(), len(seen)
                ahead.extend(pool.submit(lay, later) for later in parts[number : number + 1])
                seen.update(piece.families.tolist())
                if len(seen) != before + len(piece.families):
                    raise self.damaged(f"in {part.path}, a family's weights are not together")
                total += piece.weights
                yield piece
        if total != self.manifest.weights:
            raise self.damaged(f"it has {total} weights instead of {self.manifest.weights}")

    def columns(self, name: str, types: dict[str, pa.DataType]) -> dict[str, Array]:
        """These columns of numbers from a table. Only one part at a time is held twice."""
        found: dict[str, list[Array]] = {column: [] for column in types}
        for part in self._parts(name):
            table = self._part(name, part)
            self._check_columns(table, types, part.path)
            for column, pieces in found.items():
                pieces.append(_column(table, column))
        return {column: np.concatenate(found.pop(column)) for column in types}

    def strings(self, name: str, column: str) -> list[str]:
        table = self._whole(name)
        return table[column].to_pylist() if column in table.column_names else []

    def _parts(self, name: str) -> list[Part]:
        if not self.manifest.tables.get(name):
            raise self.damaged(f"{MANIFEST} names no {name} table")
        return self.manifest.tables[name]

    def _whole(self, name: str, position: str | None = None, rows: int = 0) -> pa.Table:
        try:
            table = pa.concat_tables(self._part(name, part) for part in self._parts(name))
        except pa.ArrowException:
            raise self.damaged(f"the parts of its {name} table differ in their columns") from None
        if position and (len(table) != rows or (_column(table, position) != np.arange(rows)).any()):
            raise self.damaged(f"its {name} table does not have rows 0 to {rows - 1} in order")
        return table

    def _part(self, name: str, part: Part, only: dict[str, pa.DataType] | None = None) -> pa.Table:
        columns = only or COLUMNS.get(name, {})
        try:
            file = pq.ParquetFile(pa.BufferReader(self._content(part)))
            table = file.read(list(columns), False) if name == "weights" else file.read()
        except (pa.ArrowException, OSError) as error:
            raise self.damaged(f"{part.path} is not valid Parquet ({error})") from None
        self._check_columns(table, columns, part.path)
        return table

    def _check_columns(self, table: pa.Table, columns: dict[str, pa.DataType], where: str) -> None:
        for name, kind in columns.items():
            if name not in table.column_names or table[name].type != kind or table[name].null_count:
                raise self.damaged(f"{where} has no complete {kind} column {name}")

    def _content(self, part: Part) -> bytes:
        try:
            content = (self.path / part.path).read_bytes()
        except OSError as error:
            cause = f"cannot read {part.path}: {error.strerror}"
            raise self.damaged(f"{cause}; if it was trained anew, load it again") from None
        if len(content) != part.size or zlib.crc32(content) != part.crc32:
            raise self.damaged(f"{part.path} is cut short or changed")
        return content

    def _finite(self, table: pa.Table, name: str) -> Array:
        values = _column(table, name)
        if not np.isfinite(values).all():
            raise self.damaged(f"a value of {name} is not finite")
        return values

    def damaged(self, cause: str) -> ModelError:
        return ModelError(f"model {self.path} is damaged: {cause}")


def _column(table: pa.Table, name: str) -> Array:
    column = table[name].combine_chunks()
    return to_numpy(column, _DTYPES[column.type])
