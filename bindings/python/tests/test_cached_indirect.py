"""Inputs that a cached function reaches by way of SQL, a connection, a plan or a library."""

import functools
import os
import sqlite3
import sys
import types

import cloudpickle
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import run_python

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def follows(function, change, *args):
    """Asserts that it is a hit until `change(k)` gives it another result."""
    for k in 1, 2:
        change(k)
        assert function(*args) == k
        assert function.explain(*args).hit


@pytest.fixture
def set_frame(monkeypatch):
    return lambda k: monkeypatch.setitem(globals(), "sales_1", pd.DataFrame({"k": [k]}))


def test_a_frame_is_seen_wherever_its_query_comes_from(store, set_frame, tmp_path):
    query = "select k from sales_1"
    (path := tmp_path / "q.sql").write_text(query)

    def run(text):
        return duckdb.sql(text).fetchall()[0][0]

    follows(store.cached(run), set_frame, query)
    follows(store.cached(lambda: run(query)), set_frame)
    follows(store.cached(lambda n: run(f"from sales_{n}")), set_frame, 1)
    follows(store.cached(lambda: run(path.read_text())), set_frame)


def test_a_column_is_not_taken_for_a_variable(store, monkeypatch):
    frame = pd.DataFrame({"k": [1, 2]})
    function = store.cached(lambda: len(frame.query("k <= @limit")))
    follows(function, lambda k: monkeypatch.setitem(globals(), "limit", k))
    monkeypatch.setitem(globals(), "k", 7)
    assert function.explain().hit


@pytest.mark.parametrize("place", [":memory:", "a.db"])
@pytest.mark.parametrize("library", [sqlite3, duckdb])
def test_a_connection_that_was_already_open_is_seen(store, tmp_path, monkeypatch, library, place):
    monkeypatch.chdir(tmp_path)
    connection = library.connect(place)
    if library is sqlite3:
        connection.execute("pragma journal_mode = wal")
    connection.execute("create table T as select 0 as k")
    connection.execute("create view v as select * from t")

    def update(k):
        connection.execute(f"update t set k = {k}")
        connection.commit()

    follows(store.cached(lambda: connection.execute("select k from v").fetchone()[0]), update)
    connection.close()


def test_duckdbs_own_connection_and_registered_frames_are_seen(store):
    function = store.cached(lambda: duckdb.sql("from numbers").fetchall()[0][0])
    follows(function, lambda k: duckdb.sql(f"create or replace table numbers as select {k}"))
    duckdb.sql("create table unrelated as select 1; drop table numbers")
    for library in pd, pl:
        follows(
            function, lambda k, it=library: duckdb.register("numbers", it.DataFrame({"k": [k]}))
        )
    duckdb.sql("drop table unrelated")
    assert function.explain().hit
    duckdb.unregister("numbers")


def test_a_new_file_is_seen_by_a_scan_that_was_resolved_before_the_call(store, tmp_path):
    function = store.cached(lambda lazy: lazy.collect().height)
    for k in 1, 2:
        pl.DataFrame({"k": [k]}).write_parquet(tmp_path / f"{k}.parquet")
        lazy = pl.scan_parquet(tmp_path / "*.parquet")
        lazy.collect_schema()
        assert function(lazy) == k
        assert function.explain(pl.scan_parquet(tmp_path / "*.parquet")).hit


def test_functions_that_a_library_holds_are_followed(store, monkeypatch):
    helpers = types.ModuleType("helpers_of_a_plan")
    monkeypatch.setitem(sys.modules, helpers.__name__, helpers)
    function = store.cached(lambda expression: pl.select(expression).item())
    universal = store.cached(lambda apply: apply(0))
    for k in 1, 2:
        exec(f"def g(x): return x + {k}", vars(helpers))  # noqa: S102
        assert function(pl.lit(0).map_batches(helpers.g, pl.Int32)) == k
        assert universal(np.frompyfunc(helpers.g, 1, 1)) == k


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_accessors_and_namespaces_are_followed(store):
    def register(k):
        class Extra:
            def __init__(self, _):
                self.k = k

        pd.api.extensions.register_series_accessor("extra")(Extra)
        pl.api.register_expr_namespace("more")(Extra)

    follows(store.cached(lambda: pd.Series().extra.k), register)
    follows(store.cached(lambda: pl.all().more.k), register)


def test_the_types_of_cython_can_be_hashed(store):
    assert store.cached(lambda when: when.year)(pd.Timestamp("2020")) == 2020


def test_filling_a_cached_property_is_no_change(store):
    class Report:
        @functools.cached_property
        def rows(self):
            return 1

        @store.cached
        def total(self):
            return self.rows

    assert Report().total() == 1
    assert Report().total.explain().hit
    (other := Report()).rows = 2
    assert other.total() == 2


def test_numbers_from_a_seed_outside_the_call_are_not_stored(store):
    generator = np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.MT19937())
    try:
        np.random.seed(1)
        with pytest.warns(RuntimeWarning, match="seeded outside"):
            store.cached(lambda: np.random.rand())()
        function = store.cached(lambda seed: np.random.seed(seed) or np.random.rand())
        function(2)
        assert function.explain(2).hit
    finally:
        np.random.set_bit_generator(generator)


def test_what_came_from_a_pipe_is_not_stored(store):
    function = store.cached(lambda path: np.loadtxt(path))
    for k in 1, 2:
        reader, writer = os.pipe()
        os.write(writer, b"%d" % k)
        os.close(writer)
        assert function(path := f"/dev/fd/{reader}") == k
        assert "pipe" in function.explain(path).changes[0]
        os.close(reader)


def test_cloudpickle_sends_a_scripts_function_to_share_its_results(store):
    sent = run_python(
        f"import blockd, cloudpickle, os\nstore = blockd.connect({store.socket!r})\nK = 3\n"
        "class A:\n  def m(self): return K\n"
        "@store.cached\ndef f(n): return f(n - 1) if n else (A().m(), os.getpid())\n"
        "print(f(1)[1], cloudpickle.dumps(f).hex())"
    )
    pid, pickled = sent.split()
    assert cloudpickle.loads(bytes.fromhex(pickled))(1) == (3, int(pid))
