"""The model's feature space: which input features it knows, and how rows are weighted in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plt_spark.core.hashing import KeyIndex
from plt_spark.core.jit import kernel
from plt_spark.core.sparse import Array, Csr

_NO_IDF = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """Feature j is the input's column, or the hashed term, `keys[j]`. Frequent ones come first."""

    keys: Array  # int64
    idf: Array | None  # float32, for text
    normalize: bool

    @cached_property
    def _index(self) -> KeyIndex:
        return KeyIndex.of(self.keys)

    def __getstate__(self) -> dict[str, object]:
        return {"keys": self.keys, "idf": self.idf, "normalize": self.normalize}

    def encode(self, raw: Csr) -> Csr:
        """Renumber and scale rows of values, or of term counts. Unknown features are dropped."""
        found = self._index.find(raw.indices)
        idf = _NO_IDF if self.idf is None else self.idf
        return Csr(*_encode(raw, found, idf, self.normalize))

    def count_unknown(self, raw: Csr) -> int:
        """How many of the stored values `encode` drops."""
        return int((self._index.find(raw.indices) < 0).sum())


def inverse_document_frequency(rows_with_term: Array, rows: int) -> Array:
    """The smoothed form, ln((1 + N) / (1 + n)) + 1."""
    return (np.log((1 + rows) / (1 + rows_with_term)) + 1).astype(np.float32)


@kernel
def _encode(raw: Csr, found: Array, idf: Array, normalize: bool) -> tuple[Array, Array, Array]:
    """Text has two blocks, words and characters, told apart by the key's lowest bit.

    Each block that a row has gets the same length. `found` is compacted in place.
    """
    indptr = np.zeros(len(raw.indptr), np.int64)
    values = np.empty(len(found), np.float32)
    text, end = len(idf) > 0, 0
    for row in range(len(indptr) - 1):
        words = characters = 0.0
        for i in range(raw.indptr[row], raw.indptr[row + 1]):
            if found[i] >= 0:
                value = np.float64(raw.values[i])
                if text:
                    value = idf[found[i]] * (1.0 + np.log(value) if value > 1 else 1.0)
                values[i] = value
                if text and raw.indices[i] & 1:
                    characters += value * value
                else:
                    words += value * value
        blocks = 2 if words > 0 and characters > 0 else 1
        word_scale = 1 / np.sqrt(words * blocks) if normalize and words > 0 else 1.0
        character_scale = 1 / np.sqrt(characters * blocks) if normalize and characters > 0 else 1.0
        for i in range(raw.indptr[row], raw.indptr[row + 1]):
            if found[i] >= 0:
                scale = character_scale if text and raw.indices[i] & 1 else word_scale
                found[end], values[end] = found[i], values[i] * scale
                end += 1
        indptr[row + 1] = end
    return indptr, found[:end], values[:end]
