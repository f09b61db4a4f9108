"""Times the Spark connector beside Spark's own cache and checkpoint, on TPC-H lineitem.

Usage: spark.py DIRECTORY. A cache serializer is fixed for the life of a JVM, so each contender is
an application in a process of its own. It fills once before it is timed.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measure import medians, seconds, versus
from pyspark.sql import DataFrame, SparkSession

import blockd
import blockd.spark

ARROW_SERIALIZER = "org.apache.spark.sql.execution.columnar.ArrowCachedBatchSerializer"
ROUNDS = 3
SETTINGS = {
    "spark.driver.memory": "6g",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def read_all(df: DataFrame) -> None:
    df.write.format("noop").mode("overwrite").save()


def size_of(directory: Path) -> int:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def contend(who: str, socket: str, data: str, scratch: Path) -> dict[str, float]:
    settings = dict(SETTINGS)
    if who.startswith("arrow"):
        settings["spark.sql.cache.serializer"] = ARROW_SERIALIZER
    builder = SparkSession.builder.master("local[2]").config(map=dict(settings))
    spark = blockd.spark.configure(builder, socket).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")
    if who == "second":
        read_all(spark.range(1))
        return {"read": seconds(lambda: read_all(spark.read.format("blockd").load("lineitem")))}

    table, saved = spark.read.parquet(data), scratch / who
    is_ours = who == "blockd"
    release: Callable[[DataFrame], object]
    release = blockd.spark.unpersist if is_ours else lambda df: df.unpersist(blocking=True)

    def cache() -> list[float]:
        cached = blockd.spark.persist(table) if is_ours else table.cache()
        times = [
            seconds(cached.count),
            *medians(ROUNDS, lambda: [seconds(lambda: read_all(cached))]),
        ]
        release(cached)
        return times

    def checkpoint() -> list[float]:
        shutil.rmtree(saved, ignore_errors=True)
        if is_ours:
            return [seconds(lambda: blockd.spark.checkpoint(table, saved)), size_of(saved)]
        spark.sparkContext.setCheckpointDir(str(saved))
        return [seconds(table.checkpoint), size_of(saved)]

    read_all(spark.range(1))
    figures = {"first fill": cache()[0]}
    if who.endswith(" once"):
        return figures
    figures["fill"], figures["read"] = medians(ROUNDS, cache)
    if who != "arrow":
        figures["checkpoint"], figures["size"] = medians(ROUNDS, checkpoint)
    if is_ours:
        table.write.format("blockd").save("lineitem")
    return figures


def main(directory: Path, scratch: Path) -> None:
    data = directory / "lineitem.parquet"
    if not data.exists():
        program = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([program, "parquet", "-s1", "--tables=lineitem"], cwd=directory, check=True)
    with blockd.serve(scratch / "store") as store:

        def run(who: str) -> dict[str, float]:
            command = [sys.executable, __file__, who, store.socket, str(data), str(scratch)]
            figures: dict[str, float] = json.loads(subprocess.check_output(command))
            return figures

        ours, plain, arrow = map(run, ["blockd", "spark", "arrow"])
        # A new JVM's first job varies by a third, so it too is a median.
        second = statistics.median(run("second")["read"] for _ in range(ROUNDS))
        for who, figures in ("spark", plain), ("arrow", arrow):
            others = (run(f"{who} once")["first fill"] for _ in range(ROUNDS - 1))
            figures["first fill"] = statistics.median([figures["first fill"], *others])

    def beside_best(work: str, time: float, figure: str, target: float | None) -> None:
        name, best = min(
            [("Spark", plain), ("Spark, Arrow", arrow)], key=lambda peer: peer[1][figure]
        )
        versus(work, time, name, best[figure], target)

    beside_best("fill the cache", ours["fill"], "fill", 2)
    beside_best("fill it in a new JVM", ours["first fill"], "first fill", None)
    beside_best("read it all again", ours["read"], "read", 1)
    beside_best("a second application reads it, or fills again", second, "first fill", 5)
    versus("checkpoint", ours["checkpoint"], "Spark", plain["checkpoint"], 1)
    share = ours["size"] / plain["size"]
    verdict = "met" if share <= 1 / 3 else "MISSED"
    print(f"its size: {ours['size'] / 1e6:.0f} MB, {share:.2f} of Spark's; a third {verdict}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        print(json.dumps(contend(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))))
    else:
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as temporary:
            main(Path(sys.argv[1]).absolute(), Path(temporary).absolute())
