"""The commands, beside the shell's own and beside Polars in a process that has already started."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq
from tables import flights, nested

import blockd

from . import SIZES, beside_best, typical
from .awkward import SHAPES
from .shapes import synced
from .values import compressible


def command(*words: str) -> Callable[..., object]:
    return partial(subprocess.run, words, check=True, stdout=subprocess.DEVNULL)


def blockctl(*words: str) -> Callable[..., object]:
    return command(str(Path(sys.executable).with_name("blockctl")), *words)


def redirect(run: Callable[..., object], path: str) -> None:
    with open(path, "wb") as file:
        run(stdout=file)


def time_bytes() -> None:
    for label, size in SIZES.items():
        Path("input").write_bytes(compressible(size))
        theirs = typical(
            command("cp", "input", "copy"),
            command("cp", "copy", "output"),
            lambda: os.unlink("output"),
            command("dd", "if=copy", "of=output", "bs=8M", "conv=fsync", "status=none"),
            command("rm", "copy"),
            lambda: os.unlink("output"),
        )
        ours = typical(
            blockctl("put", "v", "input"),
            lambda: redirect(blockctl("get", "v"), "output"),
            lambda: os.unlink("output"),
            blockctl("get", "v", "-o", "output"),
            blockctl("rm", "v"),
            lambda: os.unlink("output"),
        )
        del ours[2], theirs[2]
        works = ["put", "get", "get and sync", "rm"]
        beside_best(f"{label}, blockctl", works, ours, {"cp, dd or rm": theirs})


def time_tables() -> None:
    tables = {"flights": flights(), "nested": nested()}
    tables |= {shape: SHAPES[shape](10) for shape in ("5,000 columns", "long strings")}
    for name, table in tables.items():
        pq.write_table(table, "input.parquet", compression="zstd")
        ours = typical(
            blockctl("import", "t", "input.parquet"),
            blockctl("export", "t", "output.parquet"),
            blockctl("checkpoint", "t", "saved"),
            blockctl("restore", "saved", "t"),
            blockctl("verify", "saved"),
            lambda: shutil.rmtree("saved"),
        )

        def load() -> None:
            pl.read_parquet("input.parquet").write_ipc("t.arrow")

        def save() -> None:
            synced(pl.read_ipc("t.arrow").write_parquet, "output.parquet")

        loading, saving, reading, _ = typical(
            load, save, lambda: pl.read_parquet("input.parquet"), lambda: os.unlink("t.arrow")
        )
        works = ["import", "export", "checkpoint", "restore", "verify"]
        theirs = [loading, saving, saving, loading, reading]
        beside_best(f"{name}, blockctl", works, ours, {"Polars": theirs})


def run() -> None:
    with blockd.serve("store", off_heap="5GiB") as store:
        os.environ["BLOCKD_SOCKET"] = store.socket
        time_bytes()
        time_tables()
