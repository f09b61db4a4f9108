"""Captures a function with the values that its variables have now.

A partition may be computed long after its transformation was declared, and must come out as it
would have then. So the function gets copies of the globals, closure values and defaults that it
reads, and so do the user's functions that it reaches. It shares what cannot change, what cannot be
copied, and what it writes to itself, since a copy would swallow the write.
"""

from __future__ import annotations

import inspect
import io
import pickle
import re
import sys
import weakref
from collections import deque
from functools import lru_cache
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from ._code import is_users, uses

if TYPE_CHECKING:
    from collections.abc import Iterable

T = TypeVar("T")

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_CONTAINERS = (list, dict, set, deque, bytearray)
_WRITES = frozenset({"add", "append", "appendleft", "extend", "insert", "setdefault", "update"})
_SHARED_LIBRARIES = frozenset({"blockd", "pyarrow", "duckdb", "_duckdb"})

# pandas finds `@limit` among its caller's globals, and DuckDB finds the tables of a query there.
_QUERY = re.compile(r"@\w|\b(?:select|from|join)\s", re.IGNORECASE)
_MAX_QUERY_CHARS = 1 << 16

# The latest copy of each large array, by the original's id, so that a loop copies it only once.
_MIN_REUSED_BYTES = 1 << 20
_copies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def capture(function: T) -> T:
    call = inspect.getattr_static(type(function), "__call__", None)
    is_own = type(call) is FunctionType and is_users(call.__code__.co_filename)
    captured: T = _Capture().value(MethodType(call, function) if is_own else function)
    return captured


class _Capture:
    def __init__(self) -> None:
        # Each original stays beside its copy, so that its id is not used again.
        self._made: dict[int, tuple[object, Any]] = {}

    def value(self, value: Any) -> Any:
        if type(value) in _ATOMS:
            return value
        if id(value) not in self._made:
            copy = self.special(value)
            self._made[id(value)] = value, self._pickled(value) if copy is None else copy
        return self._made[id(value)][1]

    def special(self, value: Any) -> Any:
        """Its stand-in, or None if it is to be pickled."""
        cls = type(value)
        if id(value) in self._made:
            return self._made[id(value)][1]
        if cls is FunctionType:
            return self._function(value)
        if cls is MethodType:
            return self._method(value)
        library = cls.__module__.partition(".")[0]
        if library in _SHARED_LIBRARIES or isinstance(value, type | ModuleType):
            return value
        if cls is BuiltinFunctionType and isinstance(value.__self__, ModuleType | None):
            return value
        if library == "polars" and hasattr(value, "clone"):
            return value.clone()
        if library == "numpy" and isinstance(value, sys.modules["numpy"].ndarray):
            return _array(value)
        return None

    def _pickled(self, value: Any) -> Any:
        shared: list[object] = []
        try:
            _Pickler(stream := io.BytesIO(), self, shared).dump(value)
            stream.seek(0)
            return _Unpickler(stream, shared).load()
        except Exception:  # noqa: BLE001
            # A lock or a connection may refuse with any error. Its neighbours are still copied.
            self._made[id(value)] = value, value
            if type(value) is dict:
                return {key: self.value(item) for key, item in value.items()}
            return type(value)(map(self.value, value)) if type(value) in (list, tuple) else value

    def _method(self, method: MethodType) -> MethodType:
        return MethodType(self.value(method.__func__), self.value(method.__self__))

    def _function(self, function: FunctionType) -> FunctionType:
        code = function.__code__
        # A decorator's wrapper is a library's code around the user's.
        if not (is_users(code.co_filename) or hasattr(function, "__wrapped__")):
            return function
        used = uses(code)
        variables = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        cells = {
            name: cell if name in used.assigned else CellType() for name, cell in variables.items()
        }
        is_own = is_users(code.co_filename)
        namespace = dict(_dunders(function.__globals__)) if is_own else function.__globals__
        copy = FunctionType(code, namespace, function.__name__, None, tuple(cells.values()))
        copy.__qualname__ = function.__qualname__
        copy.__dict__.update(function.__dict__)
        self._made[id(function)] = function, copy

        def take(name: str, value: object) -> object:
            is_written = name in used.assigned or (
                isinstance(value, _CONTAINERS)
                and any((name, method) in used.attributes for method in _WRITES)
            )
            # A library's own state, such as a cache, is left as it is.
            return value if is_written or not (is_own or callable(value)) else self.value(value)

        copied = [cell for name, cell in cells.items() if cell is not variables[name]]
        for name, cell in variables.items():
            if cells[name] is not cell:
                try:
                    contents = cell.cell_contents
                except ValueError:
                    cells[name].cell_contents = _undefined(function, name)
                else:
                    cells[name].cell_contents = take(name, contents)
        if is_own:
            known = function.__globals__
            values = [*map(known.get, used.globals), *(cell.cell_contents for cell in copied)]
            queried = _queried(values) | _queried_by(code, function.__doc__)
            for name in (used.globals | queried) & known.keys():
                namespace[name] = take(name, known[name])
        copy.__defaults__ = function.__defaults__ and tuple(map(self.value, function.__defaults__))
        defaults = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: self.value(value) for name, value in defaults.items()}
        return copy


def _queried(values: Iterable[object]) -> set[str]:
    """The words of those that look like queries."""
    texts = (value for value in values if type(value) is str and len(value) <= _MAX_QUERY_CHARS)
    return {word for query in filter(_QUERY.search, texts) for word in re.findall(r"\w+", query)}


@lru_cache(maxsize=4096)
def _queried_by(code: CodeType, docstring: str | None = None) -> set[str]:
    nested = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return _queried(text for text in code.co_consts if text is not docstring).union(
        *map(_queried_by, nested)
    )


def _undefined(function: FunctionType, name: str) -> object:
    raise NameError(
        f"{function.__qualname__} uses {name!r}, which has no value yet. A function's variables "
        "are taken when its transformation is declared, so define it first."
    )


def _dunders(namespace: dict[str, Any]) -> list[tuple[str, Any]]:
    names = ("__builtins__", "__name__", "__package__", "__spec__", "__file__", "__loader__")
    return [(name, namespace[name]) for name in names if name in namespace]


def _array(array: Any) -> Any:
    import numpy as np

    if isinstance(array, np.memmap):
        return array
    if type(array) is not np.ndarray or array.dtype.hasobject:
        return None
    if array.nbytes < _MIN_REUSED_BYTES or not array.flags.c_contiguous:
        return array.copy(order="K")
    copy = _copies.get(id(array))
    if (
        copy is None
        or (copy.dtype, copy.shape) != (array.dtype, array.shape)
        or _differ(copy, array)
    ):
        copy = _copies[id(array)] = array.copy()
    return copy


def _differ(first: Any, second: Any) -> bool:
    first, second = first.reshape(-1).view("u1"), second.reshape(-1).view("u1")
    steps = range(0, len(first), _MIN_REUSED_BYTES)
    pieces = (slice(start, start + _MIN_REUSED_BYTES) for start in steps)
    return any((first[piece] != second[piece]).any() for piece in pieces)


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, capture: _Capture, shared: list[object]) -> None:
        super().__init__(stream, protocol=5)
        self._capture, self._shared = capture, shared

    def persistent_id(self, value: object) -> int | None:
        stand_in = None if type(value) in _ATOMS else self._capture.special(value)
        if stand_in is None:
            return None
        self._shared.append(stand_in)
        return len(self._shared) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, shared: list[object]) -> None:
        super().__init__(stream)
        self._shared = shared

    def persistent_load(self, number: int) -> object:
        return self._shared[number]
