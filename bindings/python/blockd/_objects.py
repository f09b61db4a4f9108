"""Any other value: a pickle, with its large buffers beside it so that readers share them.

The layout is a count and then each part's length, all as 64-bit little-endian numbers, and then
the parts, each at a multiple of 64 bytes. The first part is the pickle. Stored pickles name the
`_rebuild_*` functions here, so those keep their names and arguments.
"""

from __future__ import annotations

import io
import pickle
import struct
import sys
from typing import Any

from . import _native, _values
from ._errors import Error, Invalid

_ALIGNMENT_BYTES = 64
_PADDING = bytes(_ALIGNMENT_BYTES)


def encode(value: object) -> list[Any]:
    buffers: list[pickle.PickleBuffer] = []
    out = io.BytesIO()
    try:
        _Pickler(out, protocol=5, buffer_callback=buffers.append).dump(value)
    except Error:
        raise
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as cause:
        raise Invalid(f"cannot store this {type(value).__name__}: {cause}") from cause
    parts = [out.getbuffer(), *(buffer.raw() for buffer in buffers)]
    pieces: list[Any] = []
    for part in struct.pack(f"<{len(parts) + 1}Q", len(parts), *map(len, parts)), *parts:
        pieces += part, _PADDING[: -len(part) % _ALIGNMENT_BYTES]
    return pieces


def decode(view: _native.View) -> Any:
    memory = memoryview(view)
    (count,) = struct.unpack_from("<Q", memory)
    parts, end = [], 8 * (count + 1)
    for length in struct.unpack_from(f"<{count}Q", memory, 8):
        start = end + -end % _ALIGNMENT_BYTES
        end = start + length
        parts.append(view.slice(start, length))
    return pickle.loads(parts[0], buffers=parts[1:])


class _Pickler(pickle.Pickler):
    """Shares what a plain pickle would copy, or would bring back read-only."""

    def reducer_override(self, value: Any) -> Any:
        numpy, polars = sys.modules.get("numpy"), sys.modules.get("polars")
        if numpy and isinstance(value, numpy.ndarray) and not value.dtype.hasobject:
            return _reduce_array(value)
        if polars and isinstance(value, polars.DataFrame | polars.Series | polars.LazyFrame):
            table = _values.encode_table(value)
            if table is not None:
                return _rebuild_table, (pickle.PickleBuffer(_native.flatten(table)),)
        return NotImplemented


def _reduce_array(array: Any) -> Any:
    import numpy as np

    from ._arrays import contiguous

    if type(array) is np.ndarray and array.nbytes:
        array, is_fortran = contiguous(array)
        memory = array.reshape(-1, order="A").view(np.uint8)
        return _rebuild_array, (pickle.PickleBuffer(memory), array.dtype, array.shape, is_fortran)
    # Importing numpy.ma takes longer than most puts.
    if type(array) is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None):
        mask = None if array.mask is np.ma.nomask else array.mask
        return _rebuild_masked, (array.data, mask, array._fill_value, array.hardmask)
    return NotImplemented


def _original(buffer: Any) -> Any:
    # Pickle wraps the buffer of what was read-only when it was put.
    return buffer.obj if isinstance(buffer, memoryview) else buffer


def _rebuild_array(buffer: Any, dtype: Any, shape: tuple[int, ...], is_fortran: bool) -> Any:
    import numpy as np

    return np.ndarray(shape, dtype, _original(buffer), order="F" if is_fortran else "C")


def _rebuild_masked(data: Any, mask: Any, fill_value: Any, is_hard: bool) -> Any:
    import numpy as np

    mask = np.ma.nomask if mask is None else mask
    return np.ma.MaskedArray(data, mask, fill_value=fill_value, hard_mask=is_hard, shrink=False)


def _rebuild_table(buffer: Any) -> Any:
    return _values.decode_table(_original(buffer)._as_table(), None, lambda: None)
