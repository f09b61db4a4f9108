"""PyArrow's tables, batches and arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._values import check_field_name

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Table

_MIN_CHUNK_ROWS = 1024
_MAX_JOINED_BYTES = 256 << 20


def read_stream(stream: object) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(stream)).read_all()


def to_table(table: Table) -> pa.Table:
    # For each column, PyArrow's own reader is three times as quick as the C interface.
    if flat := table._flat():
        return read_stream(pa.foreign_buffer(*flat, base=table))
    # Loading first raises blockd's own errors, which a stream would turn into text.
    return pa.RecordBatchReader.from_stream(table._load()).read_all()


def _is_fragmented(column: Any) -> bool:
    return len(column) < _MIN_CHUNK_ROWS * (getattr(column, "num_chunks", 1) - 1)


def joined(column: Any, alone: pa.Table | None = None) -> Any:
    """Tiny chunks as one. Each costs a trip through the C interface, and cuts the others too.

    `alone` is a table of only that column, since making one checks every chunk.
    """
    if not _is_fragmented(column):
        return column
    is_plain = pa.types.is_primitive(column.type) or column.type in (pa.utf8(), pa.large_utf8())
    if not is_plain or column.get_total_buffer_size() >= _MAX_JOINED_BYTES:
        return column
    # A column's own method would first make a Python object of each chunk.
    return (alone or pa.table({"": column})).combine_chunks()[0]


def encode(value: Any) -> tuple[object, dict[str, Any] | None]:
    if isinstance(value, pa.Table | pa.RecordBatch):
        for name in value.schema.names:
            check_field_name(name)
        if value.num_columns and _is_fragmented(value.column(0)):
            columns = [joined(each, value.select([at])) for at, each in enumerate(value.columns)]
            value = pa.Table.from_arrays(columns, schema=value.schema)
        return value, None if isinstance(value, pa.Table) else {"type": "RecordBatch"}
    kind = "Array" if isinstance(value, pa.Array) else "ChunkedArray"
    return pa.Table.from_arrays([value], names=["values"]), {"type": kind}


def decode(
    stored: Table, note: dict[str, Any], columns: list[str] | None, _: Callable[[], None]
) -> Any:
    table = to_table(stored if columns is None else stored.select(columns))
    match note.get("type"):
        case "RecordBatch":
            batches = table.to_batches()
            if not batches:
                return pa.RecordBatch.from_pylist([], schema=table.schema)
            return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        case "Array":
            return one_chunk(table.column(0))
        case "ChunkedArray":
            return table.column(0)
    return table


def one_chunk(column: pa.ChunkedArray) -> pa.Array:
    """Copies only if there are several."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
