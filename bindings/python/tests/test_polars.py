import datetime as dt
from decimal import Decimal

import polars as pl
import pytest
from support import assert_same, is_shared_array

import blockd

SERIES = {
    "integers": pl.Series([1, None, 3], dtype=pl.UInt8),
    "int128": pl.Series([2**100, None, -(2**127)], dtype=pl.Int128),
    "uint128": pl.Series([2**127, None, 0], dtype=pl.UInt128),
    "floats": pl.Series([1.5, None, float("nan")]),
    "bools": pl.Series([True, None, False]),
    "text": pl.Series(["a", None, "longer than twelve bytes"]),
    "binary": pl.Series([b"a", None, b"\xff" * 20]),
    "enum": pl.Series(["b", None, "a"], dtype=pl.Enum(["z", "b", "a"])),
    "categorical": pl.Series(["b", None, "a"], dtype=pl.Categorical),
    "decimal": pl.Series([Decimal("1.50"), None, Decimal(0)]),
    "date": pl.Series([dt.date(2024, 1, 1), None, dt.date(1, 1, 1)]),
    "time": pl.Series([dt.time(1), None, dt.time(2)]),
    "zoned": pl.Series([0, None, 1]).cast(pl.Datetime("ms", "Europe/Paris")),
    "duration": pl.Series([0, None, 1]).cast(pl.Duration("ns")),
    "null": pl.Series([None] * 3),
    "list": pl.Series([["a"], None, []]),
    "list_of_nulls": pl.Series([[None], None, []]),
    "list_of_enums": pl.Series([["a"], None, []], dtype=pl.List(pl.Enum(["b", "a"]))),
    "array": pl.Series([[1, 2], None, [3, None]], dtype=pl.Array(pl.Int8, 2)),
    "struct": pl.Series([{"a": 1, "b": "x"}, None, {"a": None, "b": None}]),
}


class Ledger(pl.DataFrame):
    pass


@pytest.mark.parametrize("name", SERIES)
def test_polars_value_comes_back_equal(round_trip, name):
    series = SERIES[name]
    frame = pl.DataFrame({"^x.*$": series, "n": range(3)})
    chunked = pl.concat([frame, frame[1:]], rechunk=False)
    for value in series, series.alias("x")[1:], frame, frame[1:], frame[:0], chunked, {"f": frame}:
        assert_same(round_trip(value), value)


@pytest.mark.parametrize("frame", [pl.DataFrame(), Ledger({"a": [1]})], ids=["nothing", "subclass"])
def test_unusual_polars_frame_comes_back_equal(round_trip, frame):
    assert_same(round_trip(frame), frame)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (pl.LazyFrame({"a": [1]}), "collect"),
        (pl.DataFrame({"a": pl.Series([object()], dtype=pl.Object)}), "pointers"),
        (pl.Series([[1]], dtype=pl.List(pl.Int128)), "128-bit"),
        (pl.DataFrame({"a\0b": [1]}), "NUL"),
    ],
    ids=["lazy", "object", "nested_int128", "nul_in_a_name"],
)
def test_polars_value_that_cannot_come_back_is_refused(store, value, reason):
    for candidate in value, {"inside": value}:
        with pytest.raises(blockd.Invalid, match=reason):
            store.put("value", candidate)
    assert "value" not in store


def test_polars_frame_needs_no_pickle_and_gives_chosen_columns(store, restored):
    frame = pl.DataFrame(SERIES)
    name = restored(frame)
    assert_same(store.get(name), frame)
    assert_same(store.get(name, columns=["enum", "int128"]), frame["enum", "int128"])


def test_polars_columns_are_shared_and_writes_private(store):
    frame = pl.DataFrame({"n": range(100_000)})
    store.put_many({"alone": frame, "inside": {"frame": frame}})
    for got in store.get("alone"), store.get("inside")["frame"]:
        assert is_shared_array(got["n"].to_numpy(allow_copy=False))
        got[0, "n"] = 9
        assert got[0, "n"] == 9
    assert_same(store.get("alone"), frame)
