"""How kernels are compiled: serial, free of the GIL, and cached where a cache can be written."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` at its first call. Pass writable arrays: read-only ones compile again."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
    try:
        # A cached kernel would ignore NUMBA_BOUNDSCHECK.
        cache = not getattr(numba.config, "BOUNDSCHECK", False)
        return cast(F, numba.njit(cache=cache, **options)(function))
    except RuntimeError:  # numba found no folder to write to
        return cast(F, numba.njit(**options)(function))


def bind_types(compiled: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel for exactly these arguments' types, which skips working them out at every call."""
    return compiled.compile(tuple(map(numba.typeof, arguments)))


def inline(function: F) -> F:
    """Compile a small `function` into the kernels that call it."""
    return cast(F, numba.njit(nogil=True, error_model="numpy", inline="always")(function))
