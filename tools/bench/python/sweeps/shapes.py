"""Awkward tables through the store and through checkpoints, at a tenth of their size and whole."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

import blockd

from . import Work, beside_best, free, growth, typical
from .awkward import SHAPES

# A write, a read, and whatever makes way for the next write.
Steps = tuple[Work, Work, Work]


def synced(write: Callable[[str], object], path: str) -> None:
    write(path)
    for each in (path, "."):
        descriptor = os.open(each, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def write_arrow(table: pa.Table, path: str, codec: str | None) -> None:
    options = pa.ipc.IpcWriteOptions(compression=codec)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table)


def contests(
    store: blockd.Store, table: pa.Table, shared: str
) -> dict[str, tuple[Steps, dict[str, Steps]]]:
    def ours(value: Any, level: str) -> Steps:
        return (
            lambda: store.put("t", value, level),
            lambda: store.get("t"),
            lambda: free(store, "t"),
        )

    def file(path: str, write: Callable[[str], object], read: Callable[[str], object]) -> Steps:
        return lambda: write(path), lambda: read(path), lambda: os.unlink(path)

    def durable(write: Callable[[str], object], read: Callable[[str], object]) -> Steps:
        return file("file", lambda path: synced(write, path), read)

    def read_arrow(path: str) -> pa.Table:
        return pa.ipc.open_file(pa.memory_map(path)).read_all()

    polars, pandas = (
        pl.DataFrame(pl.from_arrow(table, rechunk=False)),
        table.to_pandas(types_mapper=nested_as_arrow),
    )
    parquet = {
        "Parquet, Polars": durable(polars.write_parquet, pl.read_parquet),
        "Parquet, PyArrow": durable(
            lambda path: pq.write_table(table, path, compression="zstd"), pq.read_table
        ),
    }
    checkpoint = (
        lambda: blockd.write_checkpoint(table, "saved"),
        lambda: blockd.read_checkpoint("saved"),
        lambda: shutil.rmtree("saved"),
    )
    pickled = file(
        shared,
        lambda path: Path(path).write_bytes(pickle.dumps(pandas, 5)),
        lambda path: pickle.loads(Path(path).read_bytes()),
    )
    return {
        "MEMORY_ONLY": (
            ours(table, "MEMORY_ONLY"),
            {
                "Arrow in /dev/shm": file(
                    shared, lambda path: write_arrow(table, path, None), read_arrow
                )
            },
        ),
        "MEMORY_ONLY_SER": (
            ours(table, "MEMORY_ONLY_SER"),
            {
                "Arrow, zstd, in /dev/shm": file(
                    shared, lambda path: write_arrow(table, path, "zstd"), read_arrow
                )
            },
        ),
        "OFF_HEAP_AND_DISK": (
            ours(table, "OFF_HEAP_AND_DISK"),
            {
                "an Arrow file": file(
                    "file", lambda path: write_arrow(table, path, None), read_arrow
                )
            },
        ),
        "DISK_ONLY": (ours(table, "DISK_ONLY"), parquet),
        "checkpoint": (checkpoint, parquet),
        "Polars": (
            ours(polars, "MEMORY_ONLY"),
            {"Arrow in /dev/shm": file(shared, polars.write_ipc, pl.read_ipc)},
        ),
        "pandas": (ours(pandas, "MEMORY_ONLY"), {"a pickle in /dev/shm": pickled}),
    }


def nested_as_arrow(kind: pa.DataType) -> Any:
    import pandas as pd

    return pd.ArrowDtype(kind) if pa.types.is_nested(kind) else None


def run() -> None:
    works, growths = ("write", "read"), []
    with blockd.serve("store") as store, tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        for shape, make in SHAPES.items():
            tenth, whole = (contests(store, make(scale), f"{directory}/file") for scale in (1, 10))
            for way, (steps, peers) in whole.items():
                # In turns, or whoever went first would pay for touching the memory.
                times = typical(*steps, *chain(*peers.values()), seconds_for_a_row=1 + len(peers))
                ours = times[:2]
                theirs = {name: times[3 * at :] for at, name in enumerate(peers, 1)}
                beside_best(f"{shape}, {way}", works, ours, theirs)
                growths.append((f"{shape}, {way}", works, typical(*tenth[way][0])[:2], ours))
    print("# growth")
    for each in growths:
        growth(*each)
