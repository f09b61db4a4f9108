"""Turns any value into tokens that are equal for equal content, in any process."""

from __future__ import annotations

import copyreg
import enum
import gc
import io
import marshal
import os
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from functools import cached_property, lru_cache
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import TYPE_CHECKING, Any

from .._errors import Invalid
from .._native import hash_bytes
from .._store import Store
from . import data, packages
from .bytecode import digest, plan

if TYPE_CHECKING:
    from collections.abc import Callable, Collection

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})

_DEFINITIONS = (FunctionType, type, ModuleType)
_MAX_INLINE_BYTES = 4096

# A value of fewer tokens is spelled out each time, so it does not matter whether it is shared.
_MAX_REPEATED_TOKENS = 256

# These lead out of the process, or coordinate it. Their state is no input.
_HANDLE_PACKAGES = frozenset(
    {"_asyncio", "_queue", "_thread", "asyncio", "concurrent", "logging", "multiprocessing"}
    | {"queue", "socket", "ssl", "threading", "tqdm"}
)
_HANDLE_NAMES = re.compile(
    r"(Client|Connection|Cursor|\wPool|Redis|SparkSession|^sqlalchemy.*Engine)$"
)
_ADDRESS_ATTRIBUTES = ("url", "base_url", "dsn", "host", "port", "database", "project")


