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


def to_table(table: Table) -> pa.Table:
    # For each column, PyArrow's own reader is three times as quick as the C interface.
    if flat := table._flat():
        return pa.ipc.open_stream(pa.foreign_buffer(*flat, base=table)).read_all()
    # Loading first raises blockd's own errors, which a stream would turn into text.
    return pa.RecordBatchReader.from_stream(table._load()).read_all()


def _is_fragmented(column: Any) -> bool:
    return len(column) < _MIN_CHUNK_ROWS * (getattr(column, "num_chunks", 1) - 1)


def joined(column: Any) -> Any:
    """Tiny chunks as one. Each costs a trip through the C interface, and cuts the others too."""
    if not _is_fragmented(column):
        return column
    is_plain = pa.types.is_primitive(column.type) or column.type in (pa.utf8(), pa.large_utf8())
    is_joined = is_plain and column.get_total_buffer_size() < _MAX_JOINED_BYTES
    # A column's own method would first make a Python object of each chunk.
    return pa.table({"": column}).combine_chunks()[0] if is_joined else column


def encode(value: Any) -> tuple[object, dict[str, Any] | None]:
    if isinstance(value, pa.Table | pa.RecordBatch):
        for name in value.schema.names:
            check_field_name(name)
        if value.num_columns and _is_fragmented(value.column(0)):
            value = pa.Table.from_arrays(list(map(joined, value.columns)), schema=value.schema)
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
