"""Tables of awkward shapes. Each takes a scale, at which 10 is the full size."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tables import lists, words


def tiny_batches(scale: int) -> pa.Table:
    random, rows = np.random.default_rng(1), 10_000 * scale
    columns = {"id": np.arange(rows), "x": random.random(rows), "tag": words(random, rows, 50)}
    return pa.Table.from_batches(pa.table(columns).to_batches(max_chunksize=10))


def many_columns(scale: int) -> pa.Table:
    random = np.random.default_rng(2)
    floats = {f"x{number}": random.random(1000) for number in range(250 * scale)}
    counts = {f"n{number}": random.integers(100, size=1000) for number in range(250 * scale)}
    return pa.table({**floats, **counts})


def long_strings(scale: int) -> pa.Table:
    random = np.random.default_rng(3)
    offsets = lists(random, 20 * scale, 60_000)
    items = words(random, offsets[-1].as_py(), 20_000)
    return pa.table({"document": pc.binary_join(pa.ListArray.from_arrays(offsets, items), " ")})


def deep_nesting(scale: int) -> pa.Table:
    random, rows = np.random.default_rng(4), 20_000 * scale
    column = pa.array(random.integers(1000, size=rows))
    for _ in range(12):
        column = pa.StructArray.from_arrays([column, pa.array(random.random(rows) < 0.5)], "ab")
        column = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), column)
    return pa.table({"tree": column})


def sparse(scale: int) -> pa.Table:
    random, rows = np.random.default_rng(5), 100_000 * scale
    columns = (pa.array(random.random(rows), mask=random.random(rows) < 0.99) for _ in range(10))
    return pa.table(dict(zip("abcdefghij", columns, strict=True)))


def identifiers(scale: int) -> pa.Table:
    random, rows = np.random.default_rng(6), 100_000 * scale
    digits = pa.py_buffer(random.bytes(16 * rows).hex().encode())
    unique = pa.FixedSizeBinaryArray.from_buffers(pa.binary(32), rows, [None, digits])
    kinds = words(random, rows, 5000).dictionary_encode()
    return pa.table({"id": unique.cast(pa.binary()).cast(pa.string()), "kind": kinds})


def few_rows(scale: int) -> pa.Table:
    return tiny_batches(1).slice(0, 10 * scale).combine_chunks()


SHAPES: dict[str, Callable[[int], pa.Table]] = {
    "10,000 batches": tiny_batches,
    "5,000 columns": many_columns,
    "long strings": long_strings,
    "25 levels": deep_nesting,
    "99% nulls": sparse,
    "identifiers": identifiers,
    "100 rows": few_rows,
}