class Tokens(ABC):
    """Atoms stand for themselves, and a tuple starts anything else."""

    def __init__(self) -> None:
        self.out: list[object] = []
        self.marks: list[tuple[int, str]] = []
        """Where the tokens of each part of the key begin."""
        self.label = ""
        self.argument: str | None = None
        """Set while an argument is walked, in which nothing may be left out."""
        self.seen: dict[object, Any] = {}
        self.reached: list[object] = []
        """What it has come across more than once, or that stands in for a function."""
        self.untracked: tuple[str, ...] = ()
        self.unhashable = ""
        """Something that may change unseen, so that no result can be kept."""
        self.open_files: tuple[str, ...] = ()
        self.unfilled: set[tuple[int, str]] = set()
        """The cached properties that had no value before the call. To fill one is no change."""
        self.lazies: dict[int, tuple[object, object]] = {}
        """Polars' plans as they were before the call. Running one notes its types in it."""
        self.connections: tuple[object, ...] = ()
        """Those to SQLite and DuckDB."""

    def begin(self, label: str) -> None:
        self.label = label
        self.marks.append((len(self.out), label))

    def parts(self) -> dict[str, bytes]:
        """The digest of the tokens under each label."""
        tokens = defaultdict[str, list[object]](list)
        ends = [start for start, _ in self.marks[1:]] + [len(self.out)]
        for (start, label), end in zip(self.marks, ends, strict=True):
            tokens[label] += self.out[start:end]
        return {label: digest(part) for label, part in tokens.items() if part}

    def reaches(self, function: object) -> bool:
        """Whether anything that was walked refers to this cached function."""
        return any(value is function for value in self.reached)

    def value(self, value: Any) -> None:
        cls: Any = type(value)
        out = self.out
        if cls in ATOMS:
            is_long = cls is bytes and len(value) > _MAX_INLINE_BYTES
            out.append(("bytes", hash_bytes(value)) if is_long else value)
        elif (known := self.seen.get(id(value))) is not None:
            out.append(known[0])
            self.reached.append(value)
        elif issubclass(cls, _DEFINITIONS):
            self.definition(value)
        else:
            start = len(out)
            self.seen[id(value)] = ("again", start, len(self.seen)), value
            _handler(cls)(self, value)
            if len(out) - start < _MAX_REPEATED_TOKENS:
                del self.seen[id(value)]

    @abstractmethod
    def definition(self, value: Any) -> None:
        """Walks a function, a class or a module."""

    @abstractmethod
    def wrapper(self, value: Any) -> None:
        """Walks an object that a library has put in the place of a function."""

    def sequence(self, items: Collection[Any], kind: str = "") -> None:
        kind = kind or type(items).__name__
        if ATOMS.issuperset(map(type, items)):
            self.out.append((kind, tuple(items)))
        else:
            self.out.append((kind, len(items)))
            for item in tuple(items):
                self.value(item)

    def mapping(self, items: Any) -> None:
        """Its order counts, since the function can see it."""
        self.sequence(items.keys(), "keys")
        self.sequence(items.values(), "values")

    def unordered(self, items: Any) -> None:
        self.value(type(items))
        self.value(getattr(items, "__dict__", None))
        if ATOMS.issuperset(map(type, items)):
            self.out.append(("set", sorted(marshal.dumps(item, 2) for item in items)))
            return
        self.sequence(sorted(set(map(type, items)), key=repr))
        out, marks, seen, digests = self.out, self.marks, self.seen, []
        try:
            for item in items:
                self.out, self.marks, self.seen = [], [], dict(seen)
                self.value(item)
                digests.append(digest(self.out))
        finally:
            self.out, self.marks, self.seen = out, marks, seen
        out.append(("set", sorted(digests)))

    def described(self, value: Any, describe: Callable[[Any], object]) -> None:
        try:
            description = describe(value)
        except RecursionError:
            raise
        except Exception as cause:  # noqa: BLE001
            # An object may refuse with any error.
            self.opaque(value, f"it does not pickle ({cause})")
        else:
            self.out.append(("object",))
            self.value(type(value))
            self.value(description)

    def lazy(self, value: Any) -> None:
        def describe(value: Any) -> object:
            if id(value) not in self.lazies:
                self.lazies[id(value)] = data.lazy(value), value
            return self.lazies[id(value)][0]

        self.described(value, describe)

    def instance(self, value: Any, properties: list[str]) -> None:
        """Walks an object of the user's, whose class has these cached properties."""
        state = getattr(value, "__dict__", {})
        self.unfilled.update((id(value), name) for name in properties if name not in state)
        filled = [name for name in properties if (id(value), name) in self.unfilled]

        def describe(value: Any) -> object:
            parts: Any = _reduced(value)
            if len(parts) < 3 or type(parts[2]) is not dict:
                return parts
            return (
                *parts[:2],
                {k: v for k, v in parts[2].items() if k not in filled} or None,
                *parts[3:],
            )

        self.described(value, describe if filled else _reduced)

    def refuse(self, value: object, reason: str) -> None:
        if self.argument is not None:
            raise Invalid(
                f"cannot hash the argument {self.argument!r}, which is or holds a "
                f"{type(value).__qualname__}: {reason}. If the result does not depend on it, "
                f"write ignore=[{self.argument!r}]."
            )

    def opaque(self, value: object, reason: str) -> None:
        self.refuse(value, reason)
        self.out.append(("opaque",))
        self.unhashable = f"{self.label} is or holds a {type(value).__qualname__}, and {reason}"

    def handle(self, value: object) -> None:
        self.refuse(value, "it has no content to go by")
        self.out.append(("handle", type(value).__qualname__, _address(value)))
        self.untracked += (f"{self.label}: what is behind its {type(value).__qualname__}",)

    def connection(self, value: Any) -> None:
        self.refuse(value, "it is a connection")
        self.out.append(("connection",))
        self.connections += (value.connection if "Cursor" in type(value).__name__ else value,)

    def store(self, store: Store) -> None:
        self.seen["store",] = True
        self.out.append(("store", store.socket))

    def file(self, file: Any) -> None:
        name = getattr(file, "name", None)
        if isinstance(name, str) and not file.closed and file.readable() and os.path.isfile(name):
            self.opaque(file, "it is an open file")
        else:
            self.handle(file)


def _address(handle: object) -> list[str]:
    """What tells one server from another."""
    found = []
    for name in _ADDRESS_ATTRIBUTES:
        # A property may fail in any way.
        with suppress(Exception):
            value = getattr(handle, name)
            if type(value) in (str, int) or type(value).__name__ == "URL":
                found.append(str(value))
    return found


def _reduced(value: Any) -> object:
    """What pickle would keep of it."""
    reduce: Any = copyreg.dispatch_table.get(type(value))
    parts = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(parts, str):
        # A compiled function is only a name in its module. `np.frompyfunc` holds the user's.
        held = [it for it in gc.get_referents(value) if type(it) is FunctionType]
        return parts, sys.modules.get(getattr(value, "__module__", None) or ""), held
    return *parts[:3], *(items and list(items) for items in parts[3:5])


