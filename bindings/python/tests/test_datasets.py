"""What the binding adds to datasets. Evaluation itself is tested in Rust."""

import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
import time
from decimal import Decimal
from xml.etree import ElementTree

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import threadpoolctl
from support import BLOCKCTL, is_shared, run_python

import blockd


def numbers(number):
    return pa.table({"n": [2 * number, 2 * number + 1]})


def column(dataset, name="n"):
    return dataset.collect()[name].to_pylist()


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.to_batches()[0],
        lambda table: table.to_reader(),
        lambda table: table.to_pydict(),
        lambda table: table.to_pandas().set_axis([7, 3]),
        lambda table: table.to_pandas().groupby("n").size().to_frame("size")[[]],
        pl.DataFrame,
        lambda table: pl.DataFrame(table).lazy(),
        lambda table: duckdb.connect().from_arrow(table),
    ],
)
def test_function_may_return_any_kind_of_table(store, convert):
    seen = []
    converted = store.source(3, numbers).map_partitions(convert)
    dataset = converted.map_partitions(lambda table: seen.append(type(table)) or table)
    assert dataset.collect() == pa.table({"n": range(6)})
    assert seen == [pa.Table] * 3


@pytest.mark.parametrize("shape", [(6,), (6, 2), (6, 2, 3), (0, 4)])
@pytest.mark.parametrize("dtype", ["f4", "?", ">i2", "M8[ms]"])
def test_arrays_stay_arrays_through_the_store_and_a_checkpoint(store, level, shape, dtype):
    array = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    dataset = store.from_table(np.asfortranarray(array), 4).map_partitions(
        lambda part: part[::-1][::-1]
    )
    for stored in (dataset.persist(level), dataset, dataset.checkpoint().unpersist()):
        got = stored.collect()
        assert got.dtype == array.dtype.newbyteorder("=")
        assert np.array_equal(got, array)


def test_cached_array_reaches_its_function_with_no_copy(store):
    points = store.source(1, lambda _: np.ones((100_000, 4))).cache()
    points.count()
    seen = points.map_partitions(lambda part: {"shared": [is_shared(part.ctypes.data)]})
    assert column(seen, "shared") == [True]


def test_empty_and_all_null_partitions_take_the_others_types(store):
    parts = [
        pd.DataFrame(),
        pd.DataFrame({"k": ["a"], "v": [None]}),
        pl.DataFrame({"k": ["a"], "v": [2]}),
    ]
    dataset = store.source(3, parts.__getitem__)
    assert column(dataset, "v") == column(dataset.shuffle("k"), "v") == [None, 2]
    reduced = dataset.reduce_by_key("k", {"v": ["sum", "count", "mean", "max"]})
    assert reduced.collect().to_pylist() == [
        {"k": "a", "v_sum": 2, "v_count": 1, "v_mean": 2, "v_max": 2}
    ]
    dataset.persist(name="mixed").count()
    assert (
        store.get("mixed")["v"].to_pylist()
        == column(dataset.checkpoint().unpersist(), "v")
        == [None, 2]
    )
    assert store.source(2, lambda _: pd.DataFrame()).reduce_by_key("k", {"v": "sum"}).count() == 0


def test_exception_arrives_as_itself_with_the_partition_named(store):
    problem = LookupError("no such day")

    def read(number):
        if number == 2:
            raise problem
        return numbers(number)

    def explode(table):
        return 1 / 0

    with pytest.raises(LookupError, match="no such day") as raised:
        store.source(4, read).shuffle("n").cache().count()
    assert raised.value.__notes__ == ["in partition 2 of source(read)"]
    assert raised.traceback[-1].name == "read"
    with pytest.raises(ZeroDivisionError):
        store.source(1, numbers).map_partitions(explode).checkpoint(name="never")
    assert "never" not in store
    with pytest.raises(blockd.Invalid, match="a partition cannot be None"):
        store.source(1, lambda _: None).count()


def test_wrong_arguments_say_what_to_do(store):
    dataset = store.source(2, numbers)
    for call, words in [
        (lambda: store.source(0, numbers), "0 partitions"),
        (lambda: store.source(10**9, numbers), "1 to 1000000"),
        (lambda: dataset.map_partitions("tokenize"), "needs a function"),
        (lambda: dataset.union(numbers(0)), "from_table"),
        (lambda: dataset.reduce_by_key("n", {"m": "median"}), "sum, min, max, count, mean"),
        (lambda: dataset.partition(-1), "numbered from 0"),
        (lambda: dataset.checkpoint(meta={"when": object()}), "must be JSON"),
        (lambda: pickle.dumps(dataset), "store.dataset"),
    ]:
        with pytest.raises(blockd.Invalid, match=words):
            call()


def test_from_table_keeps_the_rows_as_they_were(store):
    values = np.arange(4)
    dataset = store.from_table(pa.table({"n": values}), partitions=3)
    values[:] = 0
    assert [len(part) for part in dataset.iter_partitions()] == [1, 1, 2]
    assert column(dataset) == [0, 1, 2, 3]


