"""What format-spec/golden/data-directory-v1.tar.xz holds, which makes this its oracle.

Frozen: no value here may change, and the archive may not be written again. Running this module
writes it only if it is missing.
"""

import datetime
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import blockd

from .generator import GOLDEN, Random

ARCHIVE = GOLDEN.with_name("data-directory-v1.tar.xz")
LEVELS = ["OFF_HEAP", "OFF_HEAP_AND_DISK", "MEMORY_AND_DISK", "MEMORY_AND_DISK_SER", "DISK_ONLY"]
ROWS = pa.table({"n": range(300), "text": [f"row {n % 7}" for n in range(300)]})


def noise(repeats):
    """It repeats too far apart for LZ4, and near enough for the archive to be small."""
    random = Random(1)
    return b"".join(random.word().to_bytes(8, "little") for _ in range(9000)) * repeats


def values():
    day = pd.Timestamp("2024-02-29", tz="Europe/Oslo").as_unit("us")
    return {
        "empty": b"",
        "text": "žluťoučký kůň",
        "large": noise(30),
        "array": np.arange(12, dtype="<f4").reshape(3, 4),
        "object": {"day": datetime.date(2024, 2, 29), "counts": np.arange(3)},
        "table": ROWS,
        "polars": pl.DataFrame({"kind": ["a", None]}, {"kind": pl.Enum(["b", "a"])}),
        "pandas": pd.DataFrame({"at": [day, day], "x": pd.array([1, None], "Int8")}, [5, 3]),
    }


def fill(store):
    for level in LEVELS:
        store.put_many({f"{level}/{name}": value for name, value in values().items()}, level)
    store.put("lost", b"only in memory", "MEMORY_ONLY")
    store.put("expiring", b"not yet", ttl=datetime.timedelta(days=365_000))
    store.put("deleted", b"gone", "DISK_ONLY")
    store.delete("deleted")
    source = store.from_table(ROWS, 3)
    source.map_partitions(lambda table: table).persist("DISK_ONLY", name="persisted").count()
    source.map_partitions(lambda table: table).checkpoint(name="checkpointed", meta={"step": 7})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "x:xz") as archive:
        with blockd.serve(scratch) as store:
            fill(store)
        for path in sorted(Path(scratch).rglob("*")):
            # The logs name the machine, and the ballast is only zeros.
            if not path.name.startswith(("LOG", "ballast", "blockd.")):
                archive.add(path, path.relative_to(scratch), recursive=False)
