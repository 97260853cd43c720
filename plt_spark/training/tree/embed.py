"""Embedding: an item is the sum of its rows, cut to its largest features.

An item is a label, or a set of labels such as those under a node. Rows are shuffled to their
items' tasks, and the embeddings stay on executors.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from plt_spark.core.hashing import KeyIndex, derive_seed, uniform
from plt_spark.core.ranker.products import empty
from plt_spark.core.sparse import (
    Array,
    Csr,
    Lists,
    group_by,
    offsets,
    row_of_each,
    run_starts,
    stack,
)
from plt_spark.core.tree.assign import positive_nodes
from plt_spark.core.tree.embeddings import reweighted, sum_rows
from plt_spark.core.tree.structure import Tree
from plt_spark.engine.cells import Cell, cell, joined
from plt_spark.engine.flow import Flow, StageOutput, group, stored
from plt_spark.features.space import FeatureSpace, inverse_document_frequency
from plt_spark.features.spec import InputSpec
from plt_spark.training.job import Job
from plt_spark.training.routing import Numbering, gather, scatter, writable

_SMALLEST_TASK = 2_000_000  # stored values
_COUNTED_ITEMS = 20_000  # enough to tell a common feature from a rare one
_POSITIVE = 2**63 - 1


class Embeddings(NamedTuple):
    stage: StageOutput
    sizes: Array  # the stored values of each item's embedding

    @property
    def flow(self) -> Flow:
        return stored(self.stage, "embeddings")

    def stressing_rare_features(self, width: int, power: float) -> Flow:
        """`flow`, with each feature multiplied by a power of its IDF among the embeddings.

        A common word adds up over a label's rows, and outweighs the rarer ones that tell what the
        label is about. K-means would then group labels by frequency or language, not by topic.
        """
        if not power:
            return self.flow
        counts, items = np.zeros(width, np.int32), 0
        for c in self.stage.cells("counts"):
            counts[c.arrays["features"]] += c.arrays["counts"]
            items += int(c.arrays["items"])
        return self.flow.map(partial(reweight, inverse_document_frequency(counts, items) ** power))


def embed(
    job: Job,
    items_of_label: Lists,
    items: int,
    rows: int,
    keep: int,
    name: str,
    by_labels: bool = False,
) -> Embeddings:
    """Embed each item from a sample of about `rows` of its rows. The result stays on executors.

    With `by_labels`, a row's labels stand for its features.
    """
    dataset, label = job.dataset, row_of_each(items_of_label.indptr)
    own_rows, own_stored = (
        np.bincount(items_of_label.items, each[label], items)
        for each in (dataset.label_rows, dataset.label_stored + 4 * dataset.label_rows)
    )
    share = np.minimum(
        rows / np.maximum(own_rows, 1), job.task_values / 2 / np.maximum(own_stored, 1)
    )
    share = np.minimum(share, 1)
    before = np.cumsum(own_stored * share)
    per_task = max(before[-1] / (2 * job.settings.plan_cores) + 1, _SMALLEST_TASK)
    task = (before // min(per_task, job.task_values)).astype(np.int32)
    seed = derive_seed(job.settings.seed, 1)
    always = dataset.label_hash[dataset.label_rows > rows]
    numbering, flows = dataset.numbering, dataset.batches
    if by_labels:
        space = FeatureSpace(numbering.label_keys, None, False, InputSpec.of_form("features"))
        numbering = replace(numbering, space=space)
        flows = [f.map(labels_as_features) for f in flows]
    route = partial(
        route_to_items, numbering, items_of_label, share.astype(np.float32), always, task, seed
    )
    sums = partial(embed_items, len(numbering.space.keys), keep, _COUNTED_ITEMS / items)
    stage = job.engine.keep(group([f.map(route) for f in flows], int(task[-1]) + 1, sums), name)
    sizes = np.zeros(items, np.int64)
    for c in stage.cells("sizes"):
        sizes[c.arrays["items"]] = c.arrays["sizes"]
    return Embeddings(stage, sizes)


def labels_as_features(batch: Cell) -> Iterator[Cell]:
    indptr, keys = batch.arrays["label_indptr"], batch.arrays["labels"]
    x = Csr(indptr, keys, np.ones(len(keys), np.float32))
    yield batch._replace(arrays=batch.arrays | x._asdict())


def items_on_paths(tree: Tree, item_of_node: Array, labels: int) -> Lists:
    """For each label, the distinct items among its leaves and their ancestors; -1 is no item."""
    nodes = positive_nodes(tree, Lists(np.arange(labels + 1), np.arange(labels, dtype=np.int32)))
    label, item = row_of_each(nodes.indptr), item_of_node[nodes.items]
    pairs = np.sort((label.astype(np.int64) << 32 | item)[item >= 0])
    pairs = pairs[run_starts(pairs)[:-1]]
    indptr = offsets(np.bincount(pairs >> 32, minlength=labels))
    return Lists(indptr, (pairs & 0xFFFFFFFF).astype(np.int32))


def route_to_items(
    numbering: Numbering,
    items_of_label: Lists,
    share: Array,  # float32: the share of its rows that each item gets
    always: Array,  # hashes of rows in every sample, since a label's rows may all be a few repeats
    task: Array,  # int32, for each item
    seed: int,
    batch: Cell,
) -> Iterator[Cell]:
    """Send each row to the items of its labels. A frequent item gets a sample of its rows."""
    labels = numbering.labels(batch)
    items = items_of_label.take(labels.items)
    row, item = row_of_each(labels.indptr)[row_of_each(items.indptr)], items.items
    sampled = uniform(batch.arrays["hash"][row] + item, seed) < share[item]
    sampled |= (KeyIndex.of(always & _POSITIVE).find(batch.arrays["hash"] & _POSITIVE) >= 0)[row]
    row, item = row[sampled], item[sampled]
    yield from scatter(batch, numbering, task[item], row, target=item)


def embed_items(
    width: int,
    keep: int,
    counted: float,  # the share of items whose features are counted
    key: int,
    cells: list[Cell],
) -> Iterator[Cell]:
    """Sum each item's rows. An item that no row reached is left out."""
    rows = gather(cells, "target")
    by_item = group_by(rows.columns["target"], 0)
    items = np.flatnonzero(np.diff(by_item.indptr)).astype(np.int32)
    groups = Lists(by_item.indptr[run_starts(by_item.indptr)[:-1]], rows.row.take(by_item.items))
    sums = sum_rows(rows.x, rows.repeats * rows.weights, groups, width, keep, unit=True)
    yield cell("embeddings", part=key, **sums._asdict(), items=items)
    yield cell("sizes", items=items, sizes=np.diff(sums.indptr))
    sample = sums.take(np.flatnonzero(uniform(items.astype(np.int64), 0) < counted))
    counts = np.bincount(sample.indices).astype(np.int32)
    features = np.flatnonzero(counts).astype(np.int32)
    yield cell("counts", features=features, counts=counts[features], items=sample.rows)


def reweight(
    factors: Array,  # float32, for each feature
    batch: Cell,
) -> Iterator[Cell]:
    x = reweighted(writable(batch.csr()), np.require(factors, requirements="W"))
    yield batch._replace(arrays=batch.arrays | x._asdict())


def embeddings_for(cells: list[Cell], name: str, count: int) -> Csr:
    """Rows 0 to `count`, as the cells' array `name` numbers them. Absent ones are empty.

    Empties `cells`, so that their memory is freed.
    """
    every = stack([empty(1), *(c.csr() for c in cells)])
    source = np.zeros(count, np.int64)
    if cells:
        source[joined(cells, name)] = np.arange(1, every.rows)
    cells.clear()
    return every.take(source)
