"""Blocks from Python, beside Ray, Vineyard, Redis and diskcache. Each has a process of its own.

Usage: blocks.py SCRATCH_DIR VINEYARD_PYTHON
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from measure import medians, seconds, show_seconds, versus
from stores import STORES, Store

PEERS = ("diskcache", "Redis", "Ray", "Vineyard")


def noise(size: int) -> Any:
    return np.random.default_rng(size).random(size // 8)


@contextmanager
def running(name: str) -> Iterator[Store]:
    with tempfile.TemporaryDirectory(dir=".") as directory, ExitStack() as cleanup:
        # Relative, because a socket's path is short.
        yield STORES[name](os.path.relpath(directory), cleanup)


def time_calls(store: Store, value: Any, count: int) -> tuple[float, float]:
    names, put, get = [f"block/{number}" for number in range(count)], store.put, store.get
    started = time.perf_counter()
    keys = [put(name, value) for name in names]
    between = time.perf_counter()
    for key in keys:
        read = get(key)
    ended = time.perf_counter()
    if bytes(read) != bytes(value):
        raise RuntimeError("wrong bytes")
    del read
    store.delete(keys)
    return (between - started) / count, (ended - between) / count


def time_large(store: Store, array: Any) -> tuple[float, float, float]:
    started = time.perf_counter()
    key = store.put("large", array)
    put = time.perf_counter() - started
    elsewhere, total = store.sum_elsewhere(key)
    if total != array.sum():
        raise RuntimeError("wrong sum")
    store.delete([key])
    return put, elsewhere, seconds(array.sum)


def time_store(name: str) -> dict[str, float]:
    large = noise(256 << 20)

    def first_put() -> list[float]:
        with running(name) as store:
            return [seconds(lambda: store.put("large", large))]

    figures = medians(3, first_put)
    with running(name) as store:
        figures += medians(5, lambda: time_calls(store, noise(1 << 10).tobytes(), 3000))
        figures += medians(5, lambda: time_calls(store, noise(1 << 20), 200))
        figures += medians(7, lambda: time_large(store, large))
    keys = ["new", "put 1 KiB", "get 1 KiB", "put 1 MiB", "get 1 MiB", "used", "sum", "local sum"]
    return dict(zip(keys, figures, strict=True))


def report(figures: dict[str, dict[str, float]]) -> None:
    def row(work: str, key: str, target: float, *peers: str, store: str = "blockd") -> None:
        peers = peers or PEERS
        best = min(peers, key=lambda peer: figures[peer][key])
        versus(work, figures[store][key], best, figures[best][key], target)

    for store, suffix in ("blockd", ""), ("blockd default", ", default level"):
        row(f"put 1 KiB{suffix}", "put 1 KiB", 2, store=store)
        row(f"get 1 KiB{suffix}", "get 1 KiB", 1, "diskcache", store=store)
        row("", "get 1 KiB", 10, "Redis", store=store)
        row(f"get 1 MiB{suffix}", "get 1 MiB", 2, store=store)
        ours = figures[store]
        work = f"another process sums 256 MiB{suffix}"
        versus(work, ours["sum"], "local memory", ours["local sum"], 0.91)
    row("put 1 MiB", "put 1 MiB", 4)
    row("put 256 MiB, new daemon", "new", 2)
    row("put 256 MiB, used memory", "used", 1.7)
    row("put 256 MiB, default level", "used", 5, "diskcache", store="blockd default")
    print(f"\n{'':<15}" + "".join(f"{key:>11}" for key in figures["blockd"]))
    for store, own in figures.items():
        print(f"{store:<15}" + "".join(f"{show_seconds(value):>11}" for value in own.values()))
    print()


def beside_files() -> None:
    import pyarrow as pa
    from tables import lineitem

    large, table = noise(256 << 20), lineitem()

    def put(store: Store, value: object) -> float:
        took = seconds(lambda: store.put("large", value))
        store.delete(["large"])
        return took

    def plain_file() -> float:
        with tempfile.TemporaryFile(dir=".", buffering=0) as file:
            return seconds(lambda: file.write(large))

    def arrow_file() -> float:
        with tempfile.NamedTemporaryFile(dir="/dev/shm") as file:
            started = time.perf_counter()
            with pa.ipc.new_file(file.name, table.schema) as writer:
                writer.write_table(table)
            return time.perf_counter() - started

    with running("blockd default") as store:
        ours, theirs = medians(9, lambda: (put(store, large), plain_file()))
    versus("put 256 MiB, default level", ours, "plain file, no fsync", theirs, 0.9)
    with running("blockd") as store:
        ours, theirs = medians(5, lambda: (put(store, table), arrow_file()))
    versus("put lineitem", ours, "Arrow file in /dev/shm", theirs, 3)


def time_import() -> None:
    code = "import time; t = time.perf_counter(); import blockd; print(time.perf_counter() - t)"
    [took] = medians(9, lambda: [float(subprocess.check_output([sys.executable, "-c", code]))])
    versus("import blockd", took, "the target,", 0.030, 1)


def main(scratch: str, vineyard_python: str) -> None:
    os.chdir(scratch)
    figures = {}
    for name in STORES:
        python = vineyard_python if name == "Vineyard" else sys.executable
        with tempfile.NamedTemporaryFile("r") as answer:
            subprocess.run([python, __file__, "--store", name, answer.name], check=True)
            figures[name] = json.load(answer)
    report(figures)
    beside_files()
    time_import()


if __name__ == "__main__":
    if sys.argv[1] == "--store":
        Path(sys.argv[3]).write_text(json.dumps(time_store(sys.argv[2])))
    else:
        main(*sys.argv[1:])
