"""Deep and wide graphs beside Dask's threads, and keyed steps beside Dask's frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa

import blockd

from . import beside_best, growth, typical

ROW = pa.table({"n": [1]})
PARTITIONS = 8

Job = Callable[[int], object]


def same(table: pa.Table) -> pa.Table:
    return table


def row(_: int) -> pa.Table:
    return ROW


def chain(start: Any, step: Callable[[Any], Any], steps: int) -> Any:
    for _ in range(steps):
        start = step(start)
    return start


def keyed(rows: int, keys: int, is_text: bool = False) -> pa.Table:
    random = np.random.default_rng(rows)
    key = pa.array(random.integers(keys, size=rows))
    return pa.table({"key": key.cast(pa.string()) if is_text else key, "x": random.random(rows)})


def graphs(store: blockd.Store) -> dict[str, tuple[int, Job, Job]]:
    def deep(steps: int) -> object:
        return chain(store.source(1, row), lambda data: data.map_partitions(same), steps).collect()

    def wide(parents: int) -> object:
        first, *rest = (store.source(1, row) for _ in range(parents))
        return first.union(*rest).collect()

    def their_deep(steps: int) -> object:
        graph: Any = {("step", n + 1): (same, ("step", n)) for n in range(steps)}
        return dask.threaded.get(graph | {("step", 0): (row, 0)}, ("step", steps))

    def their_wide(parents: int) -> object:
        graph: Any = {("part", n): (row, n) for n in range(parents)}
        return dask.threaded.get(graph | {"all": (pa.concat_tables, list(graph))}, "all")

    return {
        "a chain of 10,000 steps": (10_000, deep, their_deep),
        "a union of 10,000 sources": (10_000, wide, their_wide),
        "10,000 partitions": (10_000, lambda count: store.source(count, row).collect(), their_wide),
    }


def time_keyed(store: blockd.Store, table: pa.Table, partitions: int) -> list[float]:
    data = store.from_table(table, partitions)
    return typical(
        lambda: data.reduce_by_key("key", {"x": "sum"}).collect(),
        lambda: data.shuffle("key").collect(),
    )


def run() -> None:
    growths: list[Any] = []
    with blockd.serve("store") as store:
        for name, (size, ours, theirs) in graphs(store).items():
            runs = partial(ours, size // 10), partial(ours, size), partial(theirs, size)
            tenth, whole, peer = typical(*runs)
            beside_best(name, ["run"], [whole], {"Dask": [peer]})
            growths.append((name, ["run"], [tenth], [whole]))
        works = ("reduce", "shuffle")
        for name, rows, keys, is_text, partitions in [
            ("100 keys", 10_000_000, 100, False, PARTITIONS),
            ("5,000,000 keys", 10_000_000, 5_000_000, False, PARTITIONS),
            ("500,000 text keys", 5_000_000, 500_000, True, PARTITIONS),
            ("300 partitions", 1_000_000, 100_000, False, 300),
        ]:
            table = keyed(rows, keys, is_text)
            frame = dd.from_pandas(table.to_pandas(), partitions)
            times = time_keyed(store, table, partitions)
            peers = typical(
                frame.groupby("key", sort=False).sum().compute,
                frame.shuffle("key", shuffle_method="tasks").compute,
            )
            beside_best(name, works, times, {"Dask": peers})
            fewer = partitions if partitions == PARTITIONS else partitions // 10
            growths.append(
                (
                    name,
                    works,
                    time_keyed(store, keyed(rows // 10, keys // 10, is_text), fewer),
                    times,
                )
            )
    print("# growth")
    for each in growths:
        growth(*each)
