"""One column, or one level of an index, to Arrow and back."""

from __future__ import annotations

import datetime
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .._arrow import one_chunk
from .._errors import Corrupt
from .dtypes import decode_dtype, describe_dtype
from .likeness import REFUSALS, likeness

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .parts import Reader, Writer

    Encoded = tuple[Any, dict[str, Any]]

_OBJECT_TYPES = {
    str: pa.large_string(),
    bytes: pa.large_binary(),
    bool: pa.bool_(),
    datetime.date: pa.date32(),
}


def encode_column(column: Any, label: object, writer: Writer) -> dict[str, Any]:
    """Adds a Series or an Index to the table, and says how to get its values back."""
    if (exact := _to_arrow(column)) is not None:
        return {**exact[1], "field": writer.field(label, exact[0])}
    values = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
    # Without the copy, two columns that share their values would come back as one object.
    return {**writer.pickle(values.copy()), "field": writer.field(label, likeness(column))}


def decode_column(spec: dict[str, Any], reader: Reader) -> Any:
    if "pickled" in spec:
        return reader.value(spec)
    return _from_arrow(reader.table[spec["field"]], spec)


def _to_arrow(column: Any) -> Encoded | None:
    dtype = column.dtype
    if type(dtype) is pd.ArrowDtype:
        return pa.array(column.array), {"dtype": "arrow"}
    if type(dtype) is pd.CategoricalDtype:
        return to_dictionary(column.array.codes, dtype.categories, bool(dtype.ordered))
    description = describe_dtype(dtype)
    try:
        if description == "object":
            return _objects_to_arrow(column.to_numpy())
        if description is None:
            return None
        if not isinstance(dtype, np.dtype):
            return pa.array(column.array), {"dtype": description}
        return pa.array(column.to_numpy(), from_pandas=True), {"dtype": description}
    except REFUSALS:
        return None


def _objects_to_arrow(values: NDArray[Any]) -> Encoded | None:
    """Only values of one plain type, and missing values of one kind."""
    types = set(map(type, values))
    missing = types & {type(None), float}
    present = types - missing or {str}
    arrow_type = _OBJECT_TYPES.get(present.pop())
    if present or arrow_type is None or len(missing) > 1:
        return None
    # A float that is not NaN is refused here, unless it passes for a number of days or a truth.
    array = pa.array(values, arrow_type, from_pandas=True)
    if float in missing and array.null_count != sum(type(value) is float for value in values):
        return None
    return array, {"dtype": "object", "nan": float in missing}


def to_dictionary(codes: NDArray[Any], values: Any, ordered: bool = False) -> Encoded | None:
    # A table with no rows may keep no batch, and so no dictionary.
    is_plain = len(codes) and type(values) in (pd.Index, pd.DatetimeIndex, pd.TimedeltaIndex)
    exact = _to_arrow(values) if is_plain and getattr(values, "freq", None) is None else None
    if exact is None:
        return None
    dictionary = exact[0] if isinstance(exact[0], pa.Array) else one_chunk(exact[0])
    array = pa.DictionaryArray.from_arrays(codes, dictionary, mask=codes < 0, ordered=ordered)
    return array, {"dtype": "category", "values": exact[1]}


def dictionary_parts(column: pa.ChunkedArray, spec: dict[str, Any]) -> tuple[Any, pd.Index[Any]]:
    """The codes and the values that `to_dictionary` was given."""
    indices = pa.chunked_array([chunk.indices for chunk in column.chunks])
    codes = _share(
        indices.fill_null(-1) if indices.null_count else indices, indices.type.to_pandas_dtype()
    )
    values = _from_arrow(pa.chunked_array([column.chunk(0).dictionary]), spec["values"])
    return codes, pd.Index(values, dtype=values.dtype, copy=False, tupleize_cols=False)


def _from_arrow(column: pa.ChunkedArray, spec: dict[str, Any]) -> Any:
    if spec["dtype"] == "arrow":
        return pd.arrays.ArrowExtensionArray(column)
    if spec["dtype"] == "category":
        codes, categories = dictionary_parts(column, spec)
        categorical = pd.CategoricalDtype(categories, column.type.ordered)
        return pd.Categorical.from_codes(codes, dtype=categorical, validate=False)
    if spec["dtype"] == "object":
        return _objects_from_arrow(column, spec["nan"])
    dtype = decode_dtype(spec["dtype"])
    if isinstance(dtype, pd.DatetimeTZDtype):
        instants = _numbers(column, np.dtype(f"M8[{dtype.unit}]")).view("i8")
        return pd.DatetimeIndex(instants, dtype=dtype, copy=False).array
    if isinstance(dtype, np.dtype):
        return _numbers(column, dtype)
    if isinstance(dtype, pd.StringDtype):
        return dtype.__from_arrow__(column)  # type: ignore[attr-defined]
    values = column.fill_null(False) if dtype.kind == "b" else column
    return dtype.construct_array_type()(_share(values, dtype.numpy_dtype), _nulls(column))


def _objects_from_arrow(column: pa.ChunkedArray, missing_is_nan: bool) -> NDArray[Any]:
    # Making each distinct value once saves time and memory.
    encoded = one_chunk(column).dictionary_encode()
    distinct = np.array(
        [*encoded.dictionary.to_pylist(), np.nan if missing_is_nan else None], object
    )
    objects: NDArray[Any] = distinct[encoded.indices.fill_null(-1).to_numpy()]
    return objects


def _nulls(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    return _share(column.is_null(), bool) if column.null_count else np.zeros(len(column), bool)


def _numbers(column: pa.ChunkedArray, dtype: np.dtype[Any]) -> NDArray[Any]:
    values = _share(column, dtype)
    # A flat table still has NaN or NaT under each null, and writing them again would copy pages.
    if column.null_count and np.count_nonzero(np.isnan(values)) != column.null_count:
        values[_nulls(column)] = np.nan if dtype.kind == "f" else "NaT"
    return values


def _share(column: pa.ChunkedArray, dtype: Any) -> NDArray[Any]:
    """The column's own memory, writable. Each read has a private mapping or a copy of its own."""
    dtype = np.dtype(dtype)
    if len(column) == 0:
        return np.empty(0, dtype)
    # The type comes from the note, which a restored file may have got wrong.
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    is_plain = dtype.kind in "biufmM" and pa.types.is_primitive(column.type)
    if not is_plain or column.type == pa.null() or column.type.bit_width != bits:
        raise Corrupt(f"a column of {column.type} is described as {dtype}")
    array = one_chunk(column)
    if dtype.kind == "b":
        return np.asarray(array.to_numpy(zero_copy_only=False))
    buffer = array.buffers()[1]
    return writable(buffer, buffer.address + array.offset * dtype.itemsize, dtype, (len(array),))


def writable(
    owner: object,
    address: int,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None = None,
) -> NDArray[Any]:
    """An array over memory that `owner` keeps alive."""
    layout = {"typestr": dtype.str, "shape": shape, "strides": strides, "data": (address, False)}
    return np.asarray(SimpleNamespace(owner=owner, __array_interface__={"version": 3, **layout}))
