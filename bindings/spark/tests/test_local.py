"""One JVM and one daemon."""

import datetime
import decimal
import runpy
import subprocess
import sys
from pathlib import Path

import duckdb
import polars as pl
import pyarrow as pa
import pytest
from pyspark import StorageLevel
from pyspark.sql import functions as f
from runs import blocks, counted, eventually, take, total

import blockd
from blockd.spark import checkpoint, persist, unpersist

TYPES = {
    "flag": "id % 2 = 0",
    "tiny": "tinyint(id)",
    "small": "smallint(-id)",
    "int": "int(id)",
    "single": "float(id / 3)",
    "double": "if(id = 1, double('nan'), id / 3)",
    "money": "cast(-id / 8 as decimal(12, 3))",
    "vast": "cast(id as decimal(38, 5)) * 1000000000000000000000",
    "text": "repeat('é😀', int(id))",
    "collated": "string(id) collate UTF8_LCASE",
    "bytes": "unhex(repeat('00ff', int(id)))",
    "day": "date_add(date'1582-10-01', int(id))",
    "instant": "timestamp_micros(id * 86400000001 - 99)",
    "wall": "timestampadd(hour, id, timestamp_ntz'2024-03-31 00:30:00.000001')",
    "clock": "make_time(1, int(id), 3.000001)",
    "fine": "array(cast('2020-01-01 00:00:00.123456789' as timestamp_ntz(9)))",
    "months": "make_ym_interval(1, int(id))",
    "span": "make_dt_interval(int(id), 1, 2, 3.5)",
    "calendar": "make_interval(0, 1, 0, int(id), 0, 0, 1.5)",
    "nothing": "null",
    "variant": "parse_json(concat('{\"a\": [', id, ']}'))",
    "list": "array(array(id, null), null, array())",
    "map": "map(string(id), named_struct('at', timestamp_micros(id)), 'none', null)",
    "record": "named_struct('a', id, 'b', array('x', null), 'c', cast(id as decimal(5, 1)))",
}


@pytest.fixture(scope="module")
def store():
    with blockd.serve(memory="64MiB") as store:
        yield store


@pytest.fixture(scope="module")
def spark(application, store):
    previews = {f"spark.sql.{name}.enabled": "true" for name in ("timeType", "timestampNanosTypes")}
    with application(store.socket, more=previews) as spark:
        yield spark
    eventually(lambda: store.stats().datasets == len(store.list()) == blocks(store) == 0)


@pytest.fixture(autouse=True)
def no_names(store):
    yield
    store.delete(*store.list())


def test_every_type_comes_back_from_the_store_a_name_and_a_checkpoint(spark, tmp_path):
    columns = (f"if(id % 5 = 3, null, {value}) as `{name}`" for name, value in TYPES.items())
    df = spark.range(0, 40, numPartitions=2).selectExpr("id", *columns)

    def shown(df):
        return df._jdf.showString(100, 0, False), df._jdf.schema().json()

    expected = shown(df)
    df.write.format("blockd").option("level", "DISK_ONLY").save("types")
    for copy in (persist(df), spark.read.format("blockd").load("types"), checkpoint(df, tmp_path)):
        assert shown(copy) == expected


def test_nested_values_with_nulls_at_each_level_outgrow_their_first_buffers(spark, tmp_path):
    leaves = {
        "flag": "n % 3 = 0",
        "tiny": "tinyint(n % 99)",
        "small": "smallint(n % 9999)",
        "single": "float(n / 4)",
        "money": "cast(n as decimal(9, 2))",
        "text": "string(n)",
        "inner": "array(n, null)",
    }
    fields = ", ".join(
        f"'{name}', if(n % {step} = 0, null, {value})"
        for step, (name, value) in enumerate(leaves.items(), 4)
    )
    item = f"if(n % 13 = 0, null, named_struct({fields}, 'sure', n))"
    tree = f"if(id % 17 = 0, null, transform(sequence(id, id + id % 7), n -> {item}))"
    rows = spark.range(0, 40_000, numPartitions=1).selectExpr("id", f"{tree} as tree")
    rows.write.parquet(str(tmp_path / "trees"))
    columns = spark.read.parquet(str(tmp_path / "trees"))
    expected = rows.toJSON().collect()
    for copy in (persist(rows), persist(columns, "DISK_ONLY")):
        assert copy.toJSON().collect() == expected


