"""pandas' frames and series.

A plain trip through Arrow changes many frames. So Arrow carries only the columns whose types are
known to come back exactly, and a note beside it carries the rest: labels and the index as JSON
where that is exact, and anything else in one pickle.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa

from .. import _arrow
from .._errors import Invalid
from .axes import decode_index, decode_labels, encode_index, encode_labels
from .columns import decode_column, encode_column
from .parts import Reader, Writer

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._native import Table


def encode(value: Any) -> tuple[pa.Table, dict[str, Any]] | None:
    labels: Any
    if type(value) is pd.DataFrame:
        columns, labels = [column for _, column in value.items()], value.columns
    elif type(value) is pd.Series:
        columns, labels = [value], ["values" if value.name is None else value.name]
    else:
        return None
    writer = Writer()
    note = {
        "columns": [
            encode_column(column, label, writer)
            for column, label in zip(columns, labels, strict=True)
        ],
        "index": encode_index(value.index, writer),
        "attrs": writer.value(value.attrs),
        "allows_duplicates": value.flags.allows_duplicate_labels,
    }
    if value.ndim == 1:
        note["name"] = writer.value(value.name)
    else:
        note["labels"] = encode_labels(value.columns, writer)
    return writer.finish(note, len(value))


def decode(
    stored: Table, note: dict[str, Any], columns: list[Any] | None, check_trust: Callable[[], None]
) -> Any:
    reader = Reader(note, check_trust)
    specs = note["columns"]
    labels = decode_labels(note["labels"], reader) if "labels" in note else None
    if columns is not None:
        if labels is None:
            raise Invalid("a pandas Series has no columns to choose from")
        positions = _positions(labels, columns)
        specs, labels = [specs[position] for position in positions], labels.take(positions)
        needed = [spec["field"] for spec in (*specs, *note["index"].get("levels", ()))]
        stored = stored.select(list(dict.fromkeys(needed)))
    reader.table = _arrow.to_table(stored)
    index = decode_index(note["index"], reader)
    arrays = [_without_inference(decode_column(spec, reader), index) for spec in specs]
    value: Any
    if labels is None:
        value = pd.Series(arrays[0], index=index, copy=False)
        value.name = reader.value(note["name"])
    else:
        value = pd.DataFrame(dict(enumerate(arrays)), index=index, copy=False)
        value.columns = labels
    value.attrs = reader.value(note["attrs"])
    value.flags.allows_duplicate_labels = note["allows_duplicates"]
    return value


def _positions(labels: pd.Index[Any], wanted: list[Any]) -> list[int]:
    if missing := [label for label in wanted if label not in labels]:
        raise Invalid(f"there is no column {missing[0]!r}. The columns are {labels[:20].tolist()}.")
    # Indexing a row of positions picks exactly what indexing the frame would.
    row = pd.DataFrame([range(len(labels))], columns=labels)
    positions: list[int] = row.loc[:, wanted].iloc[0].tolist()
    return positions


def _without_inference(array: Any, index: pd.Index[Any]) -> Any:
    """Given bare, an array of objects would become strings or dates."""
    if array.dtype != object:
        return array
    return pd.Series(array, index=index, dtype=object, copy=False)
