import threading
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from frames import ODD, ORDINARY
from support import assert_same, is_shared, is_shared_array

import blockd


@dataclass
class Model:
    weights: object


class Name(str):
    pass


@pytest.mark.parametrize(
    "value",
    [b"", b"x" * 70_000, "", "é" * 70_000, "\ud800", Name("a"), bytearray(b"a"), None, (1, [2])],
    ids=lambda value: type(value).__name__,
)
def test_python_value_keeps_its_type(round_trip, value):
    assert_same(round_trip(value), value)


def test_frames_in_a_dict_come_back_equal(round_trip):
    frames = {"ordinary": ORDINARY["every_column"], "odd": ODD["cut"]}
    assert_same(round_trip(frames), frames)


def test_buffers_in_a_model_are_shared_and_writes_private(store):
    n = np.arange(100_000)
    arrays = [n, n[::2], n.view("M8[s]"), n.reshape(100, -1).T, np.ma.array(n, mask=n % 2)]
    store.put("model", Model([pd.DataFrame({"n": n}), pa.table({"n": n}), *arrays]))
    frame, table, *got = store.get("model").weights
    assert [is_shared_array(array) for array in (frame["n"].values, *got)] == [True] * 6
    assert is_shared(table["n"].chunk(0).buffers()[1].address + n.nbytes // 2)
    frame.loc[0, "n"] = got[0][0] = 9
    frame, _, array, *_ = store.get("model").weights
    assert (frame.loc[0, "n"], array[0]) == (0, 0)


def test_value_that_does_not_pickle_is_refused(store):
    with pytest.raises(blockd.Invalid, match="lock"):
        store.put("value", Model(threading.Lock()))


@pytest.mark.parametrize("value", [b"bytes", "text"])
def test_bytes_and_text_need_no_pickle(store, restored, value):
    assert store.get(restored(value)) == value


@pytest.mark.parametrize("value", [Model(1), ODD["dicts"]], ids=["object", "frame"])
def test_restored_pickle_is_refused_unless_asked_for(store, restored, value):
    name = restored(value)
    store.persist(name, "DISK_ONLY")
    with pytest.raises(blockd.UntrustedPickle, match="allow_pickle"):
        store.get(name, default=None)
    with pytest.raises(blockd.UntrustedPickle):
        store.get_many([name])
    assert_same(store.get(name, allow_pickle=True), value)
    assert_same(store.get_many([name], allow_pickle=True)[name], value)


def test_copying_a_restored_table_does_not_make_its_pickle_trusted(store, restored):
    table = store.table(restored(ODD["dicts"]))
    for copy in table, pa.table(table):
        store.put("copy", copy)
        assert type(store.get("copy")) is pa.Table
