"""Cached functions within one process, and beside daemons and processes that die."""

import asyncio
import inspect
import json
import os
import pickle
import select
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import BLOCKCTL, assert_same, is_shared_array

import blockd

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def runs(store):
    """How often a new cached function runs when it is given each of the values."""

    def count(*values):
        ran = []
        function = store.cached(lambda value: ran.append(1))
        function.clear()
        for value in values:
            function(value)
        return len(ran)

    return count


def test_equal_arguments_share_an_entry(runs):
    columns = {"n": [1, 2, 3], "x": [0.5, None, 1.0], "s": ["a", None, "c"]}
    frame = pd.DataFrame(columns)
    grown = pd.DataFrame(index=[0, 1, 2]).assign(**columns)
    assert runs(frame, grown, pd.concat([frame[:1], frame[1:]]), frame[::-1][::-1]) == 1
    nested = {**columns, "l": [[1], None, [2, 3]], "r": [{"a": 1}, None, {"a": 2}], "b": [True] * 3}
    table = pa.table(nested)
    pieces = pa.concat_tables([table[:1], table[:0], table[1:]])
    assert runs(table, pieces, pa.concat_tables([table, table]).combine_chunks()[3:]) == 1
    polar = pl.DataFrame(nested).with_columns(c=pl.col("s").cast(pl.Categorical))
    assert runs(polar, pl.concat([polar[:1], polar[1:]], rechunk=False)) == 1
    array = np.arange(1 << 20).reshape(1024, -1)
    assert runs(array, np.asfortranarray(array), array.repeat(2, 1)[:, ::2]) == 1
    assert runs([one := [1], one], [[1], [1]]) == 1


def test_different_arguments_do_not(runs):
    large, frame = np.zeros(1 << 20), pd.DataFrame({"a": [1, 2]})
    nearly = large.copy()
    nearly[654_321] = 1
    cycle = []
    cycle.append(cycle)
    values = [
        *(1, 1.0, True, "1", b"1", None, 0.0, -0.0, [1], (1,), {1}, frozenset({1}), [[1]], cycle),
        *({"a": 1, "b": 2}, {"b": 2, "a": 1}, np.int64(1), np.array(1), np.array([1])),
        *(large, nearly, large.view("i8"), large.reshape(2, -1), np.array([1], "M8[s]")),
        *(np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1]), np.array([1], object)),
        *(frame, frame.a, frame[::-1], frame.astype("Int64"), frame.set_axis(["b"], axis=1)),
        *(
            frame.set_axis([5, 6]),
            frame.astype("category"),
            frame.astype(pd.CategoricalDtype([2, 1])),
        ),
        *(pd.Series(pd.date_range("2020", periods=2, tz=zone)) for zone in ("UTC", "Asia/Tokyo")),
        *(pa.array(items) for items in ([1, None], [None, 1], [[1], []], [[], [1]])),
        *(pa.array([[("k", n)]], pa.map_(pa.string(), pa.int8())) for n in (1, 2)),
        *(pl.Series([1]), pl.Series("a", [1]), pl.Series([1], dtype=pl.Int128), pl.Series([None])),
        *(pl.col("a"), pl.col("b"), pl.LazyFrame({"a": [1]}), pl.LazyFrame({"a": [2]})),
    ]
    assert runs(*values, *values) == len(values)


def test_bad_uses_say_what_to_do(store):
    function = store.cached(lambda items: 1)
    with pytest.raises(blockd.Invalid, match=r"'items'.*lock.*ignore=\['items'\]"):
        function([threading.Lock()])
    with pytest.raises(blockd.Invalid, match=r"generator.*ignore="):
        function(n for n in "a")
    for options, words in [
        ({"ignore": ["y"]}, "cannot ignore 'y'"),
        ({"ignore": "x"}, "must be a list"),
        ({"level": "NONE"}, "nothing can be cached"),
        ({"depends_on": "s3://a/b"}, "give a function"),
    ]:
        with pytest.raises(blockd.Invalid, match=words):
            store.cached(**options)(lambda x: x)


