"""The model's tables, from arrays to Arrow. docs/model-format.md describes them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from plt_spark.core.metrics.decisions import Decisions
from plt_spark.core.solver.family import Weights
from plt_spark.core.sparse import Array
from plt_spark.core.tree.structure import Tree
from plt_spark.data.arrays import string_array, to_arrow, to_numpy
from plt_spark.features.space import FeatureSpace
from plt_spark.vocabulary.identity import Alias

if TYPE_CHECKING:
    from plt_spark.vocabulary.vocabulary import Vocabulary

_INT, _LONG, _FLOAT, _DOUBLE = pa.int32(), pa.int64(), pa.float32(), pa.float64()

# The columns that loading reads, by table. `labels.label` is int64 or string.
COLUMNS: dict[str, dict[str, pa.DataType]] = {
    "tree": {"node": _INT, "parent": _INT, "label_index": _INT, "intercept": _FLOAT},
    "labels": {"label_index": _INT, "rows": _LONG},
    "features": {"feature": _INT, "key": _LONG},
    "weights": {"node": _INT, "feature": _INT, "weight": _FLOAT},
    "calibration": {"score": _DOUBLE, "probability": _DOUBLE},
    "thresholds": {"label_index": _INT, "threshold": _FLOAT},
}
NAME_KINDS = ("name", "synonym", "hidden")
WEIGHTS_DDL = "tree int, node int, feature int, weight float"
_WORTH_SPLITTING = 20_000  # weights


@dataclass(frozen=True)
class Labels:
    """The labels in model order."""

    values: pa.Array  # int64 or large_string
    counts: Array  # int64: training rows with the label
    names: pa.Array | None = None  # large_string, null where a label has no name
    aliases: Mapping[str, Alias] = field(default_factory=dict)


def tree_table(tree: Tree, intercepts: Array, rows: Array) -> pa.Table:
    return _table(
        tree=tree.tree_of,
        node=_positions(tree.nodes),
        parent=tree.parent,
        depth=tree.depth,
        label_index=tree.label,
        intercept=intercepts.astype(np.float32),
        rows=rows.astype(np.int64),
    )


def labels_table(labels: Labels) -> pa.Table:
    named = {} if labels.names is None else {"name": labels.names}
    index = _positions(len(labels.values))
    return _table(label_index=index, label=labels.values, rows=labels.counts, **named)


def vocabulary_tables(vocabulary: Vocabulary) -> dict[str, pa.Table]:
    """The aliases, which loading reads, and what else is known of labels, which it does not."""
    aliases = [(text, *alias) for text, alias in vocabulary.aliases.items()]
    facts = [
        (label, NAME_KINDS[name.kind], name.language, name.text)
        for label, names in vocabulary.names.items()
        if len(names) > 1 or names[0].kind or names[0].language  # or else `labels` has it all
        for name in names
    ]
    facts += [(x, "parent", "", p) for x, parents in vocabulary.parents.items() for p in parents]
    tables: dict[str, tuple[tuple[str, ...], Sequence[tuple[str, ...]]]] = {
        "aliases": (("alias", "kind", "label"), aliases),
        "vocabulary": (("label", "kind", "language", "value"), facts),
    }
    return {
        name: _table(**dict(zip(columns, map(string_array, zip(*rows, strict=True)), strict=True)))
        for name, (columns, rows) in tables.items()
        if rows
    }


def features_table(space: FeatureSpace, rows: Array) -> pa.Table:
    """`rows` has how many rows had each feature. With a NaN, they are not known."""
    each = {"idf": space.idf, "mean": space.mean, "deviation": space.deviation}
    each["rows"] = None if np.isnan(rows).any() else rows.astype(np.int64)
    present = {name: values for name, values in each.items() if values is not None}
    return _table(feature=_positions(len(space.keys)), key=space.keys, **present)


def weights_table(weights: Weights, tree: Array) -> pa.Table:
    return _table(tree=tree, node=weights.node, feature=weights.feature, weight=weights.weight)


def row_groups(table: pa.Table) -> list[pa.Table]:
    """A table in the pieces in which it is smallest on disk.

    Parquet packs a dictionary's codes across bytes, where zstd cannot shorten the common ones. So
    the 16 most common weights get a row group of their own, in which a byte holds two whole codes.
    """
    if not {"node", "weight"} <= set(table.column_names) or len(table) < _WORTH_SPLITTING:
        return [table]
    halves = to_numpy(table["weight"].combine_chunks(), np.float32).view(np.uint32) >> 16
    values, counts = np.unique(halves[::31], return_counts=True)
    is_common = np.zeros(1 << 16, bool)
    is_common[values[np.argsort(-counts, kind="stable")[:16]]] = True
    common = is_common.take(halves)
    if not 0.9 * len(table) < np.count_nonzero(common) < len(table):
        return [table]
    return [table.filter(to_arrow(chosen)) for chosen in (common, ~common)]


def decision_tables(decisions: Decisions) -> dict[str, pa.Table]:
    tables = {}
    if (knots := decisions.calibration) is not None:
        tables["calibration"] = _table(score=knots.scores, probability=knots.probabilities)
    if (each := decisions.label_thresholds) is not None:
        index = _positions(len(each))
        tables["thresholds"] = _table(label_index=index, threshold=each.astype(np.float32))
    return tables


def _positions(count: int) -> Array:
    return np.arange(count, dtype=np.int32)


def _table(**columns: Array | pa.Array) -> pa.Table:
    arrays = [to_arrow(c) if isinstance(c, np.ndarray) else c for c in columns.values()]
    fields = [pa.field(n, a.type, a.null_count > 0) for n, a in zip(columns, arrays, strict=True)]
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))
