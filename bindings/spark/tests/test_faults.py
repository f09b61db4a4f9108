"""Daemons that restart, and tasks that fail or are killed."""

import gc
import os
import shutil
import signal
import threading

import pytest
from pyspark import TaskContext
from runs import blocks, counted, eventually, take, total

import blockd
from blockd.spark import checkpoint, persist


def crash(store):
    os.kill(store.pid, signal.SIGKILL)
    store.close()


def test_same_query_survives_a_daemon_that_restarts_or_is_wiped(application, tmp_path):
    data, runs = tmp_path / "data", tmp_path / "runs"
    stores = [blockd.serve(data)]
    with application(stores[0].socket) as spark:
        df = persist(counted(spark, runs, 3), "DISK_ONLY")
        df.write.format("blockd").save("numbers")
        assert (len(df.collect()), take(runs)) == (300, 3)
        crash(stores[-1])
        restart = threading.Timer(1, lambda: stores.append(blockd.serve(data)))
        restart.start()
        assert len(df.collect()) == 300
        restart.join()
        assert total(spark.read.format("blockd").load("numbers")) == 44850
        crash(stores[-1])
        shutil.rmtree(data)
        stores.append(blockd.serve(data))
        take(runs)
        assert (len(df.collect()), total(df), take(runs)) == (300, 44850, 3)
    eventually(lambda: blocks(stores[-1]) == 0)
    stores[-1].close()


def damage(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    with max(files, key=lambda path: path.stat().st_size).open("r+b") as file:
        file.seek(3_000_000)
        file.write(b"damage")


def test_damaged_block_is_computed_again_by_the_tasks_next_attempt(application, tmp_path):
    with blockd.serve(tmp_path) as store, application(store.socket, "local[2,2]") as spark:
        df = spark.range(0, 1_000_000, numPartitions=1).selectExpr("xxhash64(id) >> 24 as n")
        stored = persist(df, "DISK_ONLY")
        assert total(stored) == total(df)
        damage(tmp_path / "chunks")
        assert total(stored) == total(df)


def test_damaged_plan_that_cannot_be_repeated_is_rebuilt_by_the_next_query(application, tmp_path):
    with blockd.serve(tmp_path) as store, application(store.socket) as spark:
        df = spark.range(0, 1_000_000, numPartitions=1).selectExpr("xxhash64(rand()) >> 24 as n")
        stored = persist(df, "DISK_ONLY", name="numbers")
        assert total(stored) == total(df)
        damage(tmp_path / "chunks")
        with pytest.raises(Exception, match="BlockdException"):
            total(stored)
        assert total(stored) == total(spark.read.format("blockd").load("numbers")) == total(df)


def test_blocks_go_with_their_dataframe(application):
    with blockd.serve() as store, application(store.socket) as spark:
        df = persist(spark.range(100).repartition(3, "id"))
        assert (df.count(), blocks(store)) == (100, 3)
        del df
        eventually(lambda: (gc.collect(), spark._jvm.System.gc(), blocks(store))[-1] == 0)


def test_retried_task_stores_its_rows_once(application, tmp_path):
    def fail_at_first(batches):
        for number, batch in enumerate(batches):
            if number == 3 and TaskContext.get().attemptNumber() == 0:
                raise RuntimeError("a passing fault")
            yield batch

    with blockd.serve() as store, application(store.socket, "local[2,2]") as spark:
        df = spark.range(0, 100_000, numPartitions=2).mapInArrow(fail_at_first, "id long").toDF("n")
        df.write.format("blockd").save("numbers")
        saved = spark.read.format("blockd").load("numbers")
        for copy in (saved, persist(df), checkpoint(df, tmp_path)):
            assert (copy.count(), total(copy)) == (100_000, 100_000 * 99_999 // 2)


def test_cancelled_task_stores_nothing(application, tmp_path):
    stall = tmp_path / "stall"

    def stalling(batches):
        for number, batch in enumerate(batches):
            if number == 5 and not stall.exists():
                stall.touch()
                threading.Event().wait(600)
            yield batch

    def cancel():
        eventually(stall.exists)
        spark.sparkContext.cancelAllJobs()

    with blockd.serve() as store, application(store.socket) as spark:
        df = persist(spark.range(0, 100_000, numPartitions=1).mapInArrow(stalling, "id long"))
        threading.Thread(target=cancel).start()
        with pytest.raises(Exception, match="cancelled"):
            df.count()
        assert (df.count(), blocks(store)) == (100_000, 1)