def test_a_hit_equals_a_miss_and_is_its_own_copy(store):
    @store.cached
    def make():
        return {"array": np.arange(1 << 18), "frame": pd.DataFrame({"a": [1]}), "pair": (1, "a")}

    for _ in range(3):
        result = make()
        assert_same(result, make.__wrapped__())
        result["array"][0] = result["frame"].loc[0, "a"] = 7
    assert is_shared_array(result["array"])


def test_a_variable_that_changes_between_calls_is_seen(store):
    settings = {"k": 1}
    function = store.cached(lambda x, y=2: settings["k"] * x * y)
    assert function(1) == 2
    assert function.explain(y=2, x=1).hit
    settings["k"] = 5
    assert function.explain(1).changes == ["the variable settings changed"]
    assert function(1) == 10


def test_a_frame_that_sql_names_is_seen(store, monkeypatch):
    function = store.cached(lambda: duckdb.sql("select k from named_frame").fetchall()[0][0])
    for k in 1, 2:
        monkeypatch.setitem(globals(), "named_frame", pd.DataFrame({"k": [k]}))
        assert function() == k


def test_a_lazy_frame_is_a_hit_until_its_file_changes(store, tmp_path):
    function, path = store.cached(lambda lazy: lazy.collect().item()), tmp_path / "a.parquet"
    for k in 1, 2:
        pl.DataFrame({"k": [k]}).write_parquet(path)
        assert function(pl.scan_parquet(path)) == k
        assert function.explain(pl.scan_parquet(path)).hit


def test_a_rewrite_within_one_tick_is_seen(store, tmp_path):
    function, path = store.cached(lambda path: path.read_text()), tmp_path / "a"
    for n in range(10, 60):
        path.write_text(str(n))
        os.utime(path, (0, 0))
        assert function(path) == str(n)
    path.unlink()
    assert function.explain(path).changes == [f"file {path} is gone"]
    assert f"file {path}" in function.explain(path).inputs


def test_nothing_is_stored_if_an_input_changes_during_the_call(store, tmp_path):
    @store.cached
    def function(path):
        text = path.read_text()
        subprocess.run(["sh", "-c", 'echo >> "$0"', path], check=True)
        return text

    (path := tmp_path / "a").write_text("")
    assert function(path) == ""
    assert "changed while it ran" in str(function.explain(path))
    assert function.clear() == 0


def test_a_call_that_changes_its_argument_always_runs(store):
    function = store.cached(lambda items: items.append(1))
    for items in [], []:
        with pytest.warns(RuntimeWarning, match="the argument items changed"):
            function(items)
        assert items == [1]


def test_an_outer_call_follows_its_inner_one(store):
    inner = store.cached(ttl="1h")(lambda: time.time_ns())

    @store.cached
    def outer():
        return inner()

    first = outer()
    assert outer() == first
    assert inner.invalidate()
    assert outer() != first
    brief = store.cached(ttl=0.05)(lambda: time.time_ns())
    around = store.cached(lambda: brief())
    first = around()
    time.sleep(0.1)
    assert around() != first


class Scaled:
    def __init__(self, k):
        self.k = k


def test_methods_go_by_their_object(store):
    class Model(Scaled):
        @store.cached
        def times(self, x):
            return self.k * x

    assert [Model(k).times(3) for k in (1, 2)] == [3, 6]
    assert Model(2).times.explain(3).hit
    assert Model(2).times.invalidate(x=3)
    assert not Model(2).times.explain(3).hit
    assert pickle.loads(pickle.dumps(store.cached(Scaled)))(4).k == 4


def test_threads_wait_and_take_over_after_an_exception(store):
    ran = []

    @store.cached(ignore=["ran"])
    def function(ran):
        ran.append(1)
        time.sleep(0.05)
        return 1 / (len(ran) - 1)

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(function, ran) for _ in range(8)]
    assert sorted(call.exception() is None for call in calls) == [False] + [True] * 7
    assert len(ran) == 2
    assert type(os.environ) is os._Environ


