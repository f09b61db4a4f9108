import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from frames import ODD, ODD_COLUMNS, ODD_INDEXES, ORDINARY, ORDINARY_COLUMNS, ORDINARY_INDEXES
from support import assert_same, is_shared, is_shared_array

import blockd

FRAMES = {**ORDINARY, **{f"odd_{name}": frame for name, frame in ODD.items()}}
COLUMNS = [*ORDINARY_COLUMNS.values(), *ODD_COLUMNS.values()]
INDEXES = [*ORDINARY_INDEXES.values(), *ODD_INDEXES.values()]
FLAT_INDEXES = [index for index in INDEXES if not isinstance(index, pd.MultiIndex)]


@pytest.mark.parametrize("name", FRAMES)
def test_pandas_value_comes_back_equal(round_trip, name):
    assert_same(round_trip(FRAMES[name]), FRAMES[name])


def random_frame(seed):
    pick = random.Random(seed)
    rows = np.random.default_rng(seed).integers(3, size=pick.choice([0, 1, 2, 9, 65, 3000]))
    columns = [
        column.take(rows).reset_index(drop=True)
        for column in pick.choices(COLUMNS, k=pick.randint(1, 5))
    ]
    frame = pd.concat(columns, axis=1)
    labels = pick.choice([*INDEXES, pd.Index(["a", "a_1", "__index_level_0__"])])
    frame.columns = labels.take(pick.choices(range(3), k=len(columns)))
    if pick.random() < 0.7:
        levels = [index.take(rows) for index in pick.sample(FLAT_INDEXES, 2)]
        one = pick.choice(INDEXES).take(rows)
        frame.index = pd.MultiIndex.from_arrays(levels) if pick.random() < 0.3 else one
    frame = frame.iloc[pick.choice([0, 0, 1, 7]) :: pick.choice([1, 1, 2, -1])]
    frame.attrs = pick.choice([{}, {"seed": seed}, {"seeds": {seed}}])
    return frame.iloc[:, 0] if pick.random() < 0.2 else frame


@pytest.mark.parametrize("seed", range(150))
def test_generated_frame_comes_back_equal(round_trip, seed):
    frame = random_frame(seed)
    assert_same(round_trip(frame), frame)


def wide_frame(seed):
    """Long runs of numbers, among columns of any other type."""
    pick, numbers = random.Random(seed), np.random.default_rng(seed)
    other = pd.DataFrame(random_frame(seed))
    parts = [other.iloc[:, [at]].reset_index(drop=True) for at in range(other.shape[1])]
    for dtype in pick.choices(["f8", "f4", "i8", "u1", "?"], k=pick.randint(1, 3)):
        run = numbers.integers(9, size=(len(other), pick.choice([31, 32, 70]))).astype(dtype)
        parts.append(pd.DataFrame(np.where(run == 0, np.nan, run) if dtype == "f8" else run))
    parts = pick.sample(parts, len(parts)) if seed % 4 else parts[-1:]
    return pd.concat(parts, axis=1, ignore_index=seed % 3 > 0).set_axis(other.index)


@pytest.mark.parametrize("seed", range(40))
def test_wide_frame_comes_back_equal(round_trip, seed):
    assert_same(round_trip(wide_frame(seed)), wide_frame(seed))


@pytest.mark.filterwarnings("error")
def test_wide_frame_is_shared_in_one_piece_and_written_in_private(store):
    frame = pd.DataFrame(np.random.default_rng(0).random((500, 200))).add_prefix("x")
    frame.iloc[::7] = np.nan
    store.put("wide", frame, "MEMORY_ONLY")
    got, expected = store.get("wide"), frame.copy()
    assert is_shared_array(got.to_numpy())
    for each in got, expected:
        each.loc[3, "x5"] = -1.0
        # pandas would warn here of a frame in many pieces.
        each["added"] = 1
    assert got.equals(expected)
    assert store.get("wide").equals(frame)
    frame["x7"] = 0.0
    store.put("wide", frame, "MEMORY_ONLY")
    assert is_shared_array(store.get("wide")["x8"].to_numpy())
    if pd.__version__ >= "3":
        assert is_shared_array(store.get("wide").iloc[:, 10:].to_numpy())
    for columns in frame.columns, frame.columns[::-1], frame.columns[::2], ["x1"] * 40:
        assert store.get("wide", columns=list(columns)).equals(frame[columns])


def test_frame_of_many_batches_comes_back_equal(round_trip):
    rows = np.sort(np.random.default_rng(0).integers(3, size=150_000))
    names = ["float64", "masked_Int64", "text", "named_zone", "category", "category_ordered"]
    frame = pd.DataFrame({name: ORDINARY_COLUMNS[name] for name in names})
    frame = frame.set_axis(ORDINARY_INDEXES["multi_with_unused_levels"]).take(rows)
    frame["text"] = pd.concat([frame["text"][:1000], frame["text"][1000:]]).array
    got = round_trip(frame)
    assert got.equals(frame)
    assert got.dtypes.equals(frame.dtypes)
    assert_same(got[::5000], frame[::5000])