def test_partitions_are_computed_once_and_only_when_missing(spark, store, tmp_path):
    before = store.list("\0")
    df = persist(counted(spark, tmp_path, 3).withColumn("twice", f.col("n") * 2), "DISK_ONLY")
    assert take(tmp_path) == 0
    assert (df.count(), take(tmp_path)) == (300, 3)
    joined = df.alias("a").join(df.alias("b"), f.col("a.n") == f.col("b.twice"))
    assert (joined.count(), total(df.filter("twice < 10")), take(tmp_path)) == (150, 10, 0)
    store.delete(next(name for name in store.list("\0") if name not in before))
    assert (total(df), take(tmp_path)) == (44850, 1)
    assert (total(unpersist(df)), take(tmp_path)) == (44850, 3)
    assert set(store.list("\0")) <= set(before)


def test_same_query_runs_again_after_unpersist(spark):
    for df in (spark.range(6).repartition(2, "id"), spark.range(6).selectExpr("rand()")):
        df = persist(df)
        assert (df.count(), len(df.collect()), len(unpersist(df).collect())) == (6, 6, 6)


def test_scans_are_told_apart_in_subqueries_and_in_another_session(spark):
    for name, step in (("p", 2), ("q", 3)):
        df = spark.range(6).selectExpr("id", f"id * {step} as x")
        persist(df).createOrReplaceGlobalTempView(name)
    scans = [("id", "p"), ("x", "p"), ("x", "q")]
    tops = ", ".join(f"(select max({column}) from global_temp.{of})" for column, of in scans)
    groups = (f"select {column} n from global_temp.{of} group by 1" for column, of in scans)
    query = f"select {tops}, sum(n) from ({' union all '.join(groups)})"
    assert tuple(spark.newSession().sql(query).first()) == (5, 10, 15, 90)


@pytest.mark.filterwarnings("ignore:PySpark does not yet")
def test_python_function_may_read_ahead_of_its_results(spark):
    df = spark.range(0, 70_000, numPartitions=1).selectExpr("array(id) a", "id", "string(id) s")
    df.write.format("blockd").save("rows")
    plus_one = f.pandas_udf(lambda ids: ids + 1, "long")
    for copy in (persist(df, "DISK_ONLY").drop("a"), spark.read.format("blockd").load("rows")):
        first = "a[0]" if "a" in copy.columns else "id"
        both = copy.withColumn("next", plus_one("id"))
        assert both.selectExpr(f"count_if(next = {first} + 1 and s = id)").first()[0] == 70_000


def test_pipe_may_still_be_reading_when_its_task_ends(spark, store):
    pinned = sum(tier.pinned for tier in store.stats().tiers.values())
    df = spark.range(0, 200_000, numPartitions=1).selectExpr("id", "repeat(string(id), 9)")
    df = persist(df, "OFF_HEAP")
    for _ in range(10):
        assert df._jdf.toJSON().javaRDD().pipe("cat").take(3000).size() == 3000
    eventually(lambda: sum(tier.pinned for tier in store.stats().tiers.values()) <= pinned)


def test_what_does_not_fit_is_still_returned(spark):
    df = spark.range(0, 1_200_000, numPartitions=1).selectExpr("id as n", "repeat('x', 60) as pad")
    assert total(persist(df, "MEMORY_ONLY")) == 1_200_000 * 1_199_999 // 2
    with pytest.raises(blockd.StoreFull, match="--memory"):
        spark.range(1).write.format("blockd").save("large")
        persist(df, "MEMORY_ONLY", name="large")
    assert spark.read.format("blockd").load("large").count() == 1


def test_plan_that_cannot_be_repeated_is_rebuilt_whole(spark, store, tmp_path):
    before = store.list("\0")
    df = persist(counted(spark, tmp_path, 3).selectExpr("uuid() as id"), "DISK_ONLY")
    assert df.collect() == df.select("id").collect()
    store.delete(next(name for name in store.list("\0") if name not in before))
    assert (df.count(), take(tmp_path)) == (300, 6)


