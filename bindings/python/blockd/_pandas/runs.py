"""Runs of columns of one numeric type, each handled as one matrix.

pandas takes tens of microseconds to make or to give a column, which a wide frame cannot afford. It
is also slow to work on a frame that was put together from thousands of them, and warns of that.
"""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .columns import encode_column, writable
from .dtypes import describe_dtype

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from .._native import Table
    from .parts import Writer

_MIN_COLUMNS = 32

# Writing a run may copy it, which for longer columns costs more than it saves.
_MAX_COPIED_ROWS = 16_384

_NUMBERS = {np.dtype(code).name: np.dtype(code) for code in "bBhHiIlLfd"}

# Before version 3, pandas has no public way to put matrices side by side without a copy.
TAKES_BLOCKS = int(pd.__version__.partition(".")[0]) >= 3


def encode_columns(frame: pd.DataFrame, writer: Writer) -> Iterator[dict[str, Any]]:
    rows, start, done = len(frame), 0, 0
    if frame.shape[1] >= _MIN_COLUMNS and rows <= _MAX_COPIED_ROWS:
        # Equal types may differ in their metadata, but one object cannot.
        dtypes = frame.dtypes.tolist()
        for _, alike in groupby(dtypes, id):
            end = start + sum(1 for _ in alike)
            if end - start >= _MIN_COLUMNS and (name := describe_dtype(dtypes[start])) in _NUMBERS:
                yield from _encode_each(frame.iloc[:, done:start], writer)
                run, done = frame.iloc[:, start:end], end
                values = pa.array(run.to_numpy().ravel("F"), from_pandas=True)
                for at, label in enumerate(run.columns.tolist()):
                    field = writer.field(label, values.slice(at * rows, rows))
                    yield {"dtype": name, "field": field}
            start = end
    yield from _encode_each(frame.iloc[:, done:] if done else frame, writer)


def _encode_each(frame: pd.DataFrame, writer: Writer) -> Iterator[dict[str, Any]]:
    return (encode_column(column, label, writer) for label, column in frame.items())


def find_numbers(loaded: Table, specs: list[dict[str, Any]]) -> dict[int, NDArray[Any]]:
    """The columns that NumPy can use as they lie, by position. An evenly spaced run is one matrix.

    Only a column with nulls has a bitmap before it, so the spacing changes where the nulls do.
    """
    numbers, rows = loaded._numbers(), len(loaded)
    places = [numbers.get(spec["field"], (0, 0)) for spec in specs]
    fewest = _MIN_COLUMNS if TAKES_BLOCKS else max(_MIN_COLUMNS, len(specs))

    # The type comes from the note, which a restored file may have got wrong.
    claimed = (_NUMBERS.get(spec.get("dtype", "")) for spec in specs)
    dtypes = [
        dtype if rows and dtype is not None and dtype.itemsize == size else None
        for dtype, (_, size) in zip(claimed, places, strict=True)
    ]

    def stride_at(at: int) -> int:
        is_alike = at + 1 < len(specs) and dtypes[at + 1] is dtypes[at]
        return places[at + 1][0] - places[at][0] if is_alike else 0

    found, end = {}, 0
    while (start := end) < len(specs):
        end += 1
        if (dtype := dtypes[start]) is None:
            continue
        if (stride := stride_at(start)) >= rows * dtype.itemsize:
            while stride_at(end - 1) == stride:
                end += 1
        if end - start >= fewest:
            shape, strides = (rows, end - start), (dtype.itemsize, stride)
            found[start] = writable(loaded, places[start][0], dtype, shape, strides)
        else:
            found |= {
                at: writable(loaded, places[at][0], dtype, (rows,)) for at in range(start, end)
            }
    return found
