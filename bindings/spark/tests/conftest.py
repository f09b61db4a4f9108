import os
from contextlib import contextmanager

import pyspark
import pytest
from pyspark.sql import SparkSession

import blockd.spark

os.environ |= {
    "SPARK_LOCAL_IP": "127.0.0.1",
    "SPARK_HOME": os.path.dirname(pyspark.__file__),
    "SPARK_SCALA_VERSION": "2.13",
    "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}


@pytest.fixture(scope="session")
def application(tmp_path_factory):
    @contextmanager
    def start(socket, master="local[2]"):
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": "4",
            "spark.sql.session.timeZone": "Asia/Kathmandu",
            "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        }
        builder = SparkSession.builder.master(master).config(map=settings)
        spark = blockd.spark.configure(builder, socket).getOrCreate()
        spark.sparkContext.setLogLevel("FATAL")
        try:
            yield spark
        finally:
            spark.stop()

    return start
