"""What a partition function takes and gives, as the tables that the native client keeps.

An array is a table of one marked column, with a fixed-size list for each axis after the first.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ._errors import Invalid

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._native import Table
    from ._values import EncodedTable

_ARRAY = {b"blockd:array": b""}


def adapt(function: Callable[..., object], takes_tables: bool) -> Callable[..., EncodedTable]:
    """The function, as the native client calls it."""
    if takes_tables:
        return lambda *tables: encode(function(*map(decode, tables)))
    return lambda number: encode(function(number))


def encode(value: object) -> EncodedTable:
    return "table", value if type(value) is pa.Table else _to_arrow(value), None, True


def _is_from(value: object, library: str, *classes: str) -> bool:
    """Asks the value and not the library, which another thread may be halfway through importing."""
    bases = type(value).__mro__
    return any(c.__name__ in classes and c.__module__.partition(".")[0] == library for c in bases)


def _to_arrow(value: Any) -> object:
    if _is_from(value, "polars", "DataFrame", "LazyFrame", "Series"):
        frame = value.collect() if hasattr(value, "collect") else value
        # Its own stream has string views, which much of pyarrow.compute does not take.
        return (frame.to_frame() if hasattr(frame, "to_frame") else frame).to_arrow()
    if _is_from(value, "numpy", "ndarray"):
        return _from_array(value)
    if _is_from(value, "pandas", "DataFrame", "Series"):
        frame = value.to_frame() if value.ndim == 1 else value
        # A named index is data, such as the keys of a groupby. Any other only numbers the rows.
        is_named = any(name is not None for name in frame.index.names)
        frame = frame.reset_index() if is_named else frame
        table = pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)
        return table.replace_schema_metadata(None)
    if isinstance(value, dict):
        return pa.table(value)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return pa.table({"values": value})
    if hasattr(type(value), "__arrow_c_stream__"):
        return pa.table(value)
    raise Invalid(
        f"a partition cannot be {'None' if value is None else f'a {type(value).__name__}'}. "
        "Return a table, a frame, a dict of columns or a NumPy array."
    )


def _from_array(array: Any) -> pa.Table:
    import numpy as np

    is_plain = array.dtype.kind in "biufmM" and not isinstance(array, np.ma.MaskedArray)
    if not is_plain or array.ndim == 0 or 0 in array.shape[1:]:
        raise Invalid(
            f"a partition cannot be this {type(array).__name__} of {array.dtype} with the shape "
            f"{array.shape}. Return rows of numbers, booleans or times, or a table."
        )
    column = pa.array(np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1))
    for length in reversed(array.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, length)
    schema = pa.schema([pa.field("array", column.type, metadata=_ARRAY)])
    return pa.Table.from_arrays([column], schema=schema)


def decode(stored: Table) -> Any:
    """`stored` must be loaded."""
    table = pa.RecordBatchReader.from_stream(stored).read_all()
    if table.num_columns != 1 or table.field(0).metadata != _ARRAY:
        return table
    column = table.column(0)
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    shape = [len(values)]
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = values.values.slice(values.offset * shape[-1], math.prod(shape))
    return values.to_numpy(zero_copy_only=False).reshape(shape)
