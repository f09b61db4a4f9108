"""What readers other than pandas see of a pickled column: Arrow's guess, or else text."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

if TYPE_CHECKING:
    from collections.abc import Iterable

REFUSALS = (pa.ArrowException, ValueError, TypeError, OverflowError)

# Arrow follows a list that contains itself for ever, and makes a column of every key of any dict.
_MAX_DEPTH = 16
_MAX_FIELDS = 256
_CONTAINERS: tuple[type[Any], ...] = (dict, list, tuple, set, type({}.values()), np.ndarray)


def likeness(column: Any) -> Any:
    if column.dtype != object or _is_modest(column.to_numpy(), (), set()):
        with suppress(*REFUSALS):
            guess = pa.array(column, from_pandas=True)
            values = getattr(guess, "dictionary", None)
            if isinstance(values, pa.ExtensionArray):
                return pa.DictionaryArray.from_arrays(
                    guess.indices, values.storage, ordered=guess.type.ordered
                )
            # An extension type such as an interval's would be registered only where pandas is.
            is_extension = isinstance(guess.type, pa.ExtensionType)
            return guess.cast(guess.type.storage_type) if is_extension else guess
    texts = [str(value).encode(errors="replace") for value in column]
    return pa.array(texts, pa.large_string(), mask=np.asarray(column.isna()))


def _is_modest(values: Iterable[Any], path: tuple[Any, ...], fields: set[tuple[Any, ...]]) -> bool:
    fields.add(path)
    if len(path) > _MAX_DEPTH or len(fields) > _MAX_FIELDS:
        return False
    for value in values:
        if not isinstance(value, _CONTAINERS):
            continue
        parts: Iterable[tuple[Any, Any]] = [(None, value)]
        if isinstance(value, dict):
            parts = ((key, [item]) for key, item in value.items())
        elif isinstance(value, np.ndarray):
            parts = [(None, value.flat if value.dtype == object else ())]
        if not all(_is_modest(items, (*path, key), fields) for key, items in parts):
            return False
    return True