def test_child_of_a_plan_that_cannot_be_repeated_follows_its_rebuilding(spark, store):
    before = store.list("\0")
    child = persist(persist(spark.range(50).limit(5), "DISK_ONLY").filter("id >= 0"), "DISK_ONLY")
    assert child.count() == 5
    assert store.delete(*(name for name in store.list("\0") if name not in before)) == 2
    assert child.count() == 5


def test_name_appears_whole_and_never_gives_an_earlier_querys_rows(spark, store):
    first = persist(spark.range(10).toDF("n"), name="trips")
    assert "trips" not in store.list()
    assert first.limit(1).count() == 1
    trips = store.table("trips")  # noqa: F841
    assert duckdb.sql("select sum(n) from trips").fetchall() == [(45,)]
    second = persist(spark.range(3).toDF("n"), name="trips")
    assert pl.DataFrame(store.table("trips"))["n"].to_list() == [0, 1, 2]
    assert (total(second), total(first)) == (3, 45)
    with pytest.raises(Exception, match="no good"):
        failing = spark.range(0, 9, numPartitions=3).selectExpr(
            "if(id > 7, raise_error('no good'), id) n"
        )
        failing.write.format("blockd").mode("overwrite").save("trips")
    assert total(spark.read.format("blockd").load("trips")) == 3


def test_earlier_query_does_not_take_a_name_back(spark, store):
    early = persist(spark.range(1), name="trips")
    late = persist(spark.range(2).selectExpr("rand()"), "DISK_ONLY", name="trips")
    assert (late.count(), early.count(), store.info("trips").rows) == (2, 1, 2)
    rows = late.collect()
    store.put("trips", pa.table({"n": [1, 2, 3]}))
    store.stats()  # Frees whatever is no longer needed.
    assert late.select("*").collect() == rows
    assert store.delete(*store.list("\0")) >= 2
    assert (late.count(), store.info("trips").rows) == (2, 3)


def test_append_keeps_the_level_and_blockctl_reads_it(spark, store):
    spark.range(700, 701).write.format("blockd").option("level", "DISK_ONLY").save("log")
    spark.range(800, 801).write.format("blockd").mode("append").save("log")
    assert str(store.info("log").level) == "DISK_ONLY"
    head = [Path(sys.executable).with_name("blockctl"), "--socket", store.socket, "head", "log"]
    assert {"700", "800"} <= set(subprocess.check_output(head, text=True).split())


def test_level_may_be_one_of_sparks_own(spark, store):
    persist(spark.range(1), StorageLevel.DISK_ONLY, name="one").count()
    assert str(store.info("one").level) == "DISK_ONLY"
    with pytest.raises(blockd.Invalid, match="NONE stores nothing"):
        persist(spark.range(1), "NONE")


def test_save_modes(spark):
    def save(count, mode):
        spark.range(count).toDF("n").write.format("blockd").mode(mode).save("saved")
        return spark.read.format("blockd").load("saved").count()

    assert [save(2, "append"), save(5, "ignore"), save(3, "append"), save(0, "overwrite")] == [
        2,
        2,
        5,
        0,
    ]
    with pytest.raises(Exception, match="already exists"):
        save(1, "error")
    with pytest.raises(Exception, match="nothing is stored"):
        spark.read.format("blockd").load("absent")


