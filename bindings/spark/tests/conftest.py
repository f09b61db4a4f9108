import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

import blockd.spark

# For the S3 server of the Python tests.
sys.path.append(str(Path(__file__).parents[2] / "python" / "tests"))

os.environ |= {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_HOME": os.path.dirname(pyspark.__file__),
    "PYSPARK_PYTHON": sys.executable,
    "SPARK_SCALA_VERSION": "2.13",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    @contextmanager
    def start(socket, master="local[2]", more=None):
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "4",
            "spark.sql.session.timeZone": "Asia/Kathmandu",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        builder = SparkSession.builder.master(master).config(map=settings | (more or {}))
        spark = blockd.spark.configure(builder, socket).getOrCreate()
        spark.sparkContext.setLogLevel("FATAL")
        try:
            yield spark
        finally:
            spark.stop()

    return start
