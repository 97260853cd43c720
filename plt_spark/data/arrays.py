"""Between Arrow and NumPy through buffers, because `pa.array` and `to_numpy` import pandas."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from plt_spark.core.sparse import Array, offsets


def is_string(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return is_string(kind.value_type)
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def to_arrow(values: Array) -> pa.Array:
    """A NumPy array of numbers or booleans as an Arrow array."""
    stored = np.packbits(values, bitorder="little") if values.dtype == bool else values
    buffer = pa.py_buffer(np.ascontiguousarray(stored))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numpy(array: pa.Array, dtype: type) -> Array:
    """A writable copy of an Arrow array that has this dtype and no nulls."""
    if not len(array):
        return np.empty(0, dtype)
    start = array.offset * np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array), start).copy()


def lists_of(indptr: Array, items: pa.Array) -> pa.Array:
    """A large_list array with these int64 offsets."""
    return pa.LargeListArray.from_arrays(to_arrow(indptr), items)


def strings_of(indptr: Array, data: Array | bytes) -> pa.Array:
    """A large_string array over UTF-8 `data` with these int64 offsets."""
    buffers = [None, pa.py_buffer(indptr), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(indptr) - 1, buffers)


def string_array(texts: Iterable[str]) -> pa.Array:
    """Python strings as a large_string array."""
    encoded = [text.encode(errors="replace") for text in texts]
    return strings_of(offsets(np.fromiter(map(len, encoded), np.int64)), b"".join(encoded))


def as_strings(values: pa.Array) -> pa.Array:
    """The values as a large_string array, in which null is empty."""
    if values.type != pa.large_string():
        values = values.cast(pa.large_string())
    return values.fill_null("") if values.null_count else values


def string_bytes(strings: pa.Array) -> tuple[Array, Array]:
    """Writable copies of a string array's int64 offsets, from 0, and its bytes. Null is empty."""
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.cast(pa.large_string()).combine_chunks()
    strings = as_strings(strings)
    if not len(strings):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, starts, data = strings.buffers()
    indptr = np.frombuffer(starts, np.int64, len(strings) + 1, 8 * strings.offset)
    return indptr - indptr[0], np.frombuffer(data or b"", np.uint8)[indptr[0] : indptr[-1]].copy()


def to_mask(array: pa.Array) -> Array:
    """A boolean Arrow array with no nulls, in NumPy."""
    return to_numpy(array.cast(pa.uint8()), np.uint8).view(np.bool_)


def unpack_lists(lists: pa.Array) -> tuple[Array, pa.Array]:
    """The int64 offsets and the items of any list array. A null list is empty."""
    if pa.types.is_fixed_size_list(lists.type):
        lists = lists.cast(pa.large_list(lists.type.value_type))
    lengths = lists.value_lengths()
    if lengths.null_count:
        lengths = lengths.fill_null(0)
    return offsets(to_numpy(lengths.cast(pa.int64()), np.int64)), lists.flatten()


def keep_items(indptr: Array, items: pa.Array, keep: Array) -> tuple[Array, pa.Array]:
    """The same lists with only the items where `keep` is true."""
    if keep.all():
        return indptr, items
    return offsets(keep)[indptr], items.take(to_arrow(np.flatnonzero(keep)))