def test_other_libraries_tables_are_read_as_the_nearest_types(spark, store):
    when = datetime.datetime(2024, 1, 2, 3, 4, 5)
    columns = {"text": "a", "kind": "b", "large": 2**64 - 1, "when": when, "list": [1, None]}
    types = {"kind": pl.Categorical, "large": pl.UInt64, "when": pl.Datetime("ns")}
    frame = pl.DataFrame([columns] * 3, schema_overrides=types)
    store.put("polars", frame)
    store.from_table(frame, 5).checkpoint(name="dataset")
    expected = columns | {"large": decimal.Decimal(2**64 - 1)}
    for name in ("polars", "dataset"):
        assert [row.asDict() for row in spark.read.format("blockd").load(name).collect()] == [
            expected
        ] * 3
    store.put("fine", pa.table({"n": [1], "at": pa.array([1], pa.timestamp("ns"))}))
    assert total(spark.read.format("blockd").load("fine")) == 1
    with pytest.raises(Exception, match='column "at": it has times that are finer'):
        spark.read.format("blockd").load("fine").collect()
    span = pa.array([(1, 1, 1)], pa.month_day_nano_interval())
    hundreds = pa.array([decimal.Decimal(700)], pa.decimal128(5, -2))
    store.put("odd", pa.table({"n": hundreds, "span": span}))
    assert total(spark.read.format("blockd").load("odd")) == 700
    with pytest.raises(Exception, match='column "span": it has times that are finer'):
        spark.read.format("blockd").load("odd").show()


def test_checkpoint_computes_once_and_cuts_the_plan(spark, tmp_path):
    runs = tmp_path / "runs"
    counted(spark, runs, 3).write.parquet(str(tmp_path / "input"))
    saved = checkpoint(counted(spark, runs, 3), tmp_path / "saved")
    assert (total(saved), saved.count(), take(runs)) == (44850, 300, 6)
    assert saved._jdf.queryExecution().optimizedPlan().children().isEmpty()
    assert blockd.read_checkpoint(tmp_path / "saved")["n"].to_pylist() == list(range(300))
    assert (
        total(checkpoint(spark.read.parquet(str(tmp_path / "input")), tmp_path / "scan")) == 44850
    )
    with pytest.raises(blockd.Invalid, match="already exists"):
        checkpoint(saved, tmp_path / "saved")
    with pytest.raises(Exception, match="no good"):
        checkpoint(
            saved.selectExpr("if(n > 250, raise_error('no good'), n) n"), tmp_path / "failed"
        )
    assert not (tmp_path / "failed" / "manifest").exists()


def test_checkpoint_is_computed_with_the_sessions_settings(spark, tmp_path):
    session = spark.newSession()
    session.conf.set("spark.sql.mapKeyDedupPolicy", "LAST_WIN")
    df = session.range(3).selectExpr("map_values(map(id, 1, id, 2))[0] as n").repartition(2, "n")
    assert total(checkpoint(df, tmp_path)) == 6


def test_errors_say_what_to_do(spark, store, tmp_path):
    twins = spark.range(1).selectExpr("id", "id + 1 as id")
    assert tuple(persist(twins).first()) == (0, 1)
    store.put("twins", pa.table([[0], [1]], names=["id", "id"]))
    for call in (
        lambda: checkpoint(twins, tmp_path),
        lambda: twins.write.format("blockd").save("new"),
        lambda: spark.read.format("blockd").load("twins"),
    ):
        with pytest.raises(Exception, match='two columns have the name "id"'):
            call()
    with pytest.raises(Exception, match=r'make_valid_utf8.*column "raw"'):
        persist(spark.sql("select string(unhex('ff')) as raw")).count()
    with pytest.raises(blockd.Invalid, match="Did you mean DISK_ONLY"):
        persist(spark.range(1), "DISC_ONLY")
    with pytest.raises(blockd.Invalid, match='column "twins"'):
        persist(spark.sql("select named_struct('a', 1, 'a', 2) as twins"))
    settings = spark._jsc.sc().conf()
    socket = settings.get("spark.blockd.socket")
    settings.set("spark.blockd.socket", f"{socket}.absent")
    try:
        with pytest.raises(
            blockd.Unavailable, match=r"no blockd daemon answers for the driver.*Run `blockd`"
        ):
            persist(spark.range(1))
    finally:
        settings.set("spark.blockd.socket", socket)


def test_example_in_the_manual_runs(spark, store, tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[3] / "docs" / "spark.md").read_text()
    monkeypatch.setenv("BLOCKD_SOCKET", store.socket)
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text(page.split("```python")[1].split("```")[0])
    runpy.run_path("example.py")
    assert str(sum(n * n for n in range(1000))) in capsys.readouterr().out
    assert blockd.read_checkpoint(tmp_path / "squares.ckpt").num_rows == 1000
