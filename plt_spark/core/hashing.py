"""Hashes of keys and rows, and a table from 64-bit keys to dense positions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from plt_spark.core.simd import at, prefetch
from plt_spark.core.sparse import Array, Csr, Lists, run_starts
from plt_spark.runtime.jit import inline, kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inline
def mix(value: Any) -> Any:
    """SplitMix64's step: a bijection on uint64 whose every bit depends on every input bit."""
    z = np.uint64(value) + _GOLDEN
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inline
def shuffle(items: Array, seed: Any) -> None:
    """Fisher-Yates in place."""
    state = mix(seed)
    for i in range(len(items) - 1, 0, -1):
        state += _GOLDEN
        j = np.int64(((mix(state) >> np.uint64(32)) * np.uint64(i + 1)) >> np.uint64(32))
        items[i], items[j] = items[j], items[i]


def derive_seed(*parts: int) -> int:
    """One non-negative int64 seed from several integers."""
    seed = 0
    for part in parts:
        seed = ((seed ^ int(part)) * 0x2545F4914F6CDD1D + 0x9E3779B9) % 2**63
        seed ^= seed >> 29
    return seed


@kernel
def uniform(keys: Array, seed: int) -> Array:
    """A number in [0, 1) for each int64 key, independent from seed to seed."""
    out = np.empty(len(keys), np.float64)
    salt = mix(seed)
    for i in range(len(keys)):
        out[i] = np.float64(mix(np.uint64(keys[i]) ^ salt) >> np.uint64(11)) / 2.0**53
    return out


def hash_rows(x: Csr, labels: Lists) -> Array:
    """An int64 for each row, from its features in order and its int64 label keys in any order."""
    return _hash_rows(x.indptr, x.indices, x.values.view(np.uint32), labels)


@kernel
def _hash_rows(indptr: Array, keys: Array, bits: Array, labels: Lists) -> Array:
    out = np.empty(len(indptr) - 1, np.int64)
    for row in range(len(out)):
        total = np.uint64(0)
        for i in range(labels.indptr[row], labels.indptr[row + 1]):
            total += mix(labels.items[i])
        for i in range(indptr[row], indptr[row + 1]):
            total = total * _GOLDEN + mix(mix(keys[i]) ^ np.uint64(bits[i]))
        out[row] = np.int64(mix(total))
    return out


def merge_repeats(hashes: Array, counts: Array) -> tuple[Array, Array]:
    """One position for each distinct hash, in hash order, and the summed counts."""
    order = np.argsort(hashes)
    starts = run_starts(hashes[order])[:-1]
    return order[starts], np.add.reduceat(counts[order], starts) if len(order) else counts


class KeyIndex(NamedTuple):
    """Open addressing from non-negative keys to their positions in a list."""

    slots: Array  # int64 pairs (key, position); key -1 marks a free slot

    @staticmethod
    def of(keys: Array) -> KeyIndex:
        slots = np.full(2 << (2 * len(keys)).bit_length(), -1, np.int64)
        _insert(slots, np.array(keys, np.int64))
        return KeyIndex(slots)

    def find(self, keys: Array) -> Array:
        """The int32 position of each key, or -1."""
        return _find(self.slots, keys)


@inline
def _home(slots: Array, key: int) -> Any:
    return np.int64((np.uint64(key) * _GOLDEN) >> np.uint64(24)) & (len(slots) - 2)


@inline
def _slot_of(slots: Array, key: int) -> int:
    slot = _home(slots, key)
    while at(slots, slot) != key and at(slots, slot) != -1:
        slot = (slot + 2) & (len(slots) - 2)
    return slot


@kernel
def _insert(slots: Array, keys: Array) -> None:
    for position in range(len(keys)):
        slot = _slot_of(slots, keys[position])
        slots[slot], slots[slot + 1] = keys[position], position


@kernel
def _find(slots: Array, keys: Array) -> Array:
    out = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        prefetch(slots, _home(slots, keys[min(i + 16, len(keys) - 1)]))
        out[i] = at(slots, _slot_of(slots, keys[i]) + 1)
    return out