def _method(method: Any) -> object:
    owner = method.__self__
    name = getattr(method, "__func__", method.__name__)
    generators = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
    # `from random import random` is to count as `random.random` does.
    if any(owner is getattr(sys.modules.get(home), it, ...) for home, it in generators):
        return name, type(owner)
    if isinstance(owner, ModuleType | None):
        return name, owner, method.__module__
    return name, owner


_DESCRIBERS: tuple[tuple[Any, Callable[[Any], object]], ...] = (
    (MethodType | BuiltinFunctionType, _method),
    (staticmethod | classmethod, lambda method: method.__func__),
    (property, lambda it: (it.fget, it.fset, it.fdel)),
    (cached_property, lambda it: it.func),
    (GetSetDescriptorType | MemberDescriptorType, lambda it: it.__name__),
    (enum.Enum, lambda member: (member._name_, member._value_)),
    (ContextVar, lambda variable: (variable.name, variable.get(None))),
    (threading.local, vars),
    (CodeType, lambda code: plan(code).digest),
    (memoryview, lambda view: (view.format, view.shape, view.tobytes())),
    (type({}.keys()) | type({}.values()) | type({}.items()), list),
)


def _carrier(cls: type) -> Callable[[Any], object] | None:
    """These are from the packages of handles, but hold data."""
    match cls.__module__, cls.__name__:
        case ("concurrent.futures._base" | "_asyncio", "Future"):
            return lambda future: future.result() if future.done() else os.urandom(16)
        case ("multiprocessing.shared_memory", "SharedMemory"):
            return lambda memory: hash_bytes(memory.buf)
        case ("multiprocessing.sharedctypes", "SynchronizedArray"):
            return lambda array: hash_bytes(array.get_obj())
        case ("tqdm.std", "tqdm"):
            return lambda bar: bar.iterable
    return None


@lru_cache(maxsize=4096)
def _handler(cls: type) -> Callable[[Tokens, Any], None]:
    if cls in (list, tuple):
        return Tokens.sequence
    if cls in (dict, MappingProxyType):
        return Tokens.mapping
    if issubclass(cls, set | frozenset):
        return Tokens.unordered
    if issubclass(cls, (os._Environ, getattr(sys.modules.get("logging"), "Logger", ()))):
        # The variables that are read count instead, and a log is no input.
        return lambda tokens, _: tokens.out.append(("surroundings",))
    if issubclass(cls, Store):
        return Tokens.store
    sqlite, duckdb, polars = map(sys.modules.get, ("sqlite3", "duckdb", "polars"))
    if polars and issubclass(cls, polars.LazyFrame | polars.Expr):
        return Tokens.lazy
    if (sqlite and issubclass(cls, sqlite.Connection | sqlite.Cursor)) or (
        duckdb and issubclass(cls, duckdb.DuckDBPyConnection)
    ):
        return Tokens.connection
    known = next((it for kinds, it in _DESCRIBERS if issubclass(cls, kinds)), None)
    known = known or next(filter(None, map(_carrier, cls.__mro__)), None)
    if describe := hash_bytes if cls is bytearray else known or data.describer(cls):
        return lambda tokens, value: tokens.described(value, describe)
    if packages.version(cls.__module__) is None:
        members = (member for base in cls.__mro__ for member in vars(base).items())
        properties = [name for name, it in members if type(it) is cached_property]
        return lambda tokens, value: tokens.instance(value, properties)
    if issubclass(cls, io.IOBase) and not issubclass(cls, io.BytesIO | io.StringIO):
        return Tokens.file
    name = f"{cls.__module__}.{cls.__name__}"
    if name.partition(".")[0] in _HANDLE_PACKAGES or _HANDLE_NAMES.search(name):
        return Tokens.handle
    return _library_object


def _library_object(tokens: Tokens, value: Any) -> None:
    if "__wrapped__" in getattr(value, "__dict__", ()):
        tokens.reached.append(value)
        tokens.wrapper(value)
    else:
        tokens.described(value, _reduced)
