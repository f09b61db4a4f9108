"""Arrays and frames by their logical content, however they are laid out or were built."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._errors import Error
from .._native import hash_bytes, hash_rows
from .._values import module
from . import packages

if TYPE_CHECKING:
    from collections.abc import Callable


def describer(cls: type) -> Callable[[Any], object] | None:
    """What gives simpler values that stand for one of this class, if it is known here."""
    numpy, pandas, polars, arrow = map(sys.modules.get, ("numpy", "pandas", "polars", "pyarrow"))
    if numpy and issubclass(cls, numpy.ndarray):
        return _array if cls in (numpy.ndarray, numpy.memmap) else _array_subclass
    if pandas and issubclass(cls, pandas.DataFrame | pandas.Series):
        return _pandas
    if pandas and issubclass(cls, pandas.Index):
        return _index
    if polars and cls in (polars.DataFrame, polars.Series):
        return _polars
    if arrow and issubclass(
        cls, arrow.Table | arrow.RecordBatch | arrow.Array | arrow.ChunkedArray
    ):
        return _arrow
    if (cls.__module__, cls.__name__) == ("blockd", "Table"):
        return lambda table: (table._note, _arrow(module("._arrow").to_table(table)))
    torch = sys.modules.get("torch")
    return _tensor if torch and issubclass(cls, torch.Tensor) else None


def _array(array: Any) -> object:
    dtype = array.dtype
    kind = dtype.str if dtype.isbuiltin == 1 else dtype
    if dtype.hasobject:
        return kind, array.shape, array.ravel().tolist()
    return kind, array.shape, hash_bytes(array if array.flags.c_contiguous else array.copy("C"))


def _array_subclass(array: Any) -> object:
    return _array(sys.modules["numpy"].asarray(array)), getattr(array, "__dict__", None)


def _tensor(tensor: Any) -> object:
    """Its pickle names the address of its storage."""
    flat = tensor.detach().to_dense().cpu().resolve_conj().contiguous().reshape(-1)
    memory = flat.view(sys.modules["torch"].uint8).numpy()
    traits = tensor.dtype, tensor.device, tensor.layout, tensor.requires_grad
    return repr(traits), tuple(tensor.shape), hash_bytes(memory)


def _arrow(value: Any) -> object:
    import pyarrow as pa

    table = value if hasattr(value, "schema") else pa.table([value], names=["values"])
    return table.schema.serialize().to_pybytes(), hash_rows(("table", table, None, True))


def _polars(value: Any) -> object:
    import polars as pl

    frame = value.to_frame() if isinstance(value, pl.Series) else value
    # The codes of categories depend on what else the process has seen.
    plain = [s.cast(pl.String) if s.dtype == pl.Categorical else s for s in frame.get_columns()]
    enums = [dtype.categories for dtype in frame.dtypes if isinstance(dtype, pl.Enum)]
    try:
        stream, _ = module("._polars").encode(frame.with_columns(plain) if plain else frame)
        rows: object = hash_rows(("table", stream, None, True))
    except Error:
        rows = [column.to_list() for column in plain]
    return frame.columns, list(map(repr, frame.dtypes)), enums, rows


def lazy(plan: Any) -> object:
    """A LazyFrame or an expression of Polars."""
    sources = None
    if hasattr(plan, "explain"):
        # A scan expands its glob only once, which may have been before the call.
        with suppress(Exception):
            sources = re.findall(r"SCAN \[.*\]", plan.explain(optimized=False))
    state = plan.__getstate__()
    return state, sources, _pickled(state)


def _pickled(state: bytes) -> list[object]:
    """The user's functions and classes that the pickles within these bytes may name."""
    words = [word.decode() for word in re.findall(rb"\x8c.([\w.]+)\x94", state, re.DOTALL)]
    homes = [it for it in dict.fromkeys(words) if it in sys.modules and not packages.version(it)]
    names = dict.fromkeys(word.partition(".")[0] for word in words)
    found = (vars(sys.modules[home]).get(name) for home in homes for name in names)
    return [it for it in found if callable(it)]


def _pandas(value: Any) -> object:
    columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
    labels = value.name if value.ndim == 1 else _index(value.columns)
    own = [getattr(value, name, None) for name in value._metadata]
    beside = value.attrs, value.flags.allows_duplicate_labels, own
    return labels, _index(value.index), list(map(_column, columns)), beside


def _index(index: Any) -> object:
    if index.nlevels > 1:
        return list(index.names), list(map(_index, index.levels)), list(index.codes)
    return index.name, getattr(index, "freq", None), _column(index)


def _column(column: Any) -> object:
    import numpy as np
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _array(column.to_numpy())
    array = column.array
    if isinstance(dtype, pd.CategoricalDtype):
        return _index(dtype.categories), dtype.ordered, array.codes
    if isinstance(dtype, pd.DatetimeTZDtype):
        return str(dtype), array.asi8
    if hasattr(array, "__arrow_array__"):
        return repr(dtype), _arrow(array.__arrow_array__())
    return array
