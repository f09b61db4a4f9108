"""DataFrames of awkward shapes, beside Spark's own cache at the level that is most alike."""

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from spark import SETTINGS, read_all

import blockd
from blockd.spark import configure, persist, unpersist

from . import beside_best, typical

# Rows, partitions and columns.
SHAPES = {
    "100 rows": (100, 1, ["id", "string(id) as text"]),
    "1,000 partitions": (100_000, 1000, ["id", "string(id) as text"]),
    "1,000 columns": (5_000, 2, [f"id * {n} as c{n}" for n in range(1000)]),
    "long strings": (2_000, 2, ["repeat(md5(string(id)), 3000) as text"]),
    "nested": (1_000_000, 2, ["array(named_struct('a', id, 'b', array(id, 1))) as tree"]),
    "small types": (5_000_000, 2, ["id % 2 = 0 as b", "float(id) as x", "tinyint(id % 99) as n"]),
    "20,000,000 rows": (20_000_000, 4, ["id", "id / 7 as x", "string(id % 1000) as text"]),
}

LEVELS = {
    "MEMORY_AND_DISK": StorageLevel.MEMORY_AND_DISK_DESER,
    "DISK_ONLY": StorageLevel.DISK_ONLY,
}


def compare(shape: str, df: DataFrame, level: str) -> None:
    held = [df]

    def fill(cached: DataFrame) -> None:
        held[0] = cached
        cached.count()

    def read() -> None:
        read_all(held[0])

    ours = lambda: fill(persist(df, level)), read, lambda: unpersist(held[0])
    theirs = lambda: fill(df.persist(LEVELS[level])), read, lambda: df.unpersist(blocking=True)
    # In turns, since the JVM goes on getting quicker.
    times = typical(*ours, *theirs, seconds_for_a_row=4)
    beside_best(f"{shape}, {level}, Spark", ["fill", "read"], times, {"Spark's cache": times[3:]})


def run() -> None:
    with blockd.serve("store") as store:
        builder = SparkSession.builder.master("local[2]").config(map=dict(SETTINGS))
        spark = configure(builder, store.socket).getOrCreate()
        spark.sparkContext.setLogLevel("ERROR")
        for shape, (rows, partitions, columns) in SHAPES.items():
            df = spark.range(0, rows, numPartitions=partitions).selectExpr(*columns)
            # The JVM compiles the plan's code on its first run, which neither side should pay for.
            for cached in (persist(df), df.selectExpr("*").cache()):
                read_all(cached)
            spark.catalog.clearCache()
            for level in LEVELS:
                compare(shape, df, level)
        spark.stop()
