"""Handing freed memory back to the system between tasks."""

import ctypes

import pyarrow as pa

_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)  # glibc only


def release_memory() -> None:
    """Allocators keep what one stage freed, though the next stage's arrays rarely fit into it."""
    pa.default_memory_pool().release_unused()
    if _TRIM is not None:
        _TRIM(0)
