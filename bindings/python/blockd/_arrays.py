"""NumPy arrays, laid out as .npy files."""

from __future__ import annotations

import ast
import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from ._errors import Corrupt, Invalid

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import DTypeLike, NDArray

# Version 3 has a UTF-8 header, after its length in four bytes.
_MAGIC = b"\x93NUMPY\x03\x00"
_PREFIX_BYTES = len(_MAGIC) + 4
_ALIGNMENT_BYTES = 64
_SHAPE_KEY = "'shape': ("

# NumPy gives the text of a type quickly only in `dtype.str`.
_SIMPLE_KINDS = "biufcmMSU"


def contiguous(array: NDArray[Any]) -> tuple[NDArray[Any], bool]:
    """The array or a copy of it in one piece, and whether that is in Fortran order."""
    flags = array.flags
    if flags.c_contiguous or flags.f_contiguous:
        return array, not flags.c_contiguous
    return np.ascontiguousarray(array), False


def encode(array: NDArray[Any]) -> list[Any] | None:
    """The pieces of the file, unless it cannot hold this type exactly."""
    description = _describe(array.dtype)
    if description is None:
        return None
    array, is_fortran = contiguous(array)
    return [_header(description, is_fortran, array.shape), array]


def plan(shape: int | Sequence[int], dtype: DTypeLike) -> tuple[bytes, int]:
    """The header of a new array, and the size of its file."""
    # Has NumPy check both, and fold a type such as "3f4" into the shape.
    element = np.empty((), dtype)
    full_shape = np.broadcast_shapes(shape) + element.shape
    description = _describe(element.dtype)
    if description is None:
        raise Invalid(f"an array of {element.dtype} cannot be filled in place. Put it instead.")
    header = _header(description, False, full_shape)
    return header, len(header) + math.prod(full_shape) * element.itemsize


def _describe(dtype: np.dtype[Any]) -> str | None:
    if dtype.metadata is not None or dtype.hasobject or dtype.isbuiltin == 2 or not dtype.itemsize:
        return None
    if dtype.kind in _SIMPLE_KINDS:
        return repr(dtype.str)
    if dtype.type is not np.void or dtype.isalignedstruct or _has_metadata(dtype):
        return None
    description = dtype_to_descr(dtype) if _is_in_order(dtype) else None
    return repr(description) if description and descr_to_dtype(description) == dtype else None


def _has_metadata(dtype: np.dtype[Any]) -> bool:
    fields = (dtype.base.fields or {}).values()
    return dtype.base.metadata is not None or any(_has_metadata(field[0]) for field in fields)


def _is_in_order(dtype: np.dtype[Any]) -> bool:
    try:
        return bool(dtype.descr)
    except ValueError:
        return False


@lru_cache(maxsize=256)
def _header(description: str, is_fortran: bool, shape: tuple[int, ...]) -> bytes:
    text = f"{{'descr': {description}, 'fortran_order': {is_fortran}, 'shape': {shape}}}".encode()
    text += b" " * (-(_PREFIX_BYTES + len(text) + 1) % _ALIGNMENT_BYTES) + b"\n"
    return _MAGIC + len(text).to_bytes(4, "little") + text


def decode(file: Any) -> NDArray[Any]:
    """An array over the file's own memory."""
    memory = memoryview(file)
    start = _PREFIX_BYTES + int.from_bytes(memory[len(_MAGIC) : _PREFIX_BYTES], "little")
    try:
        shape, dtype, order = _parse(bytes(memory[:start]))
        return np.ndarray(shape, dtype, file, start, None, order)
    except (ValueError, TypeError, SyntaxError, KeyError) as cause:
        raise Corrupt(f"the array is not a valid .npy file of version 3: {cause}") from None


@lru_cache(maxsize=256)
def _parse(header: bytes) -> tuple[tuple[int, ...], np.dtype[Any], Any]:
    if not header.startswith(_MAGIC):
        raise ValueError("it starts with something else")
    # Arrays of many shapes share the slow part.
    start, _, shape = header[_PREFIX_BYTES:].decode().rpartition(_SHAPE_KEY)
    lengths = shape.partition(")")[0].replace(",", " ").split()
    return tuple(map(int, lengths)), *_parse_type(start)


@lru_cache(maxsize=256)
def _parse_type(start: str) -> tuple[np.dtype[Any], str]:
    fields = ast.literal_eval(start + "}")
    dtype = descr_to_dtype(fields["descr"])
    if dtype.hasobject:
        raise ValueError("its elements would be taken for pointers")
    return dtype, "F" if fields["fortran_order"] else "C"