def test_recursion_does_not_deadlock(store):
    @store.cached
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @store.cached(ignore=["tries"])
    def retry(tries):
        if tries == 2:
            return ThreadPoolExecutor().submit(retry, 1).result()
        return retry(0) if tries else "done"

    assert list(ThreadPoolExecutor(4).map(fibonacci, [30, 29, 30, 28])) == [
        832040,
        514229,
        832040,
        317811,
    ]
    assert retry(2) == "done"


def test_a_cancelled_task_is_taken_over(store):
    ran = []

    @store.cached(ignore=["pause"])
    async def function(pause):
        ran.append(1)
        await asyncio.sleep(pause)
        return pause

    async def main():
        first, *rest = (asyncio.create_task(function(pause)) for pause in (600, 0.01, 0.01))
        await asyncio.sleep(0.02)
        first.cancel()
        return await asyncio.gather(*rest)

    assert inspect.iscoroutinefunction(function)
    assert asyncio.run(main()) == [0.01, 0.01]
    assert len(ran) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_process_is_taken_over_and_a_forked_one_stores_nothing(store):
    @store.cached(ignore=["act"])
    def function(act):
        return act()

    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            function(lambda: (os.write(writer, b"!"), time.sleep(600)))
        finally:
            os._exit(1)
    os.read(reader, 1)
    threading.Timer(0.1, os.kill, (child, signal.SIGKILL)).start()
    assert function(lambda: "waiter") == "waiter"
    os.waitpid(child, 0)

    function.clear()
    parent = os.getpid()
    try:
        child = function(os.fork)
    finally:
        if os.getpid() != parent:
            os._exit(0)
    os.waitpid(child, 0)
    assert function(list) == child


def test_what_cannot_be_stored_is_still_returned():
    with blockd.serve(memory="8MiB") as store:
        function = store.cached(level="MEMORY_ONLY", ignore=["make"])(lambda make: make())
        with pytest.warns(RuntimeWarning, match="not cached: cannot store"):
            assert len(function(lambda: bytes(32 << 20))) == 32 << 20
        with pytest.warns(RuntimeWarning, match="not cached: cannot store"):
            assert function(lambda: lambda: 7)() == 7
        with pytest.warns(RuntimeWarning, match="is a stream"):
            assert function(lambda: pa.table({"a": [1]}).to_reader()).read_all().num_rows == 1


def test_a_result_outlives_a_daemon_killed_during_the_call_or_after_it(default_daemon):
    store = blockd.connect()

    def kill():
        handle = os.pidfd_open(store.pid)
        signal.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [])
        return "computed"

    function = store.cached(ignore=["act"])(lambda act: act())
    assert function(kill) == "computed"
    kill()
    assert function(list) == "computed"


def test_ls_shows_entries_hits_and_time_saved(store):
    @store.cached
    def listed(n):
        time.sleep(0.05)

    for n in 1, 2, 1, 1, 2:
        listed(n)
    command = [BLOCKCTL, "--socket", store.socket, "ls", f"{__name__}.{listed.__qualname__}"]
    [row] = json.loads(subprocess.check_output([*command, "--cached", "--json"]))
    assert (row["entries"], row["hits"]) == (2, 3)
    assert row["saved_ms"] >= 150
    name, entries, *_, hits, _ = (
        subprocess.check_output(command, text=True).splitlines()[-1].split()
    )
    assert (name, entries, hits) == (row["function"], "2", "3")


def test_a_variable_that_cannot_be_hashed_is_never_taken_for_unchanged(store):
    connection = duckdb.connect()
    connection.execute("create table t as select 1 as n")
    rows = connection.table("t")

    @store.cached
    def total():
        return rows.sum("n").fetchall()[0][0]

    for expected in (1, 3):
        with pytest.warns(RuntimeWarning, match="variable rows is or holds a DuckDBPy"):
            assert total() == expected
        connection.execute("insert into t values (2)")


def test_a_temporary_table_counts_even_beside_a_cursor(store):
    connection = duckdb.connect()
    connection.execute("create temporary table t as select 1 as n")

    @store.cached
    def total():
        connection.cursor().close()
        return connection.sql("select sum(n) from t").fetchall()[0][0]

    assert total() == 1
    assert total.explain().hit
    connection.execute("insert into t values (2)")
    assert total() == 3
