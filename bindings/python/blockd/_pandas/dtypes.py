"""The column types that have an exact name in JSON."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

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
        return _describe_zoned(dtype)
    return str(dtype.name) if dtype.construct_array_type() in MASKED else None


def _describe_zoned(dtype: pd.DatetimeTZDtype) -> str | None:
    # pandas 2 takes a bare name for pytz's zone, and dateutil's UTC is unequal to its own pickle.
    by_key = f"zoneinfo {dtype.unit} {getattr(dtype.tz, 'key', '')}"
    for description in dtype.name, by_key, f"datetime64[{dtype.unit}, dateutil/UTC]":
        with suppress(TypeError, ValueError, KeyError):
            zone = decode_dtype(description).tz
            if type(zone) is type(dtype.tz) and zone == dtype.tz:
                return description
    return None


@lru_cache(maxsize=256)
def decode_dtype(description: str) -> Any:
    arguments: Any
    match description.split(" "):
        case ["string", storage, missing]:
            arguments = (storage,) if missing == "NA" else (storage, np.nan)
            return pd.StringDtype(*arguments)
        case ["zoneinfo", unit, key]:
            arguments = unit, ZoneInfo(key)
            return pd.DatetimeTZDtype(*arguments)
    return pd.api.types.pandas_dtype(description)
