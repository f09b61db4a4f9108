import numpy as np
import pytest
from support import LEVELS, assert_same, is_shared_array

import blockd

GRID = np.arange(24).reshape(2, 3, 4)
RECORD = [("id", "<i2"), ("at", "M8[s]"), ("é'", ">f4", (2,)), ("in", [("shape", "S3")])]


def read_only(array):
    array.flags.writeable = False
    return array


PLAIN = {
    **{code: GRID.astype(code) for code in ["?", "i1", "u8", "f2", "f8", "g", "c16", "S3", "U2"]},
    "fortran": np.asfortranarray(GRID),
    "transposed": GRID.transpose(1, 0, 2),
    "strided": GRID[:, ::-2, 1:],
    "broadcast": np.broadcast_to(1.5, (3, 2)),
    "zero_dimensions": np.array(1.5),
    "empty": np.empty((0, 3)),
    "big_endian": GRID.astype(">i4"),
    "datetime": np.array(["2024-01-01", "NaT"], "M8[D]"),
    "timedelta": GRID.astype("m8[10ms]"),
    "structured": np.ones(3, RECORD),
    "some_fields": np.ones(3, "i1,i8,f4")[["f0", "f2"]],
    "void": np.frombuffer(b"abcdef", "V3"),
    "read_only": read_only(GRID.copy()),
}
PICKLED = {
    "objects": np.array([1, "a", None], object),
    "variable_strings": np.array(["a", "bc"], np.dtypes.StringDType()),
    "aligned": np.ones(2, np.dtype("i1,i8", align=True)),
    "reordered_fields": np.ones(3, "i1,i8")[["f1", "f0"]],
    "metadata": np.ones(2, np.dtype("i4", metadata={"unit": "m"})),
    "no_fields": np.ones(2, []),
    "records": np.ones(2, "i4,f8").view(np.recarray),
    "read_only_records": read_only(np.ones(2, "i4,f8").view(np.recarray)),
    "masked": np.ma.array(GRID, mask=GRID % 2, fill_value=7, hard_mask=True),
    "masked_nowhere": np.ma.array([1.5, 2.5]),
    "masked_structured": np.ma.array(np.ones(2, "i4,f8"), mask=[(0, 1), (0, 0)]),
    "masked_objects": np.ma.array([1, "a"], object, mask=[0, 1], hard_mask=True),
    "masked_with_no_dimensions": np.ma.array(1, mask=True),
    "masked_bytes": np.ma.array(np.ones(2, "u1"), mask=[0, 1]),
    "scalar": np.float32(1.5),
}
ARRAYS = PLAIN | PICKLED


@pytest.mark.parametrize("name", ARRAYS)
def test_array_comes_back_equal_alone_and_in_a_dict(round_trip, name):
    assert_same(round_trip(ARRAYS[name]), ARRAYS[name])
    assert_same(round_trip({"array": ARRAYS[name]}), {"array": ARRAYS[name]})


def test_generated_arrays_come_back_equal(round_trip):
    rng = np.random.default_rng(0)
    for _ in range(200):
        dtype = list(PLAIN.values())[rng.integers(len(PLAIN))].dtype
        shape = rng.integers(5, size=rng.integers(1, 4))
        array = rng.integers(99, size=shape).astype(dtype).transpose(rng.permutation(len(shape)))
        array = array[:: rng.choice([1, 2, -1])]
        assert_same(round_trip(array), array)


def test_plain_arrays_need_no_pickle(store, restored):
    for name, array in PLAIN.items():
        assert_same(store.get(restored(array, name)), array)


@pytest.mark.parametrize("level", LEVELS)
def test_write_to_an_array_stays_private(store, level):
    store.put("array", np.zeros(100_000), level)
    written, other = store.get("array"), store.get("array")
    written[:] = 1
    assert written.all()
    assert not other.any()
    assert not store.get("array").any()


@pytest.mark.parametrize("level", ["MEMORY_ONLY", "OFF_HEAP"])
def test_large_array_is_shared_until_written(round_trip):
    array = round_trip(np.arange(100_000))
    assert is_shared_array(array)
    array[:] = 0
    assert not is_shared_array(array)


@pytest.mark.parametrize("rows", [2, 50_000])
@pytest.mark.parametrize("level", LEVELS)
def test_created_array_is_published_on_exit_and_then_private(store, level, rows):
    with store.create("array", (rows, 3), "float32", level=level) as array:
        assert not array.any()
        array[:] = 7
        assert "array" not in store
    assert (array == 7).all()
    array[:] = 8
    np.testing.assert_array_equal(store.get("array"), np.full((rows, 3), 7, "f4"), strict=True)
    assert store.info("array").level == level


@pytest.mark.parametrize("level", LEVELS)
def test_exception_in_create_leaves_the_old_value(store, level):
    store.put("array", "old")
    with pytest.raises(ZeroDivisionError), store.create("array", 100_000, level=level) as array:
        array[:] = 1
        raise ZeroDivisionError
    store.put("next", np.zeros(100_000), level)
    array[:] = 2
    assert store.get("array") == "old"
    assert not store.get("next").any()


@pytest.mark.parametrize(("shape", "dtype"), [((), "i4"), (0, "f8"), ([2], "3f4"), (2, RECORD)])
def test_create_takes_what_zeros_takes(store, shape, dtype):
    with store.create("array", shape, dtype):
        pass
    assert_same(store.get("array"), np.zeros(shape, dtype))


def test_create_refuses_objects(store):
    with pytest.raises(blockd.Invalid, match="in place"), store.create("array", 3, object):
        pass
