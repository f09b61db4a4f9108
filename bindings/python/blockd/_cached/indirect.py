"""What code finds by a name that is not in its bytecode: in SQL, a pickle or a frame's class."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import TYPE_CHECKING

from .._code import is_users
from . import packages
from .bytecode import words_in

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .key import Key

# These find variables by the words in a string: DuckDB's SQL, pandas' queries and Python itself.
EVALUATORS = frozenset({"sql", "query", "execute", "SQLContext", "eval", "exec"})

_PICKLERS = ("pickle", "cloudpickle", "dill", "joblib", "torch", "allow_pickle")
_FRAME_PACKAGES = frozenset({"numpy", "pandas", "polars", "pyarrow", "duckdb", "_duckdb"})
_EXTENDED = (
    ("pandas", ("DataFrame", "Series", "Index")),
    ("polars", ("DataFrame", "Series", "LazyFrame", "Expr")),
)

# A longer list of strings is data, and no query.
_MAX_QUERIES = 1000


def variables(key: Key) -> Iterator[tuple[str, object]]:
    """Those that the code which has been walked so far may find."""
    if key.evaluating:
        is_named, is_python = naming(key), key.mentions("eval", "exec")
        for home in tuple(key.evaluating.values()):
            for name, value in sorted(home.items()):
                # A column is often named as a loop's variable is.
                is_frame = _is_frame(value)
                if is_named(name if is_python or is_frame else f"@{name}", is_frame):
                    yield name, value
    if key.mentions("parse_args", "parse_known_args"):
        yield "sys.argv", sys.argv
    if unpickles(key):
        for name, value in sorted(vars(sys.modules["__main__"]).items()):
            if _is_users_class(value):
                yield name, value
    yield from _extensions(key.names)


def naming(key: Key, spell: Callable[[str], str] = str) -> Callable[[str, bool], bool]:
    """Tells whether a string in the code, or among its arguments and variables, has a name."""
    texts = [token for token in key.out if type(token) is str]
    for token in key.out:
        if type(token) is tuple and type(token[-1]) is tuple and len(token[-1]) <= _MAX_QUERIES:
            texts += (item for item in token[-1] if type(item) is str)
    found = set[str]().union(*map(words_in, texts), *(it.words for it in key.plans))
    words = set(map(spell, found))
    # As in f"sales_{year}". A query that comes from a file may name any table.
    starts = [""] if key.mentions("read", "read_text") else [it for it in words if it[-1] == "_"]

    def is_named(name: str, is_table: bool) -> bool:
        return name in words or (is_table and name[:1] != "_" and name.startswith(tuple(starts)))

    return is_named


def unpickles(key: Key) -> bool:
    """Whether it may come by objects of any of the user's classes."""
    return key.mentions("read_pickle") or (
        key.mentions("load", "loads") and (key.mentions(*_PICKLERS) or "_pickle" in key.packages)
    )


def _is_frame(value: object) -> bool:
    cls = type(value)
    is_theirs = str(cls.__module__).partition(".")[0] in _FRAME_PACKAGES and not callable(value)
    return is_theirs or hasattr(cls, "__arrow_c_stream__")


def _is_users_class(value: object) -> bool:
    return isinstance(value, type) and packages.version(str(value.__module__)) is None


def _extensions(names: set[str]) -> Iterator[tuple[str, object]]:
    """The user's accessors, namespaces and methods on the classes of frames."""
    for library, classes in _EXTENDED:
        found = getattr(sys.modules.get(library), "__dict__", {})
        for cls in filter(None, map(found.get, classes)):
            for name in sorted(cls.__dict__.keys() & names):
                member = cls.__dict__[name]
                held = getattr(member, "__dict__", {}).values()
                for part in member, getattr(member, "fget", None), *held:
                    is_function = type(part) is FunctionType and is_users(part.__code__.co_filename)
                    if is_function or _is_users_class(part):
                        yield f"{library}.{cls.__name__}.{name}", part
