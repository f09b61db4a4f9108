"""Applications that Spark's own scripts start."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from test_s3 import server  # noqa: F401

import blockd
import blockd.spark


@pytest.fixture
def store():
    with blockd.serve() as store:
        yield store


def launch(script, store, *arguments, **options):
    settings = [f"spark.blockd.socket={store.socket}", "spark.ui.enabled=false"]
    command = [Path(os.environ["SPARK_HOME"], "bin", script), "--master=local[1]"]
    command += [f"--conf={setting}" for setting in settings]
    return subprocess.check_output([*command, *arguments], text=True, timeout=300, **options)


def test_configure_keeps_what_spark_submit_was_given(store, tmp_path, monkeypatch):
    zipfile.ZipFile(tmp_path / "other.jar", "w").close()
    (tmp_path / "job.py").write_text("""
import blockd.spark
from pyspark.sql import SparkSession
spark = blockd.spark.configure(SparkSession.builder).getOrCreate()
blockd.spark.persist(spark.range(7), name="numbers").count()
print(spark._jsc.sc().listJars())
""")
    monkeypatch.setenv("BLOCKD_SOCKET", str(tmp_path / "absent"))
    jars = f"--jars=other.jar,{blockd.spark.jar()}"
    assert "other.jar" in launch("spark-submit", store, jars, "job.py", cwd=tmp_path)
    assert store.info("numbers").rows == 7


def test_scala_persists_checkpoints_and_saves(store, tmp_path):
    program = """
import org.apache.spark.sql.blockd.Blockd
val numbers = Blockd.persist(spark.range(7))
Blockd.checkpoint(numbers.filter($"id" > 1), "saved").write.format("blockd").save("numbers")
println("sum " + Blockd.unpersist(numbers).collect().map(_.toLong).sum)
"""
    jars = f"--jars={blockd.spark.jar()}"
    assert "sum 21" in launch("spark-shell", store, jars, input=program, cwd=tmp_path)
    assert store.info("numbers").rows == 5


@pytest.mark.usefixtures("server")
def test_checkpoint_on_s3(store, tmp_path):
    (tmp_path / "job.py").write_text("""
import blockd.spark
from pyspark.sql import SparkSession
df = SparkSession.builder.getOrCreate().range(0, 100, numPartitions=3)
print("sum", blockd.spark.checkpoint(df, "s3://bucket/numbers").groupBy().sum().first()[0])
""")
    jars = f"--jars={blockd.spark.jar()}"
    assert "sum 4950" in launch("spark-submit", store, jars, "job.py", cwd=tmp_path)
    assert blockd.read_checkpoint("s3://bucket/numbers")["id"].to_pylist() == list(range(100))
