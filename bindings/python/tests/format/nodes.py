"""The nodes of the section "Table", and the table of leaves by type."""

import numpy as np
import pyarrow as pa
from pyarrow import types

from .container import require

OFFSET_BYTES = {pa.utf8(): 4, pa.binary(): 4, pa.large_utf8(): 8, pa.large_binary(): 8}
VIEWS = (pa.string_view(), pa.binary_view())


def outermost_dictionaries(type_):
    if isinstance(type_, pa.BaseExtensionType):
        return outermost_dictionaries(type_.storage_type)
    if types.is_dictionary(type_):
        return [type_]
    return [found for child in _child_types(type_) for found in outermost_dictionaries(child)]


def _child_types(type_):
    return [type_.field(i).type for i in range(type_.num_fields)]


def node(chunk, type_, dictionaries=None):
    """`dictionaries` yields each dictionary's values in turn. Without it, they are children."""
    if isinstance(type_, pa.BaseExtensionType):
        return type_.wrap_array(node(chunk, type_.storage_type, dictionaries))
    length = chunk.num()
    validity = chunk.optional(lambda: _boolean(chunk, length))
    if types.is_null(type_) or types.is_union(type_) or types.is_run_end_encoded(type_):
        require(validity is None, "null, union and run-end arrays have no validity")
    if types.is_null(type_):
        return pa.nulls(length)
    present = np.ones(length, bool)
    if validity is not None:
        bits = np.frombuffer(validity, np.uint8)
        present = np.unpackbits(bits, count=length, bitorder="little").astype(bool)

    if type_ in OFFSET_BYTES or type_ in VIEWS or types.is_fixed_size_binary(type_):
        return _strings(chunk, type_, present)
    if types.is_dictionary(type_):
        keys = _fixed(chunk, type_.index_type.byte_width, present)
        keys = pa.Array.from_buffers(type_.index_type, length, [validity, keys])
        values = next(dictionaries) if dictionaries else node(chunk, type_.value_type)
        return pa.DictionaryArray.from_arrays(keys, values, ordered=type_.ordered)
    buffers = [validity, *_leaves(chunk, type_, present)]
    children = [node(chunk, child, dictionaries) for child in _child_types(type_)]
    return pa.Array.from_buffers(type_, length, buffers, children=children)


def _leaves(chunk, type_, present):
    length = len(present)

    def whole(width, count=length):
        return _fixed(chunk, width, np.ones(count, bool))

    if types.is_boolean(type_):
        return [_boolean(chunk, length)]
    if types.is_list(type_) or types.is_map(type_):
        return [whole(4, length + 1)]
    if types.is_large_list(type_):
        return [whole(8, length + 1)]
    if types.is_list_view(type_):
        return [whole(4), whole(4)]
    if types.is_large_list_view(type_):
        return [whole(8), whole(8)]
    if types.is_union(type_):
        return [whole(1), whole(4)] if type_.mode == "dense" else [whole(1)]
    if types.is_fixed_size_list(type_) or types.is_struct(type_) or types.is_run_end_encoded(type_):
        return []
    return [_fixed(chunk, type_.byte_width, present)]


def _boolean(chunk, length):
    chunk.plain_bytes += (length + 7) // 8
    return pa.py_buffer(chunk.bytes((length + 7) // 8))


def _fixed(chunk, width, present):
    chunk.plain_bytes += len(present) * width
    n = int(np.count_nonzero(present))
    stored = chunk.wide(n, width) if width > 8 else chunk.ints(n).astype(f"<u{width}", copy=False)
    if n == len(present):
        return pa.py_buffer(stored.reshape(-1))
    values = np.zeros((len(present), *stored.shape[1:]), stored.dtype)
    values[present] = stored
    return pa.py_buffer(values.reshape(-1))


def _strings(chunk, type_, present):
    length, n = len(present), int(np.count_nonzero(present))
    if type_ in VIEWS:
        values, size = chunk.views(n)
        chunk.plain_bytes += 16 * length + size
    elif type_ in OFFSET_BYTES:
        values = chunk.strings(n)
        chunk.plain_bytes += OFFSET_BYTES[type_] * (length + 1) + sum(map(len, values))
    else:
        values = chunk.strings(n)
        require(all(len(value) == type_.byte_width for value in values), "each has the width")
        chunk.plain_bytes += length * type_.byte_width
    stored = iter(values)
    return pa.array([next(stored) if is_present else None for is_present in present], type_)
