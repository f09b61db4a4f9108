"""Chooses how each type of value is stored.

Bytes and text go to the native client as they are. Anything else is a tuple: "array" or "object"
and a list of buffers, or "table", an Arrow stream, a note on how to rebuild the value, and whether
the stream is already in memory. No library is imported until a value needs it.
"""

from __future__ import annotations

import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._errors import Invalid, UntrustedPickle

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from ._native import Table

    EncodedTable = tuple[str, object, str | None, bool]

_LIBRARIES = {
    "pandas": ("DataFrame", "Series"),
    "polars": ("DataFrame", "Series", "LazyFrame"),
    "pyarrow": ("Table", "RecordBatch", "ChunkedArray", "Array"),
}
_MODULES = {"pandas": "._pandas", "polars": "._polars", "pyarrow": "._arrow"}


@cache
def module(name: str) -> Any:
    """Several times quicker than an import statement."""
    return import_module(name, __package__)


def name_list(names: Iterable[str], what: str) -> list[str]:
    if isinstance(names, str):
        raise Invalid(f"{what} must be a list, not one string. Write [{names!r}].")
    return list(names)


def check_columns(labels: Any, wanted: Iterable[Any]) -> None:
    if missing := [label for label in wanted if label not in labels]:
        raise Invalid(f"there is no column {missing[0]!r}. The columns are {list(labels[:20])}.")


def check_field_name(name: str) -> None:
    if "\0" in name:
        raise Invalid(f"Arrow would cut the name {name!r} short at its NUL character. Rename it.")


def encode(value: object) -> object:
    cls = type(value)
    if cls is bytes or (cls is str and _is_unicode(str(value))):
        return value
    if cls is getattr(sys.modules.get("numpy"), "ndarray", None):
        if (pieces := module("._arrays").encode(value)) is not None:
            return "array", pieces
    elif (table := encode_table(value)) is not None:
        return table
    from . import _objects

    return "object", _objects.encode(value)


def _is_unicode(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def encode_table(value: object) -> EncodedTable | None:
    """The value as a table, unless it is none or would come back as something else."""
    for library, classes in _LIBRARIES.items():
        loaded = sys.modules.get(library)
        if loaded and any(isinstance(value, getattr(loaded, name, ())) for name in classes):
            encoded = module(_MODULES[library]).encode(value)
            if encoded is None:
                return None
            import json

            stream, note = encoded
            return "table", stream, note and json.dumps({"library": library, **note}), True
    return ("table", value, None, False) if hasattr(type(value), "__arrow_c_stream__") else None


def decode(name: str, stored: Any, columns: Sequence[str] | None, allow_pickle: bool) -> Any:
    kind, content, is_ours = stored if type(stored) is tuple else (None, stored, True)
    if kind == "array" and columns is None:
        return module("._arrays").decode(content)
    if kind == "stream":
        return module("._arrow").read_stream(content)

    def check_trust() -> None:
        if not (is_ours or allow_pickle):
            raise UntrustedPickle(
                f"{name!r} holds a pickle from a restored file or another user, and loading it "
                "would run their code. If you trust them, pass allow_pickle=True."
            )

    chosen = None if columns is None else name_list(columns, "columns")
    if kind == "table":
        return decode_table(content, chosen, check_trust)
    if kind == "object":
        from . import _objects

        check_trust()
        content = _objects.decode(content)
    if chosen is None:
        return content
    if hasattr(content, "columns"):
        check_columns(content.columns, chosen)
        return content[chosen]
    raise Invalid(f"{name!r} is not a table, so it has no columns to choose from")


def decode_table(table: Table, columns: list[str] | None, check_trust: Callable[[], None]) -> Any:
    import json

    note = json.loads(table._note or "{}")
    return module(_MODULES[note.get("library", "pyarrow")]).decode(
        table, note, columns, check_trust
    )
