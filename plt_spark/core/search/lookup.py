"""Single weights read back from the search layout, which `layout.py` describes."""

from __future__ import annotations

from typing import Any

import numpy as np

from plt_spark.core.search.layout import BUCKET, bucket_of, scramble, spills
from plt_spark.core.search.scoring import Nodes
from plt_spark.core.sparse import Array
from plt_spark.core.tree.structure import Tree
from plt_spark.runtime.jit import inline, kernel


def weights_of(nodes: Nodes, tree: Tree, wanted: Array, features: Array) -> Array:
    """The weight of each feature in each wanted node, as a (nodes, features) array."""
    family = tree.parent[wanted] + 1
    children = (wanted - tree.starts[family]).astype(np.int64)
    bits = _bits(nodes.words, nodes.spans[family], children, features.astype(np.int64))
    return bits.view(np.float32)


@kernel
def _bits(words: Array, spans: Array, children: Array, features: Array) -> Array:
    bits = np.zeros((len(children), len(features)), np.uint32)
    for i, child in enumerate(children):
        family, buckets = words[spans[i, 0] :], spans[i, 1]
        palette = BUCKET * buckets if spans[i, 4] else 0
        for j in range(len(features) if buckets else 0):
            payload = _payload(family, buckets, features[j])
            if payload:
                bits[i, j] = _child_bits(family, palette, payload, child) & 0xFFFF0000
    return bits


@inline
def _payload(family: Array, buckets: int, feature: int) -> Any:
    """0 if the family has no weight for the feature."""
    bucket = bucket_of(scramble(feature), buckets)
    while spills(family, BUCKET * bucket, feature):
        bucket = (bucket + 1) % buckets
    for slot in range(BUCKET * bucket, BUCKET * bucket + 8):
        if family[slot] == feature + 1:
            return np.int64(family[slot + 8])
    return np.int64(0)


@inline
def _child_bits(family: Array, palette: int, payload: int, child: int) -> Any:
    """A word whose upper half is the child's weight."""
    entry, offset, found = np.int64(payload), payload >> 2, np.int64(0)
    if payload & 3 == 2:
        return np.int64(family[offset + child // 2]) << (0 if child % 2 else 16)
    while True:
        if not payload & 1:
            entry, offset = np.int64(family[offset]), offset + 1
        if palette:
            for half in (entry & 0xFFFF, entry >> 16):
                found |= family[palette + (half >> 8)] if (half & 0xFF) >> 1 == child else 0
        elif (entry & 0xFFFF) >> 1 == child:
            found = entry
        if entry & 1:
            return found
