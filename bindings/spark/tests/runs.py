"""Counts how often Spark computes a partition, in any executor, with no Python worker."""

import time

from pyspark.sql import functions as f


def counted(spark, directory, partitions, rows=100):
    """The numbers from zero up. Computing a partition leaves a file."""
    directory.mkdir(exist_ok=True)
    # Spark takes a reflected call for one that cannot be repeated, so this goes through an RDD,
    # whose function it trusts.
    command = f"mktemp -p {directory} >/dev/null; cat"
    numbers = spark.range(0, partitions * rows, numPartitions=partitions).selectExpr("string(id)")
    lines = numbers._jdf.toJSON().javaRDD().pipe(["sh", "-c", command])
    frame = spark._jsparkSession.read().schema("id string").json(lines)
    return type(numbers)(frame, spark).select(f.col("id").cast("long").alias("n"))


def take(directory):
    """How many computations there have been since it was last asked."""
    files = list(directory.iterdir())
    for file in files:
        file.unlink()
    return len(files)


def total(df):
    return df.agg(f.sum("n")).collect()[0][0]


def eventually(holds):
    for _ in range(600):
        if holds():
            return
        time.sleep(0.1)
    raise AssertionError("it never came to hold")


def blocks(*stores):
    return sum(tier.blocks for store in stores for tier in store.stats().tiers.values())
