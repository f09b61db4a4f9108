"""Times iterative jobs beside PySpark, and the cost of a partition.

Usage: datasets.py DIRECTORY [JOB]. Both sides read the same Parquet files and cache their input;
PageRank checkpoints too. Each runs a job once before it is timed. The JVM's start is left out.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from measure import medians, seconds, show_seconds, versus
from numpy.typing import NDArray
from pyspark.sql import SparkSession
from pyspark.sql import functions as f

import blockd

PARTITIONS = 4
STEPS, CHECKPOINT_EVERY = 10, 5
PAGES, LINKS = 500_000, 5_000_000
POINTS, DIMENSIONS, CLUSTERS = 2_000_000, 8, 10

# As in scikit-learn, so that the distances stay in the cache. Spark never holds them at all.
BLOCK_POINTS = 8192

Floats = NDArray[np.float64]


def write_inputs(directory: Path) -> Floats:
    """Returns the first centres."""
    random = np.random.default_rng(7)
    means = random.normal(size=(CLUSTERS, DIMENSIONS)) * 2
    for name in ("links", "points"):
        (directory / name).mkdir()
    for number in range(PARTITIONS):
        count = LINKS // PARTITIONS
        popular = (random.random(count) ** 3 * PAGES).astype(np.int64)
        links = pa.table({"page": random.integers(PAGES, size=count), "target": popular})
        pq.write_table(links, directory / "links" / f"{number}.parquet")
        count = POINTS // PARTITIONS
        points = means[random.integers(CLUSTERS, size=count)] + random.normal(
            size=(count, DIMENSIONS)
        )
        columns = {f"x{axis}": points[:, axis] for axis in range(DIMENSIONS)}
        pq.write_table(pa.table(columns), directory / "points" / f"{number}.parquet")
    return points[:CLUSTERS].copy()


def by_page(ranks: pa.Table) -> Floats:
    values: Floats = ranks.sort_by("page")["rank"].to_numpy()
    return values


def our_pagerank(store: blockd.Store, directory: Path) -> Floats:
    def weigh(links: pa.Table) -> pl.DataFrame:
        return pl.DataFrame(links).with_columns(weight=1 / pl.len().over("page"))

    def share_out(links: pa.Table, ranks: pa.Table) -> pl.DataFrame:
        joined = pl.DataFrame(links).join(pl.DataFrame(ranks), on="page")
        return joined.select(page="target", rank=pl.col("rank") * pl.col("weight"))

    def damp(sums: pa.Table) -> pl.DataFrame:
        return pl.DataFrame(sums).with_columns(rank=0.15 + 0.85 * pl.col("rank"))

    links = store.read_parquet(directory / "links").shuffle("page").map_partitions(weigh).cache()
    ranks = links.map_partitions(
        lambda t: pl.DataFrame(t).select(pl.col("page").unique(), rank=1.0)
    )
    for step in range(1, STEPS + 1):
        shares = links.zip_partitions(ranks, share_out)
        ranks = shares.reduce_by_key("page", {"rank": "sum"}).map_partitions(damp)
        if step % CHECKPOINT_EVERY == 0:
            ranks.checkpoint()
    return by_page(ranks.collect())


def spark_pagerank(spark: SparkSession, directory: Path) -> Floats:
    raw = spark.read.parquet(str(directory / "links")).repartition(PARTITIONS, "page")
    weights = raw.groupBy("page").agg((1 / f.count("*")).alias("weight"))
    links = raw.join(weights.hint("shuffle_hash"), "page").cache()
    ranks = links.select("page").distinct().withColumn("rank", f.lit(1.0))
    for step in range(1, STEPS + 1):
        shares = links.join(ranks.hint("shuffle_hash"), "page")
        total = f.sum(f.col("rank") * f.col("weight"))
        ranks = shares.groupBy("target").agg((0.15 + 0.85 * total).alias("rank"))
        ranks = ranks.withColumnRenamed("target", "page")
        if step % CHECKPOINT_EVERY == 0:
            ranks = ranks.checkpoint()
    result = by_page(ranks.toArrow())
    links.unpersist(blocking=True)
    return result


def our_kmeans(store: blockd.Store, directory: Path, centres: Floats) -> Floats:
    def assign(points: Floats) -> Floats:
        totals = np.zeros((1, CLUSTERS, DIMENSIONS + 1))
        for start in range(0, len(points), BLOCK_POINTS):
            block = points[start : start + BLOCK_POINTS]
            nearest = (block @ (-2 * centres.T) + (centres**2).sum(axis=1)).argmin(axis=1)
            sums = [np.bincount(nearest, axis, CLUSTERS) for axis in block.T]
            totals += np.column_stack([*sums, np.bincount(nearest, minlength=CLUSTERS)])
        return totals

    tables = store.read_parquet(directory / "points")
    points = tables.map_partitions(lambda table: np.column_stack(table.columns)).cache()
    for _ in range(STEPS):
        totals = points.map_partitions(assign).collect().sum(axis=0)
        centres = totals[:, :-1] / totals[:, -1:]
    return centres


def spark_kmeans(spark: SparkSession, directory: Path, centres: Floats) -> Floats:
    points = spark.read.parquet(str(directory / "points")).cache()
    for _ in range(STEPS):
        # One SQL text, since building the expression call by call takes longer than running it.
        distances = [
            " + ".join([f"{(c**2).sum()}D", *(f"{-2 * v}D * x{axis}" for axis, v in enumerate(c))])
            for c in centres
        ]
        named = points.selectExpr("*", *(f"{text} as d{n}" for n, text in enumerate(distances)))
        least = f"least({', '.join(f'd{n}' for n in range(CLUSTERS))})"
        cases = " ".join(f"when d{n} then {n}" for n in range(CLUSTERS))
        nearest = named.selectExpr("*", f"{least} as best").selectExpr(
            "*", f"case best {cases} end as k"
        )
        rows = nearest.groupBy("k").avg(*points.columns).collect()
        centres = np.array([row[1:] for row in sorted(rows)])
    points.unpersist(blocking=True)
    return centres


def compare(work: str, ours: Callable[[], Floats], theirs: Callable[[], Floats]) -> None:
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-9)
    our_time, their_time = medians(3, lambda: (seconds(ours), seconds(theirs)))
    versus(work, our_time, "PySpark", their_time, 2)


def overhead(store: blockd.Store) -> None:
    """Wall time for each partition of one row, with functions that do nothing."""
    count, row = 5000, pa.table({"n": [1]})

    def rounds() -> list[float]:
        source = store.source(count, lambda _: row)
        mapped: Any = source.map_partitions(lambda table: table)
        works = [source.count, lambda: source.cache().count(), source.collect, mapped.count]
        return [seconds(work) / count for work in works]

    names = ["computed", "computed and cached", "read from the cache", "read, and mapped"]
    for name, took in zip(names, medians(5, rounds), strict=True):
        verdict = "met" if took < 100e-6 else "MISSED"
        print(f"{'a partition, ' + name:<46} {show_seconds(took):>10}  under 100 µs {verdict}")


def main(directory: Path, jobs: list[str]) -> None:
    with blockd.serve(directory / "store") as store:
        overhead(store)
        centres = write_inputs(directory)
        settings = {
            "spark.driver.memory": "6g",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.local.dir": str(directory),
            "spark.sql.shuffle.partitions": str(PARTITIONS),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        spark = SparkSession.builder.master("local[2]").config(map=dict(settings)).getOrCreate()
        spark.sparkContext.setLogLevel("ERROR")
        spark.sparkContext.setCheckpointDir(str(directory / "spark"))
        if "pagerank" in jobs:
            compare(
                f"PageRank, {LINKS:,} links, {STEPS} steps",
                lambda: our_pagerank(store, directory),
                lambda: spark_pagerank(spark, directory),
            )
        if "kmeans" in jobs:
            compare(
                f"k-means, {POINTS:,} points, {STEPS} steps",
                lambda: our_kmeans(store, directory, centres),
                lambda: spark_kmeans(spark, directory, centres),
            )
        spark.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        main(Path(scratch), sys.argv[2:] or ["pagerank", "kmeans"])
