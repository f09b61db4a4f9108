"""PyArrow's tables, batches and arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Table


def to_table(table: Table) -> pa.Table:
    # Loading first raises blockd's own errors, which a stream would turn into text.
    return pa.RecordBatchReader.from_stream(table._load()).read_all()


def encode(value: Any) -> tuple[object, dict[str, Any] | None]:
    if isinstance(value, pa.Table):
        return value, None
    if isinstance(value, pa.RecordBatch):
        return value, {"type": "RecordBatch"}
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