def test_parquet_files_are_partitions_and_one_that_changes_is_an_error(store, tmp_path):
    raw = tmp_path / "raw [1]"
    raw.mkdir()
    for number in range(3):
        pq.write_table(numbers(number).append_column("s", [["a", "b"]]), raw / f"{number}.parquet")
    (raw / ".0.parquet").write_text("being written")
    dataset = store.read_parquet(raw, columns=["s", "n"]).cache()
    assert dataset.partition(0).to_pydict() == {"s": ["a", "b"], "n": [0, 1]}
    assert column(store.read_parquet(f"{tmp_path}/*/[12].parquet")) == [2, 3, 4, 5]
    for number in range(2):
        pq.write_table(numbers(9), raw / f"{number}.parquet")
    assert dataset.partition(0)["n"].to_pylist() == [0, 1]
    with pytest.raises(blockd.Invalid, match=r"1\.parquet: it has changed"):
        dataset.count()
    with pytest.raises(blockd.NotFound, match="no file matches"):
        store.read_parquet(tmp_path / "*.pq")
    with pytest.raises(blockd.Corrupt, match="is not Parquet"):
        store.read_parquet(raw / ".0.parquet")


def test_named_dataset_is_read_by_another_process_duckdb_and_blockctl(store, tmp_path):
    meta = {"step": 3, "centres": np.array([0.5, 1.5])}
    store.source(3, numbers).checkpoint(tmp_path / "saved", name="ranks", meta=meta)
    code = """
        import sys, blockd, duckdb
        store = blockd.connect(sys.argv[1])
        ranks = store.table("ranks")
        sums = [duckdb.sql("select sum(n) from ranks").fetchall() for _ in "ab"]
        print(store.dataset("ranks").meta, sums)
    """
    assert run_python(code, store.socket) == "{'step': 3, 'centres': [0.5, 1.5]} [[(15,)], [(15,)]]"
    subprocess.run(
        [BLOCKCTL, "--socket", store.socket, "export", "ranks", tmp_path / "out.parquet"],
        check=True,
    )
    restored = store.restore(tmp_path / "saved")
    assert (restored.partitions, restored.meta["step"], restored.lineage().depth) == (3, 3, 1)
    expected = pa.table({"n": range(6)})
    assert (
        pq.read_table(tmp_path / "out.parquet")
        == restored.collect()
        == store.get("ranks")
        == expected
    )
    assert blockd.read_checkpoint(tmp_path / "saved", partitions=[2]) == numbers(2)
    store.restore(tmp_path / "saved", "copy")
    assert store.get("copy") == expected


def test_dropping_the_last_handle_frees_it_at_once(store):
    before = store.stats().tiers.memory.blocks
    dataset = store.source(3, numbers).cache().map_partitions(lambda table: table)
    dataset.count()
    assert store.stats().tiers.memory.blocks == before + 3
    del dataset
    assert store.stats().tiers.memory.blocks == before


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_share_the_computing(store, tmp_path):
    def read(number):
        with open(tmp_path / "log", "a") as log:
            log.write(f"{number}\n")
        time.sleep(0.05)
        return numbers(number)

    dataset = store.source(4, read).cache()
    workers = [multiprocessing.get_context("fork").Process(target=dataset.count) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert column(dataset) == list(range(8))
    assert sorted((tmp_path / "log").read_text().split()) == list("0123")


def test_partitions_run_on_several_threads(store):
    together = threading.Barrier(3, timeout=30)
    own = blockd.connect(store.socket)
    own.threads = 3
    assert own.source(3, lambda _: {"n": [together.wait()]}).shuffle("n", 1).count() == 3


def test_linear_algebra_shares_the_cores_only_during_an_action(store):
    def blas_threads(_=None):
        blas = threadpoolctl.ThreadpoolController().select(user_api="blas")
        return {"n": [blas.info()[0]["num_threads"]]}

    before = blas_threads()
    assert set(column(store.source(store.threads, blas_threads))) == {1}
    assert blas_threads() == before


def test_lineage_prints_as_a_tree_and_draws_in_a_notebook(store):
    lineage = store.source(2, numbers).map_partitions(lambda t: t).shuffle("n").cache().lineage()
    assert lineage.depth == 3
    assert str(lineage).splitlines() == [
        "#0 shuffle(n) [MEMORY_ONLY, 0 of 2 stored; shuffle, 0 of 2 outputs stored]",
        "#1 map_partitions(<lambda>) [2 partitions]",
        "#2 source(numbers) [2 partitions]",
    ]
    assert "map_partitions(<lambda>)" in ElementTree.fromstring(lineage._repr_svg_()).itertext()
    assert [step.level for step in lineage.datasets] == ["MEMORY_ONLY", "NONE", "NONE"]


def test_long_action_shows_progress_on_a_terminal_and_stops_on_ctrl_c(store):
    code = (
        "import sys, time, blockd\n"
        "blockd.connect(sys.argv[1]).source(9999, lambda _: time.sleep(0.05) or {'n': [1]}).count()"
    )
    terminal, end = pty.openpty()
    command, settings = [sys.executable, "-c", code, store.socket], os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stderr=end, env=settings) as process:
        os.close(end)
        shown = b""
        while b"of 9999 partitions" not in shown:
            shown += os.read(terminal, 4096)
        process.send_signal(signal.SIGINT)
        while b"KeyboardInterrupt" not in shown:
            shown += os.read(terminal, 4096)
    os.close(terminal)
    assert process.returncode == -signal.SIGINT


