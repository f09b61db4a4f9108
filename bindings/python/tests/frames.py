"""pandas values. The ordinary ones need no pickle."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa


class Survey(pd.DataFrame):
    _metadata = ["title"]  # noqa: RUF012

    @property
    def _constructor(self):
        return Survey


class Readings(pd.Series):
    @property
    def _constructor(self):
        return Readings


def objects(*values):
    return pd.Series(list(values), dtype=object)


def arrow(values, arrow_type):
    return pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type)))


def numbers(**axes):
    return pd.DataFrame(np.arange(6).reshape(3, 2), **axes)


def with_attrs(attrs):
    frame = numbers()
    frame.attrs = attrs
    return frame


DAYS = pd.date_range("2024-03-30", periods=3)
TIMES = pd.Series([DAYS[0], pd.NaT, DAYS[2]])
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

ORDINARY_COLUMNS = {
    **{name: pd.Series([0, 1, np.iinfo(name).max], dtype=name) for name in INTEGERS},
    **{f"float{n}": pd.Series([-0.0, np.nan, np.inf], dtype=f"float{n}") for n in (16, 32, 64)},
    **{
        f"masked_{name}": pd.Series([1, None, 0], dtype=name)
        for name in ("Int8", "Int64", "UInt64", "Float32", "Float64", "boolean")
    },
    **{f"datetime_{unit}": TIMES.dt.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    **{f"timedelta_{unit}": (TIMES - DAYS[1]).dt.as_unit(unit) for unit in ("s", "ns")},
    "bool": pd.Series([True, False, True]),
    "masked_all_missing": pd.Series([None] * 3, dtype="Int32"),
    "float_all_missing": pd.Series([np.nan] * 3),
    "text": pd.Series(["a", None, "é\0"]),
    "string_python": pd.Series(["a", None, ""], dtype="string[python]"),
    "string_pyarrow": pd.Series(["a", None, ""], dtype="string[pyarrow]"),
    "object_text": objects("a", None, "c"),
    "object_text_with_nan": objects("a", np.nan, "c"),
    "object_bytes": objects(b"a", None, b"\xff"),
    "object_bools": objects(True, None, False),
    "object_dates": objects(dt.date(1, 1, 1), None, dt.date(9999, 12, 31)),
    "object_none": objects(None, None, None),
    "utc": TIMES.dt.tz_localize("UTC"),
    "named_zone": TIMES.dt.tz_localize("Europe/Paris"),
    "named_zone_in_seconds": TIMES.dt.as_unit("s").dt.tz_localize("Asia/Tokyo"),
    "zoneinfo": TIMES.dt.tz_localize(ZoneInfo("America/New_York")),
    "fixed_offset": TIMES.dt.tz_localize(dt.timezone(dt.timedelta(hours=5, minutes=30))),
    "category": pd.Series(["b", None, "a"], dtype="category"),
    "category_ordered": pd.Series(pd.Categorical([1, 3, 1], [3, 2, 1], ordered=True)),
    "category_of_bools": pd.Series([True, False, True], dtype="category"),
    "category_of_times": TIMES.dt.tz_localize("UTC").astype("category"),
    "category_all_missing": pd.Series(pd.Categorical([None] * 3, ["a", "b"])),
    "category_with_none_to_choose": pd.Series(pd.Categorical([None] * 3, [])),
    "arrow_int": arrow([1, None, 3], pa.int32()),
    "arrow_string": arrow(["a", None, ""], pa.string()),
    "arrow_list": arrow([[1], None, []], pa.list_(pa.int64())),
    "arrow_struct": arrow([{"a": 1}, None, {"a": None}], pa.struct([("a", pa.int8())])),
    "arrow_decimal": arrow([Decimal("1.50"), None, 0], pa.decimal128(9, 2)),
    "arrow_time": arrow([0, None, 1], pa.timestamp("ms", "Europe/Paris")),
    "arrow_dictionary": arrow(["a", None, "a"], pa.dictionary(pa.int8(), pa.string())),
}

ODD_COLUMNS = {
    "cut": pd.cut(pd.Series([1, 5, 9]), 2),
    "large_integers": objects(2**63 + 1, None, 2**70),
    "integers_with_none": objects(2**53 + 1, None, 1),
    "dicts": objects({"a": 1}, {"b": "x"}, None),
    "tuples": objects((1, 2), (), (1, "a")),
    "lists": objects([1], [], [2.5, None]),
    "mixed": objects(1, "a", 2.5),
    "text_and_floats": objects("a", 1.5, np.nan),
    "bools_and_floats": objects(True, 1.0, np.nan),
    "two_kinds_of_missing": objects("a", None, np.nan),
    "text_with_na": objects("a", pd.NA, "b"),
    "object_floats": objects(1.5, 2.5, np.nan),
    "object_datetimes": objects(dt.datetime(2024, 1, 1), None, dt.datetime(1, 1, 1)),
    "times_of_day": objects(dt.time(1), None, dt.time(2, tzinfo=dt.UTC)),
    "decimals": objects(Decimal("1.0"), Decimal("1.00"), Decimal("Infinity")),
    "surrogates": objects("\ud800", "a", None),
    "sparse": pd.Series(pd.arrays.SparseArray([0, 1, 0])),
    "sparse_floats": pd.Series(pd.arrays.SparseArray([np.nan, 1.5, np.nan])),
    "complex": pd.Series([1j, 2, np.nan]),
    "long_double": pd.Series([1, 2, 3], dtype=np.longdouble),
    "periods": TIMES.dt.to_period("M"),
    "intervals": pd.Series(pd.interval_range(0, 3, closed="left")),
    "dateutil_zone": TIMES.dt.tz_localize("dateutil/UTC"),
    "named_offset": TIMES.dt.tz_localize(dt.timezone(dt.timedelta(hours=1), "Home")),
    "category_of_mixed": objects(1, "a", 1).astype("category"),
    "category_of_a_range": pd.Series(pd.Categorical.from_codes([0, 2, -1], pd.RangeIndex(3))),
    "category_of_periods": TIMES.dt.to_period("D").astype("category"),
}

ORDINARY_INDEXES = {
    "stepped_range": pd.RangeIndex(10, 1, -3, name="step"),
    "integers": pd.Index([3, 1, 1], name="id"),
    "floats": pd.Index([0.5, np.nan, 2]),
    "text": pd.Index(["a", "b", "a"]),
    "bools": pd.Index([True, False, True]),
    "masked": pd.Index([1, None, 3], dtype="Int64"),
    "daily": DAYS,
    "monthly_with_zone": pd.date_range("2024", periods=3, freq="MS", tz="Europe/Paris"),
    "business_days": pd.bdate_range("2024-01-05", periods=3),
    "timedeltas": pd.timedelta_range(0, periods=3, freq="90min"),
    "categories": pd.CategoricalIndex(["b", "a", "b"], ["b", "z", "a"], ordered=True),
    "multi": pd.MultiIndex.from_arrays([["b", "a", None], [1, 2, 2]], names=["x", None]),
    "multi_with_unused_levels": pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]])[:3],
}

ODD_INDEXES = {
    "periods": pd.period_range("2024", periods=3, freq="Q"),
    "intervals": pd.interval_range(0, 3),
    "dates": pd.Index(DAYS.date),
    "mixed": pd.Index([1, "1", None]),
    "tuples": pd.Index([(1, 2), (3,), ()], tupleize_cols=False),
    "holidays": pd.bdate_range("2024-01-01", periods=3, freq="C", holidays=["2024-01-02"]),
    "date_offset": pd.date_range("2024", periods=3, freq=pd.DateOffset(months=1, days=1)),
    "named_by_a_tuple": pd.Index([1, 2, 3], name=("a", 1)),
    "multi_of_days": pd.MultiIndex.from_product([DAYS, ["a"]]),
    "multi_of_categories": pd.MultiIndex.from_arrays([pd.Categorical(list("aba")), [1, 2, 3]]),
    "multi_of_one_level": pd.MultiIndex.from_arrays([[1, 2, 3]]),
}


def _frames(columns, indexes):
    return {
        **{name: pd.DataFrame({"x": column, "n": range(3)}) for name, column in columns.items()},
        **{f"index_{name}": numbers(index=index) for name, index in indexes.items()},
    }


_SALES = pd.DataFrame({"k": pd.Categorical(list("aab")), "day": DAYS, "v": [1.0, 2.0, 3.0]})

ORDINARY = {
    **_frames(ORDINARY_COLUMNS, ORDINARY_INDEXES),
    "every_column": pd.DataFrame(ORDINARY_COLUMNS),
    "strided": pd.DataFrame(ORDINARY_COLUMNS).iloc[::-2],
    "concatenated": pd.concat([pd.DataFrame(ORDINARY_COLUMNS)] * 2),
    "nothing": pd.DataFrame(),
    "no_columns": pd.DataFrame(index=range(3)),
    "only_an_index": pd.DataFrame(index=["a", "b"]),
    "no_rows": pd.DataFrame(columns=["a", "b"]),
    "dummies_of_bools": pd.get_dummies(pd.Series([True, False, True])),
    "duplicate_labels": numbers(columns=["a", "a"]),
    "mixed_labels": numbers(columns=[1, "1"]),
    "missing_labels": numbers(columns=[np.nan, 1.5]),
    "unusual_labels": numbers(columns=["", "a\0b"]),
    "label_like_the_index": numbers(columns=["a", "b"], index=pd.Index([4, 5, 6], name="a")),
    "named_labels": numbers(columns=pd.Index(["a", "b"], name="letter")),
    "attrs": with_attrs({"unit": "m", "scale": [1, 2.5, None]}),
    "no_duplicates_allowed": numbers().set_flags(allows_duplicate_labels=False),
    "described": numbers().describe(),
    "series": pd.Series([1.5, 2.5], index=["a", "b"], name="x"),
    "series_with_no_name": pd.Series(["a", "b"]),
    "series_named_by_a_number": pd.Series([1], name=0),
    "series_with_no_rows": pd.Series([], dtype=object),
    "value_counts": pd.Series(["a", "b", "a"]).value_counts(),
}

ODD = {
    **_frames(ODD_COLUMNS, ODD_INDEXES),
    **{
        f"labels_{name}": numbers(index=index).T
        for name, index in (ORDINARY_INDEXES | ODD_INDEXES).items()
    },
    "big_endian": pd.DataFrame({"x": pd.Series(np.arange(3, dtype=">i4"))}),
    "every_column_with_no_rows": pd.DataFrame(ORDINARY_COLUMNS | ODD_COLUMNS).iloc[:0],
    "pivot_on_a_category": _SALES.pivot(index="day", columns="k", values="v"),
    "aggregated": _SALES.groupby("k", observed=False).agg({"v": ["sum", "max"]}),
    "attrs_of_objects": with_attrs({1: (2, 3), "when": DAYS[0]}),
    "series_named_by_a_tuple": pd.Series([1], name=("a", 1)),
    "series_of_a_row": numbers(index=DAYS).iloc[1],
    "frame_subclass": Survey({"a": [1, 2]}),
    "series_subclass": Readings([1, 2]),
}
