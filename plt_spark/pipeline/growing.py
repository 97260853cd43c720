"""Choosing the tree: by k-means alone, from a taxonomy, or from an earlier model's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.sparse import Array
from plt_spark.core.taxonomy import from_taxonomy
from plt_spark.core.tree import Tree
from plt_spark.errors import InputError
from plt_spark.pipeline.clustering import split_wide_nodes
from plt_spark.pipeline.embedding import Job, place_strays
from plt_spark.pipeline.events import Events, Fact, Notice

_SLACK = 1.5  # an old family is split once it is this many times wider than a new one may be


class OldTree(NamedTuple):
    tree: Tree
    label_keys: Array


def grow_tree(
    job: Job, taxonomy: Sequence[tuple[str, str]] | None, old: OldTree | None, events: Events
) -> Tree:
    settings, labels = job.settings, len(job.census.label_rows)
    widest, tree = max(job.shape), None
    if taxonomy is not None:
        tree = _from_taxonomy(job, taxonomy, events)
    elif old is not None and (tree := _from_old_tree(job, old, events)) is not None:
        widest = int(_SLACK * widest)
    if tree is None:
        return split_wide_nodes(job, Tree.flat(labels, settings.trees), job.shape.max_leaves)
    strays = np.setdiff1d(np.arange(labels), tree.label)
    events(Fact("placed_labels", len(strays)))
    if len(strays):
        events(Notice(f"placing {len(strays):,} labels that the given tree lacks"))
        tree = place_strays(job, tree, strays)
    return split_wide_nodes(job, tree, widest)


def _from_taxonomy(job: Job, edges: Sequence[tuple[str, str]], events: Events) -> Tree:
    labels = job.census.labels.values.cast(pa.large_string()).to_pylist()
    tree, dropped = from_taxonomy(edges, labels, job.settings.trees)
    if tree is None:
        raise InputError(f"the taxonomy names none of the data's labels, such as {labels[0]!r}")
    if dropped:
        child, parent = dropped[0]
        text = f"dropped {len(dropped):,} second parents from the taxonomy, such as {parent!r} of "
        events(Notice(f"{text}{child!r}; a child keeps the first parent listed", warning=True))
    return tree


def _from_old_tree(job: Job, old: OldTree, events: Events) -> Tree | None:
    """The old tree less its vanished labels, or None if a new one must be built."""
    keys = job.census.encoder.label_keys
    position = np.append(KeyIndex.of(keys).find(old.label_keys), -1)
    new = 1 - (position >= 0).sum() / len(keys)
    if old.tree.trees != job.settings.trees:
        reason = f"the old model has {old.tree.trees} trees, and trees={job.settings.trees}"
    elif new > job.settings.tree.max_new_labels or new == 1:
        reason = f"{new:.0%} of the labels are new, more than tree.max_new_labels allows"
    else:
        return Tree.from_parents(old.tree.parent, position[old.tree.label])
    events(Notice(f"building a new tree: {reason}"))
    return None
