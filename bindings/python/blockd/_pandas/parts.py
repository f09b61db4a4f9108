"""The three places for a part of a frame: an Arrow column, the note, or the note's pickle."""

from __future__ import annotations

import base64
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from .. import _native, _objects
from .._arrow import joined

if TYPE_CHECKING:
    from collections.abc import Callable

# Every reader of the table parses its note. Past this, the whole frame is stored as an object.
MAX_PICKLE_BYTES = 256 << 20


class Writer:
    def __init__(self) -> None:
        self._arrays: dict[str, Any] = {}
        self._repeats: dict[str, int] = {}
        self._pickled: list[object] = []

    def field(self, label: object, array: Any) -> str:
        """Adds an Arrow column, and returns its name: the label's text, made unique."""
        name = text = _field_name(label)
        while name in self._arrays:
            self._repeats[text] = self._repeats.get(text, 0) + 1
            name = f"{text}_{self._repeats[text]}"
        self._arrays[name] = joined(array)
        return name

    def pickle(self, value: object) -> dict[str, Any]:
        self._pickled.append(value)
        return {"pickled": len(self._pickled) - 1}

    def value(self, value: object) -> dict[str, Any]:
        return {"json": value} if is_json(value) else self.pickle(value)

    def finish(self, note: dict[str, Any], rows: int) -> tuple[pa.Table, dict[str, Any]] | None:
        if self._pickled:
            pickle = b"".join(_objects.encode(self._pickled))
            if len(pickle) > MAX_PICKLE_BYTES:
                return None
            note["pickle"] = base64.b64encode(pickle).decode()
        if not self._arrays:
            return pa.table({"": pa.nulls(rows)}).select([]), note
        return pa.Table.from_arrays(list(self._arrays.values()), list(self._arrays)), note


class Reader:
    table: pa.Table

    def __init__(self, note: dict[str, Any], check_trust: Callable[[], None]) -> None:
        self._note = note
        self._check_trust = check_trust

    @cached_property
    def _pickled(self) -> list[Any]:
        self._check_trust()
        values: list[Any] = _objects.decode(_native.View(base64.b64decode(self._note["pickle"])))
        return values

    def value(self, spec: dict[str, Any]) -> Any:
        return spec["json"] if "json" in spec else self._pickled[spec["pickled"]]


def _field_name(label: object) -> str:
    # Arrow's C interface ends a name at a NUL.
    return str(label).encode(errors="replace").decode().replace("\0", "?")


def is_json(value: Any, depth: int = 32) -> bool:
    """Whether it comes back from JSON equal, and of the same types."""
    if type(value) is list:
        return depth > 0 and all(is_json(item, depth - 1) for item in value)
    if type(value) is dict:
        return all(type(key) is str for key in value) and is_json(list(value.values()), depth)
    if type(value) is str:
        # JSON would join two surrogates into one character.
        return value.isascii() or not any("\ud800" <= letter <= "\udfff" for letter in value)
    return (
        value is None or type(value) in (bool, float) or (type(value) is int and abs(value) < 2**64)
    )