def test_stop_iteration_in_a_function_is_not_the_end(store):
    dataset = store.source(6, lambda number: numbers(next(iter(range(number, 4)))))
    with pytest.raises(RuntimeError) as raised:
        list(dataset.iter_partitions())
    assert isinstance(raised.value.__cause__, StopIteration)


def test_python_exits_cleanly_while_a_background_thread_is_in_a_function(store):
    code = """
        import blockd, sys, threading, time
        begun = threading.Barrier(3)
        def read(number):
            begun.wait()
            while True:
                time.sleep(0.001)
        store = blockd.connect(socket=sys.argv[1])
        store.threads = 2
        threading.Thread(target=store.source(2, read).count, daemon=True).start()
        begun.wait()
        print("done")
    """
    assert run_python(code, store.socket) == "done"


def test_inferred_numbers_meet_unless_one_would_be_rounded(store):
    def of(*parts):
        return store.source(len(parts), lambda number: {"n": parts[number]})

    through_pandas = store.from_table({"n": [1, 2, None, 4]}, 2).map_partitions(pa.Table.to_pandas)
    assert column(through_pandas) == column(through_pandas.checkpoint()) == [1, 2, None, 4]
    assert column(of([Decimal("100.5")], [Decimal("0.25")])) == [100.5, 0.25]
    assert column(of([2**60, None], [0.5])) == [2**60, None, 0.5]
    for rounded in [of([2**63 - 1], [0.5]), of([[{"a": 2**53 + 1}]], [[{"a": 0.5}]])]:
        with pytest.raises(blockd.Invalid, match="a float cannot hold"):
            rounded.collect()


def test_keys_and_extremes_keep_their_extension_types(store):
    months = pd.period_range("2020-01", periods=2, freq="M")
    dataset = store.from_table(pd.DataFrame({"k": months[0], "v": months}), 2)
    reduced = dataset.reduce_by_key("k", {"v": ["max", "count"]}).collect().to_pandas()
    assert reduced.to_numpy().tolist() == [[months[0], months[1], 2]]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"k": 1, "v": pd.Categorical(["low", "high"], ["low", "high"], ordered=True)}),
        pl.DataFrame({"k": 1, "v": pl.Series(["low", "high"], dtype=pl.Enum(["low", "high"]))}),
    ],
)
def test_ordered_categories_are_not_compared_as_text(store, frame):
    with pytest.raises(blockd.Invalid, match="order of their own"):
        store.from_table(frame).reduce_by_key("k", {"v": "max"}).collect()


def test_shuffle_does_not_copy_a_large_dictionary_for_each_partition(store):
    words = [f"{n:040}" for n in range(20_000)]
    table = pa.table({"word": pa.array([*words, None]).dictionary_encode()})
    shuffled = store.from_table(table, 1).shuffle("word", 32)
    assert sorted(column(shuffled, "word"), key=str) == [*words, None]
    assert shuffled.lineage().datasets[0]["shuffle"]["size"] < 2 * table.nbytes


def test_directories_of_parquet_give_their_columns_and_not_unfinished_files(store, tmp_path):
    root = tmp_path / "_run=1"
    table = pa.table({"n": [1, 2, 3], "year": [7, 8, None], "code": ["007", "1", "a/b é"]})
    pq.write_to_dataset(table, root, partition_cols=["year", "code"])
    pq.write_to_dataset(table, root / "_temporary")
    assert store.read_parquet(root).collect() == table
    assert store.read_parquet(root, columns=["code"]).collect() == table.select(["code"])
    assert column(store.read_parquet(root / "year=7"), "code") == ["007"]


def test_shuffle_leaves_each_partition_only_its_own_values_of_a_large_dictionary(store):
    words = pa.array([f"word {n}" for n in range(2000)]).dictionary_encode()
    shuffled = store.from_table(pa.table({"word": words}), 1).shuffle("word", 100)
    (chunk,) = shuffled.partition(0)["word"].chunks
    assert 0 < len(chunk) == len(chunk.dictionary) < 100


def test_long_chain_that_passes_a_column_on_keeps_few_of_its_steps_in_memory(store):
    rows = 100_000

    def step(table):
        assert pa.total_allocated_bytes() < before + 10 * 8 * rows
        return table.set_column(1, "count", pc.add(table["count"], 1))

    before = pa.total_allocated_bytes()
    data = store.source(1, lambda _: {"id": np.arange(rows), "count": np.zeros(rows, int)})
    for _ in range(50):
        data = data.map_partitions(step)
    assert data.collect() == pa.table({"id": np.arange(rows), "count": np.full(rows, 50)})
