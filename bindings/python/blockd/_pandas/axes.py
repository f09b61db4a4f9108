"""The index, which travels as columns, and the labels, which travel in the note."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd
from pandas.tseries.frequencies import to_offset

from .columns import decode_column, dictionary_parts, encode_column, to_dictionary
from .dtypes import decode_dtype, describe_dtype
from .parts import is_json

if TYPE_CHECKING:
    from .parts import Reader, Writer

_PLAIN_INDEXES = (pd.Index, pd.DatetimeIndex, pd.TimedeltaIndex, pd.CategoricalIndex)


def _encode_range(index: pd.RangeIndex, writer: Writer) -> dict[str, Any]:
    return {"range": [index.start, index.stop, index.step], "name": writer.value(index.name)}


def _decode_range(spec: dict[str, Any], reader: Reader) -> pd.Index[Any]:
    return pd.RangeIndex.from_range(range(*spec["range"]), name=reader.value(spec["name"]))


def encode_labels(labels: pd.Index[Any], writer: Writer) -> dict[str, Any]:
    if type(labels) is pd.RangeIndex:
        return _encode_range(labels, writer)
    dtype, values = describe_dtype(labels.dtype), labels.tolist()
    if type(labels) is pd.Index and dtype is not None and is_json(values):
        return {"values": values, "dtype": dtype, "name": writer.value(labels.name)}
    return writer.pickle(labels)


def decode_labels(spec: dict[str, Any], reader: Reader) -> pd.Index[Any]:
    labels: pd.Index[Any]
    if "range" in spec:
        labels = _decode_range(spec, reader)
    elif "values" in spec:
        dtype, name = decode_dtype(spec["dtype"]), reader.value(spec["name"])
        labels = pd.Index(spec["values"], dtype=dtype, name=name, tupleize_cols=False)
    else:
        labels = reader.value(spec)
    return labels


def encode_index(index: Any, writer: Writer) -> dict[str, Any]:
    if type(index) is pd.RangeIndex:
        return _encode_range(index, writer)
    labels = [
        f"__index_level_{n}__" if name is None else name for n, name in enumerate(index.names)
    ]
    names = [writer.value(name) for name in index.names]
    if type(index) is pd.MultiIndex:
        encoded = [to_dictionary(*level) for level in zip(index.codes, index.levels, strict=True)]
        if all(encoded):
            levels = [
                {**level[1], "field": writer.field(label, level[0])}
                for label, level in zip(labels, encoded, strict=True)
                if level
            ]
            return {"levels": levels, "names": names, "multi": True}
        arrays = [index.get_level_values(level) for level in range(index.nlevels)]
        for label, array in zip(labels, arrays, strict=True):
            encode_column(array, label, writer)
        return writer.pickle(index)
    level = encode_column(index, labels[0], writer)
    spec: dict[str, Any] = {"levels": [level], "names": names}
    if type(index) not in _PLAIN_INDEXES or "pickled" in level:
        return writer.pickle(index)
    if (freq := getattr(index, "freq", None)) is not None:
        spec["freq"] = writer.value(freq.freqstr if _has_exact_name(freq) else freq)
    return spec


def _has_exact_name(freq: Any) -> bool:
    try:
        return bool(to_offset(freq.freqstr) == freq)
    except ValueError:
        return False


def decode_index(spec: dict[str, Any], reader: Reader) -> pd.Index[Any]:
    index: Any
    if "range" in spec:
        index = _decode_range(spec, reader)
    elif "pickled" in spec:
        index = reader.value(spec)
    elif "multi" in spec:
        parts = [dictionary_parts(reader.table[level["field"]], level) for level in spec["levels"]]
        codes, levels = zip(*parts, strict=True)
        names = [reader.value(name) for name in spec["names"]]
        index = pd.MultiIndex(levels, codes, names=names, verify_integrity=False)
    else:
        array, name = decode_column(spec["levels"][0], reader), reader.value(spec["names"][0])
        index = pd.Index(array, dtype=array.dtype, name=name, copy=False, tupleize_cols=False)
        if "freq" in spec:
            index.freq = reader.value(spec["freq"])
    return index  # type: ignore[no-any-return]
