"""pandas' frames and series.

A plain trip through Arrow changes many frames. So Arrow carries only the columns whose types are
known to come back exactly, and a note beside it carries the rest: labels and the index as JSON
where that is exact, and anything else in one pickle.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .. import _arrow
from .._errors import Invalid
from .._values import check_columns, module
from .axes import decode_index, decode_labels, encode_index, encode_labels
from .columns import decode_column, encode_column
from .parts import Reader, Writer
from .runs import TAKES_BLOCKS, encode_columns, find_numbers

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .._native import Table


def encode(value: Any) -> tuple[pa.Table, dict[str, Any]] | None:
    writer = Writer()
    if type(value) is pd.DataFrame:
        specs = list(encode_columns(value, writer))
    elif type(value) is pd.Series:
        specs = [encode_column(value, "values" if value.name is None else value.name, writer)]
    else:
        return None
    note = {
        "columns": specs,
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
        stored = _select(stored, specs, note)
    stored = stored._load()
    arrays = find_numbers(stored, specs)
    others = dict(enumerate(specs))
    for start, array in arrays.items():
        for position in range(start, start + array.size // len(array)):
            del others[position]
    if others or "levels" in note["index"]:
        reader.table = _arrow.to_table(_select(stored, others.values(), note))
    index = decode_index(note["index"], reader)
    for position, spec in others.items():
        arrays[position] = decode_column(spec, reader)
    value: Any
    if labels is None:
        value = pd.Series(_without_inference(arrays[0], index), index=index, copy=False)
        value.name = reader.value(note["name"])
    else:
        value = _frame(arrays, index, labels)
        if columns is not None and len(set(positions)) < len(positions):
            # A write to a column that was chosen twice would show in both.
            value = value.copy()
    value.attrs = reader.value(note["attrs"])
    value.flags.allows_duplicate_labels = note["allows_duplicates"]
    return value


def _select(stored: Table, specs: Iterable[dict[str, Any]], note: dict[str, Any]) -> Table:
    needed = [spec["field"] for spec in (*specs, *note["index"].get("levels", ()))]
    return stored.select(list(dict.fromkeys(needed)))


def _frame(arrays: dict[int, Any], index: pd.Index[Any], labels: pd.Index[Any]) -> Any:
    """Of columns and matrices, by their first position."""
    if TAKES_BLOCKS:
        blocks = [_block(start, array) for start, array in arrays.items()]
        return module("pandas.api.internals").create_dataframe_from_blocks(blocks, index, labels)
    is_matrix = len(arrays) == 1 and arrays[0].ndim == 2
    columns = {at: _without_inference(arrays[at], index) for at in sorted(arrays)}
    frame = pd.DataFrame(columns[0] if is_matrix else columns, index=index, copy=False)
    frame.columns = labels
    return frame


def _block(start: int, array: Any) -> tuple[Any, Any]:
    if not isinstance(array, np.ndarray):
        return array, np.array([start])
    rows = np.atleast_2d(array.T)
    return rows, np.arange(start, start + len(rows))


def _positions(labels: pd.Index[Any], wanted: list[Any]) -> list[int]:
    check_columns(labels, wanted)
    # One label at a time, since pandas would take a list of True and False for a mask.
    every = np.arange(len(labels))
    return [int(n) for label in wanted for n in np.atleast_1d(every[labels.get_loc(label)])]


def _without_inference(array: Any, index: pd.Index[Any]) -> Any:
    """Given bare, an array of objects would become strings or dates."""
    if array.dtype != object:
        return array
    return pd.Series(array, index=index, dtype=object, copy=False)
