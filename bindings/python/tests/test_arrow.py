import subprocess
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import BLOCKCTL, assert_same

import blockd

GOLD = sorted(Path(__file__).parents[4].glob("shared/arrow-gold/*.arrow_file"))
DATA = {"word": ["a", "b"], "n": [1, 2]}
TABLE = pa.table(DATA, metadata={"origin": "test"})


@pytest.mark.parametrize("path", GOLD, ids=[path.stem for path in GOLD])
def test_arrow_integration_file_comes_back_whole_sliced_and_empty(round_trip, path):
    try:
        table = pa.ipc.open_file(path).read_all()
    except pa.ArrowInvalid:
        pytest.skip("this PyArrow cannot read the file")
    for part in table, table.slice(1), table.slice(3, 9), table.slice(0, 0):
        got = round_trip(part)
        got.validate(full=True)
        assert got.schema.equals(part.schema, check_metadata=True)
        assert got.equals(part)


@pytest.mark.parametrize(
    "value",
    [
        TABLE,
        TABLE.select([]),
        TABLE.to_batches()[0],
        TABLE.to_batches()[0][:0],
        TABLE["n"],
        pa.chunked_array([], pa.int8()),
        pa.array(["a", None]),
        pa.array([], pa.string()),
        pa.array(["a", "b", "a"]).dictionary_encode()[1:],
    ],
    ids=lambda value: type(value).__name__,
)
def test_pyarrow_value_keeps_its_type(round_trip, value):
    got = round_trip(value)
    assert_same(got, value)
    assert len(got) == len(value)


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame])
def test_table_from_any_library_is_read_by_the_others(store, level, make):
    store.put("words", make(DATA), level)
    words = store.table("words")
    store.put("words", make({"word": ["later"]}), level)
    for _ in range(2):
        assert duckdb.sql("select word, n from words").fetchall() == [("a", 1), ("b", 2)]
    assert pl.DataFrame(words).to_dict(as_series=False) == DATA
    assert pa.table(words.select(["n"])).to_pydict() == {"n": [1, 2]}
    assert (len(words), words.column_names) == (2, ["word", "n"])
    head = [BLOCKCTL, "--socket", store.socket, "head", "words"]
    assert "later" in subprocess.check_output(head, text=True)


def test_table_needs_no_pickle_and_gives_chosen_columns(store, restored):
    name = restored(TABLE)
    assert store.get(name).equals(TABLE, check_metadata=True)
    assert store.get(name, columns=["n"]) == TABLE.select(["n"])
    assert store.table(name, columns=["n"]).column_names == ["n"]


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"\xff"]).view(pa.string()),
        pa.DictionaryArray.from_arrays([5], ["a"], safe=False),
    ],
    ids=["not_utf8", "key_out_of_range"],
)
def test_invalid_arrow_data_is_refused(store, level, column, is_stream):
    table = pa.table({"x": column})
    with pytest.raises(blockd.Invalid):
        store.put("table", table.to_reader() if is_stream else table, level)
    assert "table" not in store


def test_stream_larger_than_memory_goes_to_disk():
    batch = pa.record_batch({"n": np.random.default_rng(0).integers(2**62, size=2**17)})
    stream = pa.RecordBatchReader.from_batches(batch.schema, (batch for _ in range(40)))
    with blockd.serve(memory="16MiB") as store:
        store.put("large", stream, "MEMORY_AND_DISK")
        assert store.stats().tiers.disk.blocks == 1
        assert store.get("large") == pa.Table.from_batches([batch] * 40)


def test_exception_in_a_stream_leaves_the_old_value(store, level):
    def batches():
        yield from TABLE.to_batches()
        raise RuntimeError("the source went away")

    store.put("table", "old")
    with pytest.raises(blockd.Error, match="the source went away"):
        store.put("table", pa.RecordBatchReader.from_batches(TABLE.schema, batches()), level)
    assert store.get("table") == "old"


def test_stream_may_read_from_the_store_that_it_is_put_in(store):
    store.put("source", TABLE)
    batches = (store.get("source").to_batches()[0] for _ in range(2))
    store.put("twice", pa.RecordBatchReader.from_batches(TABLE.schema, batches))
    assert store.get("twice") == pa.concat_tables([TABLE, TABLE])


def test_dictionary_that_would_lose_its_extension_type_is_refused(store):
    tensors = pa.FixedShapeTensorArray.from_storage(
        pa.fixed_shape_tensor(pa.int8(), [1]), pa.array([[7]], pa.list_(pa.int8(), 1))
    )
    column = pa.DictionaryArray.from_arrays([0], tensors)
    for each in column, pa.ListArray.from_arrays([0, 1], column):
        with pytest.raises(blockd.Invalid, match='"odd" has a dictionary of an extension type'):
            store.put("table", pa.table({"plain": tensors, "odd": each}))


def test_column_name_that_arrow_would_cut_short_is_refused(store):
    with pytest.raises(blockd.Invalid, match="NUL"):
        store.put("table", pa.table({"a\0b": [1]}))
