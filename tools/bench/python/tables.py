"""The tables that are timed. Generated files are kept in the working directory."""

import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq


def lineitem() -> pa.Table:
    """TPC-H at scale 1."""
    path = Path("lineitem.parquet")
    if not path.exists():
        program = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([program, "parquet", "--scale-factor=1", "--tables=lineitem"], check=True)
    return pq.read_table(path)
