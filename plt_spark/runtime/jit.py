"""How kernels are compiled: serial, free of the GIL, and once for each version of their source.

A version is the kernel's own source file, the files of the kernels that it can call, the constants
that they read, the argument types, the compiler and the CPU. numba's own cache is not used: it
misses an edit to a callee in another file, is keyed by path, ignores NUMBA_CACHE_DIR for a zip, and
numbers its files through an index that two processes can update at once.

Only this file uses numba's private interfaces. They are why pyproject.toml bounds its version.
"""

from __future__ import annotations

import hashlib
import inspect
import itertools
import logging
import pickle
import sys
import uuid
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, Literal, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import serialize, sigutils, types
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.extending import _Intrinsic, is_jitted

from plt_spark.runtime import kernel_cache

_COMPILER_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
_LIBRARIES = {"numba", "numpy", *sys.stdlib_module_names}  # their versions stand for their source
_SOURCES: dict[str, str] = {}  # each file's hash

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile `function` at its first call. Pass writable arrays: read-only ones compile again."""
    return _compiled(function, inline="never")


def inline(function: F) -> F:
    """Compile a small `function` into the kernels that call it."""
    return _compiled(function, inline="always")


def step(function: F) -> F:
    """Compile a `function` that only kernels call, and that makes and returns no array.

    It counts no references, which is most of the cost of a call with many arrays.
    """
    return _compiled(function, inline="never", _nrt=False, no_cpython_wrapper=True)


def bind_types(compiled: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel for exactly these arguments' types, which skips working them out at every call."""
    return compiled.compile(tuple(map(numba.typeof, arguments)))


def _compiled(function: F, inline: Literal["never", "always"], **options: Any) -> F:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = numba.njit(inline=inline, **options)(function)
    compiled._cache = KernelCache(compiled)  # where `cache=True` would put numba's own
    return cast(F, compiled)


class KernelCache(NullCache):
    """What numba asks before it compiles a kernel, and tells afterwards."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled
        if not numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
            _source_hash(compiled.py_func)  # now, since an upgrade may replace the file later

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)  # `refresh` would import the whole compiler, and SciPy
        name = self._file_name(sig, target_context.codegen())
        if (content := kernel_cache.read(name)) is not None:
            return CompileResult._rebuild(target_context, *pickle.loads(content))
        logging.getLogger("plt_spark.compiling").debug(name)
        for listener in kernel_cache.before_compiling:
            listener()
        # numba tells functions of one name apart by a count that starts at 1 in every process.
        # Code from several processes meets in this cache, so each counts from a place of its own.
        FunctionIdentity._unique_ids = itertools.count(uuid.uuid4().int >> 66)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # memory addresses, valid nowhere else
            kernel_cache.write(self._file_name(sig, cres.codegen), serialize.dumps(cres._reduce()))

    def _file_name(self, sig: Any, codegen: Any) -> str:
        arguments, result = sigutils.normalize_signature(sig)
        made_from = (
            [sys.implementation.cache_tag, getattr(sys, "abiflags", "")],
            [library.__version__ for library in (numba, llvmlite, np)],
            [getattr(numba.config, name, None) for name in _COMPILER_SETTINGS],
            codegen.magic_tuple(),
            list(_describe((self._compiled, *arguments, result), (), set())),
        )
        digest = hashlib.sha256(repr(made_from).encode()).hexdigest()[:32]
        return f"{self._compiled.py_func.__name__.strip('<>')}-{digest}.kernel"


def _describe(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[Any]:
    """All that `value` adds to the machine code of a function that mentions `names`."""
    if is_jitted(value):
        yield sorted(value.targetoptions.items())
        yield from _describe(value.py_func, names, seen)
    elif isinstance(value, _Intrinsic):
        yield _source_hash(value._defn)
    elif isinstance(value, FunctionType) and not _is_library(value.__module__):
        yield value.__module__, value.__qualname__, value.__code__.co_firstlineno
        if value not in seen:
            seen.add(value)
            yield from _describe_function(value, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
        if not _is_library(value.__name__) and (value, names) not in seen:
            seen.add((value, names))
            yield from _describe(_mentioned(vars(value), names), names, seen)
    elif isinstance(value, tuple | types.BaseTuple):
        yield len(value)
        items: Any = value
        for item in (getattr(value, "instance_class", type(value)), *items):
            yield from _describe(item, names, seen)
    elif isinstance(value, type):  # a named tuple's fields are compiled as positions
        yield value.__module__, value.__qualname__, getattr(value, "_fields", None)
        yield getattr(value, "_field_defaults", None)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    else:
        yield type(value).__name__, getattr(value, "__name__", None) or repr(value)


def _describe_function(function: FunctionType, seen: set[Any]) -> Iterator[Any]:
    names = tuple(_names_in(function.__code__))
    enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
    yield _source_hash(function)
    used = _mentioned(function.__globals__, names), enclosed, function.__defaults__
    yield from _describe(used, names, seen)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)


def _mentioned(namespace: dict[str, Any], names: tuple[str, ...]) -> tuple[Any, ...]:
    return tuple(namespace[name] for name in names if name in namespace)


def _is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def _source_hash(function: FunctionType) -> str:
    """The hash of the file that defines `function`, be it in a folder or a zip."""
    module = function.__globals__
    file = module.get("__file__") or function.__code__.co_filename
    if file not in _SOURCES:
        try:
            _SOURCES[file] = hashlib.sha256(module["__loader__"].get_data(file)).hexdigest()
        except (KeyError, AttributeError, OSError):  # typed at a prompt, so like no other
            return uuid.uuid4().hex
    return _SOURCES[file]
