"""Two executors, each with a daemon of its own that is a peer of the other's."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from runs import blocks, counted, eventually, take, total

import blockd
from blockd.spark import persist

ADDRESSES = ["127.77.0.1:7600", "127.77.0.2:7600"]
MASTER = "local-cluster[2,1,1024]"


class Daemons:
    def __init__(self, root):
        self.root, self.stores = root, [None, None]
        subprocess.run(
            [Path(sysconfig.get_path("scripts"), "blockctl"), "keygen", root], check=True
        )
        for node in range(2):
            self.start(node)
        self.sockets = ",".join(store.socket for store in self.stores)

    def start(self, node):
        flags = {"listen": ADDRESSES[node], "peer": ADDRESSES, "tls_dir": self.root}
        self.stores[node] = blockd.serve(self.root / str(node), **flags)

    def wipe(self, node):
        os.kill(self.stores[node].pid, signal.SIGKILL)
        self.stores[node].close()
        shutil.rmtree(self.root / str(node))
        self.start(node)

    def await_copies(self):
        eventually(lambda: all(peer.health == "up" for peer in self.stores[0].peers().peers))
        eventually(lambda: self.stores[0].peers().under_replicated == 0)


@pytest.fixture
def daemons(tmp_path):
    daemons = Daemons(tmp_path)
    yield daemons
    for store in daemons.stores:
        store.close()


def executors(spark):
    return set(spark._jsc.sc().getExecutorIds().mkString(" ").split())


def kill_an_executor(spark):
    before = executors(spark)
    gateway = spark.sparkContext._gateway.proc.pid
    children = Path(f"/proc/{gateway}/task").glob("*/children")
    pids = [pid for file in children for pid in file.read_text().split()]
    is_executor = [b"ExecutorBackend" in Path(f"/proc/{pid}/cmdline").read_bytes() for pid in pids]
    os.kill(int(pids[is_executor.index(True)]), signal.SIGKILL)
    eventually(lambda: len(executors(spark)) == 2 and executors(spark) != before)


def test_losses_recompute_only_what_is_gone_and_a_name_outlives_its_application(
    application, daemons, tmp_path
):
    runs, expected = tmp_path / "runs", 800 * 799 // 2
    with application(daemons.sockets, MASTER) as spark:
        eventually(lambda: len(executors(spark)) == 2)
        once = persist(counted(spark, runs, 8), "DISK_ONLY")
        twice = persist(counted(spark, runs, 8), "MEMORY_ONLY_2")
        assert (total(once), total(twice), take(runs)) == (expected, expected, 16)
        for node in (1, 0):
            held = sum(name.startswith("\0p") for name in daemons.stores[node].list("\0"))
            assert 0 < held <= 8
            daemons.wipe(node)
            assert (total(twice), take(runs)) == (expected, 0)
            assert (total(once), take(runs)) == (expected, held)
            daemons.await_copies()

        shuffled = persist(counted(spark, runs, 8).repartition(4, "n"))
        persist(counted(spark, runs, 8), name="numbers").count()
        assert (total(shuffled), take(runs)) == (expected, 16)
        kill_an_executor(spark)
        assert [total(df) for df in (once, twice, shuffled)] == [expected] * 3
        assert take(runs) == 0
    eventually(lambda: blocks(*daemons.stores) == 8)

    second = """
import sys, blockd.spark
from pyspark.sql import SparkSession
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
spark = blockd.spark.configure(builder, sys.argv[1]).getOrCreate()
numbers = spark.read.format("blockd").load("numbers")
cached = blockd.spark.persist(numbers)
answer = cached.groupBy().sum().first()[0]
print(answer, spark.sparkContext._gateway.proc.pid, flush=True)
sys.stdin.read()
"""
    command = [sys.executable, "-c", second, daemons.stores[1].socket]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        answer, driver = map(int, process.stdout.readline().split())
        assert (answer, blocks(*daemons.stores)) == (expected, 16)
        os.kill(driver, signal.SIGKILL)
    eventually(lambda: blocks(*daemons.stores) == 8)
    assert daemons.stores[1].delete("numbers") == 1
    eventually(lambda: blocks(*daemons.stores) == 0)


def test_child_recovers_when_its_parent_loses_blocks_and_their_shuffle(
    application, daemons, tmp_path
):
    with application(daemons.sockets, MASTER) as spark:
        eventually(lambda: len(executors(spark)) == 2)
        parent = persist(counted(spark, tmp_path / "runs", 8).repartition(4, "n"))
        child = persist(parent.filter("n < 10"))
        assert (parent.count(), total(child)) == (800, 45)
        kill_an_executor(spark)
        for node in range(2):
            daemons.wipe(node)
        assert total(child) == 45
