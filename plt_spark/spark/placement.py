"""Shuffle keys that give each group a partition of its own.

Spark sends an int key to partition murmur3(key) mod n, so keys 0 to n - 1 would collide, and
leave some tasks with several groups and others with none.
"""

from __future__ import annotations

import numpy as np

from plt_spark.core.sparse import Array


def spark_hash(keys: Array) -> Array:
    """Spark SQL's `hash` of int32 keys: Murmur3 x86-32 with seed 42."""

    def rotate(x: Array, bits: int) -> Array:
        return x << np.uint32(bits) | x >> np.uint32(32 - bits)

    k = rotate(keys.astype(np.uint32) * np.uint32(0xCC9E2D51), 15) * np.uint32(0x1B873593)
    h = (rotate(k ^ np.uint32(42), 13) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    h = (h ^ h >> np.uint32(16)) * np.uint32(0x85EBCA6B)
    h = (h ^ h >> np.uint32(13)) * np.uint32(0xC2B2AE35)
    return (h ^ h >> np.uint32(16)).view(np.int32)


def keys_for(partitions: int) -> Array:
    """`keys[i]` lands in partition i."""
    tried = 16 * partitions
    while True:
        found, keys = np.unique(spark_hash(np.arange(tried)) % partitions, return_index=True)
        if len(found) == partitions:
            return keys.astype(np.int32)
        tried *= 4