@pytest.mark.parametrize("rows", [3, 30_000])
def test_loc_writes_work_and_stay_private(store, level, rows):
    columns = ORDINARY_COLUMNS | ODD_COLUMNS
    names = ["int64", "float64", "bool", "masked_Int64", "masked_boolean", "text", "object_text"]
    names += ["named_zone", "datetime_ns", "category", "arrow_int", "complex", "periods"]
    frame = pd.DataFrame({name: columns[name] for name in names})
    frame = frame.take(np.arange(rows) % 3).reset_index(drop=True)
    store.put("frame", frame, level)
    written, other, expected = store.get("frame"), store.get("frame"), frame.copy()
    for name in names:
        written.loc[1, name] = expected.loc[1, name] = frame.loc[0, name]
    assert written.equals(expected)
    assert other.equals(frame)
    assert store.get("frame").equals(frame)


def test_equal_columns_are_written_apart(round_trip):
    zeros = np.zeros(20_000)
    got = round_trip(pd.DataFrame({"a": zeros, "b": zeros}, index=zeros, copy=False))
    got.iloc[0, 0] = 1
    assert (got.iloc[0, 0], got.iloc[0, 1], got.index[0]) == (1, 0, 0)


def test_column_chosen_twice_is_written_apart(store):
    store.put("frame", pd.DataFrame({"a": [1, 2]}))
    got = store.get("frame", columns=["a", "a"])
    got.iloc[0, 0] = 9
    assert got.iloc[0].tolist() == [9, 1]


@pytest.mark.parametrize("level", ["MEMORY_ONLY", "OFF_HEAP"])
def test_large_columns_are_shared(round_trip):
    n = np.arange(300_000)
    frame = pd.DataFrame({"int": n, "float": np.where(n % 2, n, np.nan), "time": n.view("M8[ns]")})
    frame["zoned"] = frame["time"].dt.tz_localize("UTC")
    frame["masked"] = frame["float"].astype("Int64")
    frame["category"] = pd.Categorical(n % 3)
    frame["text"] = frame["int"].astype("string[pyarrow]")
    frame["odd"] = n * 1j
    got = round_trip(frame.set_axis(n * n))
    arrays = {name: got[name].values for name in ("int", "float", "time", "zoned", "odd")}
    arrays |= {"masked": got["masked"].array._data, "category": got["category"].array.codes}
    arrays["index"] = got.index.values
    assert [name for name, array in arrays.items() if not is_shared_array(array)] == ["odd"]
    text = pa.chunked_array(got["text"].array.__arrow_array__()).chunk(0).buffers()[2]
    assert is_shared(text.address + text.size // 2)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("every_column", ["text", "int8"]),
        ("every_column", []),
        ("index_multi", [1]),
        ("duplicate_labels", ["a"]),
        ("mixed_labels", ["1"]),
        ("odd_aggregated", [("v", "max")]),
        ("odd_dicts", ["x"]),
        ("odd_index_periods", [0]),
        ("odd_frame_subclass", ["a"]),
    ],
)
def test_columns_picks_what_indexing_would(store, level, name, columns):
    store.put("frame", FRAMES[name], level)
    assert_same(store.get("frame", columns=columns), FRAMES[name][columns])


def test_boolean_labels_are_chosen_by_name(store):
    frame = FRAMES["dummies_of_bools"]
    store.put("frame", frame)
    assert_same(store.get("frame", columns=[True]), frame.iloc[:, [1]])
    assert_same(store.get("frame", columns=[True, False]), frame.iloc[:, [1, 0]])


@pytest.mark.parametrize("name", ["every_column", "series", "odd_frame_subclass"])
def test_unknown_column_is_refused(store, name):
    store.put("frame", FRAMES[name])
    with pytest.raises(blockd.Invalid, match="no column"):
        store.get("frame", columns=["absent"])


def test_every_frame_is_a_table_to_other_readers(store):
    for name, frame in FRAMES.items():
        if "subclass" not in name:
            store.put(name, frame, "MEMORY_ONLY")
            table = pa.table(store.table(name))
            table.validate(full=True)
            assert table.num_rows == len(frame), name


def test_ordinary_frames_need_no_pickle(store, restored):
    for name, frame in ORDINARY.items():
        assert_same(store.get(restored(frame, name)), frame)


def test_pickled_columns_that_shared_their_values_are_written_apart(round_trip):
    frame = pd.DataFrame({"a": pd.cut([1, 2, 3, 4], 4)})
    frame["b"] = frame["a"]
    read = round_trip(frame)
    read.loc[0, "a"] = read.loc[3, "a"]
    assert read["b"].equals(frame["b"])


def test_dicts_with_distinct_keys_take_space_in_proportion(store):
    frame = pd.DataFrame({"counts": [{f"w{row}": 1} for row in range(4000)]})
    store.put("counts", frame)
    assert store.info("counts").size < 1 << 20
    assert_same(store.get("counts"), frame)


def test_list_that_contains_itself_comes_back(round_trip):
    cycle = []
    cycle.append(cycle)
    read = round_trip(pd.Series([cycle, None]))[0]
    assert read[0] is read


@pytest.mark.parametrize("claimed", ["O", "int64", "bool"])
@pytest.mark.parametrize("columns", [1, 40])
def test_note_that_misdescribes_a_column_is_corrupt(store, claimed, columns):
    frame = pd.DataFrame(np.ones((2, columns), "int8"))
    kind, table, note, is_in_memory = blockd._values.encode(frame)
    forged = kind, table, note.replace("int8", claimed), is_in_memory
    store._client.put([("forged", forged)], None, None)
    with pytest.raises(blockd.Corrupt, match="described as"):
        store.get("forged")
