"""Polars' frames and series, which need no PyArrow."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import polars as pl

from ._errors import Invalid

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ._native import Table

# Arrow has no such integers, so other readers see their digits.
_WIDE_INTEGERS = ("Int128", "UInt128")


def encode(value: Any) -> tuple[object, dict[str, Any]] | None:
    if isinstance(value, pl.LazyFrame):
        raise Invalid("a LazyFrame is a plan, not data. Call collect() on it, and put the result.")
    frame = value.to_frame() if isinstance(value, pl.Series) else value
    wide = {}
    for name, dtype in frame.schema.items():
        own, *nested = (part.base_type().__name__ for part in _walk(dtype))
        if "Object" in (own, *nested):
            raise Invalid(
                f"the Polars column {name!r} has the type Object, which holds pointers into this "
                "process. Convert it, or put its values as a list."
            )
        if set(nested).intersection(_WIDE_INTEGERS):
            raise Invalid(
                f"the Polars column {name!r} has 128-bit integers inside {dtype}, which Arrow "
                "cannot hold. Cast them, or unnest the column."
            )
        if own in _WIDE_INTEGERS:
            wide[name] = own
    if type(value) not in (pl.DataFrame, pl.Series):
        return None
    note = {"type": type(value).__name__, "wide": wide}
    return _cast(frame, dict.fromkeys(wide, "String")), note


def _walk(dtype: Any) -> Iterator[Any]:
    yield dtype
    if isinstance(dtype, pl.List | pl.Array):
        yield from _walk(dtype.inner)
    elif isinstance(dtype, pl.Struct):
        for field in dtype.fields:
            yield from _walk(field.dtype)


def _cast(frame: pl.DataFrame, types: dict[str, str]) -> pl.DataFrame:
    # By series, since an expression would take a name such as "^a.*$" for a pattern.
    cast = [frame[name].cast(getattr(pl, types[name])) for name in frame.columns if name in types]
    return frame.with_columns(cast) if cast else frame


def decode(
    stored: Table, note: dict[str, Any], columns: list[str] | None, _: Callable[[], None]
) -> Any:
    table = stored if columns is None else stored.select(columns)
    frame = _cast(pl.DataFrame(table._load()), note["wide"])
    return frame.to_series() if note["type"] == "Series" else frame
