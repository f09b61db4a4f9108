"""Keeps Spark's DataFrames in blockd: outside the JVM, and beyond the application's life.

>>> spark = blockd.spark.configure(SparkSession.builder).getOrCreate()
>>> trips = blockd.spark.persist(spark.read.parquet("trips"))
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .. import _errors, _programs
from .._native import Level

if TYPE_CHECKING:
    from pyspark import StorageLevel
    from pyspark.sql import DataFrame, SparkSession

    from .._store import Path

__all__ = ["checkpoint", "configure", "jar", "persist", "unpersist"]

_PACKAGE = "org.apache.spark.sql.blockd"


def jar() -> str:
    """The path of the connector, for `spark-submit --jars` or `spark-shell --jars`."""
    path = os.path.join(os.path.dirname(__file__), "blockd-spark.jar")
    if not os.path.exists(path):
        raise _errors.Invalid(
            "this blockd was built without its Spark connector, because there was no Java. "
            "Install Java 17, and then blockd again."
        )
    return path


def configure(builder: SparkSession.Builder, socket: Path | None = None) -> SparkSession.Builder:
    """Adds the connector to a session that has yet to start. `socket` is that of each node."""
    options = _submitted() | builder._options
    jars = [path for path in options.get("spark.jars", "").split(",") if path]
    builder = builder.config("spark.jars", ",".join(dict.fromkeys([*jars, jar()])))
    socket = socket or options.get("spark.blockd.socket") or os.environ.get("BLOCKD_SOCKET")
    if socket:
        builder = builder.config("spark.blockd.socket", os.fspath(socket))
    return builder.config("spark.blockd.program", _programs.daemon())


def _submitted() -> dict[str, Any]:
    """What `spark-submit` was given, which a builder's option of the same name would replace."""
    from pyspark import SparkConf, SparkContext

    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        return {}
    SparkContext._ensure_initialized()
    return dict(SparkConf().getAll())


def persist(
    df: DataFrame, level: str | Level | StorageLevel = "MEMORY_AND_DISK", name: str | None = None
) -> DataFrame:
    """The same rows, stored as they are first computed. Use the DataFrame that it returns.

    With a `name` they outlive the application, and any process can read them.
    """
    from pyspark import StorageLevel

    if isinstance(level, StorageLevel):
        flags = (level.useDisk, level.useMemory, level.useOffHeap, level.deserialized)
        level = Level(*flags, level.replication)
    return _call("persist", df, str(level), name)


def unpersist(df: DataFrame) -> DataFrame:
    """Frees what `persist` stored, its name included. The DataFrame goes on working."""
    return _call("unpersist", df)


def checkpoint(df: DataFrame, path: Path) -> DataFrame:
    """Writes it to a new shared or s3:// path, and returns a DataFrame whose plan starts there."""
    # The JVM does not follow this process to another working directory.
    text = os.fspath(path)
    return _call("checkpoint", df, text if ":/" in text else os.path.join(os.getcwd(), text))


def _call(method: str, df: Any, *arguments: object) -> DataFrame:
    from py4j.java_gateway import JavaClass
    from py4j.protocol import Py4JJavaError
    from pyspark.sql import DataFrame

    session = df.sparkSession
    connector = hasattr(df, "_jdf") and getattr(session._jvm, f"{_PACKAGE}.Blockd")
    if not isinstance(connector, JavaClass):
        raise _errors.Invalid(
            "this SparkSession has no blockd connector. Pass the builder of the process's first "
            "one through blockd.spark.configure. Spark Connect is not supported."
        )
    try:
        return DataFrame(getattr(connector, method)(df._jdf, *arguments), session)
    except Py4JJavaError as error:
        cause = error.java_exception
        while cause is not None and cause.getClass().getName() != f"{_PACKAGE}.BlockdException":
            cause = cause.getCause()
        if cause is None:
            raise
        raise getattr(_errors, cause.kind(), _errors.SystemFailure)(cause.getMessage()) from None
