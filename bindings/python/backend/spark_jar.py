"""Builds the Spark connector's jar with the Scala compiler that PySpark carries."""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

JAR = Path("bindings/python/blockd/spark/blockd-spark.jar")
_SOURCES = Path("bindings/spark/scala")
_SERVICE = "META-INF/services/org.apache.spark.sql.sources.DataSourceRegister"


def has_java() -> bool:
    return shutil.which("java") is not None


def _spark_jars() -> Path | None:
    pyspark = importlib.util.find_spec("pyspark")
    home = pyspark and pyspark.origin and os.path.dirname(pyspark.origin)
    home = home or os.environ.get("SPARK_HOME")
    return Path(home, "jars") if home else None


def _classes(jars: Path, cache: Path) -> Path:
    """Compiling takes half a minute, so the classes are kept for as long as they are current."""
    sources = sorted(_SOURCES.glob("*.scala"))
    inputs = [path.read_bytes() for path in sources] + sorted(map(os.fsencode, os.listdir(jars)))
    classes = cache / hashlib.sha256(b"\0".join(inputs)).hexdigest()[:16]
    if not classes.exists():
        shutil.rmtree(cache, ignore_errors=True)
        cache.mkdir(parents=True)
        scratch = tempfile.mkdtemp(dir=cache)
        java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"]
        scalac = ["scala.tools.nsc.Main", "-usejavacp", "-release:17", "-d", scratch]
        subprocess.run([*java, *scalac, *sources], check=True)
        os.rename(scratch, classes)
    return classes


def build(library: Path) -> None:
    """Packs the classes with the native `library`. With no Java or no Spark, there is no jar."""
    JAR.unlink(missing_ok=True)
    jars = _spark_jars()
    if not (has_java() and jars):
        return
    classes = _classes(jars, library.parent / "spark-classes")
    with zipfile.ZipFile(JAR, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as jar:
        for path in sorted(classes.rglob("*.class")):
            jar.write(path, path.relative_to(classes))
        # Every JVM copies it out as it starts, and inflating it would take ten times as long.
        jar.write(library, library.name, zipfile.ZIP_STORED)
        jar.writestr(_SERVICE, "org.apache.spark.sql.blockd.Source\n")
