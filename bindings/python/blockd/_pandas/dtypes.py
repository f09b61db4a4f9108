"""The column types that have an exact name in JSON."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

MASKED = (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray)


def describe_dtype(dtype: Any) -> str | None:
    if isinstance(dtype, np.dtype):
        is_plain = dtype.isnative and dtype.metadata is None and dtype.itemsize <= 8
        return dtype.name if is_plain and dtype.kind in "biufmMO" else None
    if type(dtype) is pd.StringDtype:
        return f"string {dtype.storage} {'NA' if dtype.na_value is pd.NA else 'NaN'}"
    if type(dtype) is pd.DatetimeTZDtype:
        try:
            zone = decode_dtype(dtype.name).tz
        except (TypeError, ValueError, KeyError):
            return None
        return dtype.name if type(zone) is type(dtype.tz) and zone == dtype.tz else None
    return str(dtype.name) if dtype.construct_array_type() in MASKED else None


@lru_cache(maxsize=256)
def decode_dtype(description: str) -> Any:
    arguments: Any
    match description.split(" "):
        case ["string", storage, missing]:
            arguments = (storage,) if missing == "NA" else (storage, np.nan)
            return pd.StringDtype(*arguments)
    return pd.api.types.pandas_dtype(description)
