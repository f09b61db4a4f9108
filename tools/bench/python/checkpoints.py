"""Times checkpoints beside other columnar formats. Usage: checkpoints.py SCRATCH_DIR"""

import os
import shutil
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lance
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import tables
import vortex
from measure import medians, seconds, show_seconds, versus

import blockd

ROUNDS = 3
TABLES = [
    tables.lineitem,
    tables.flights,
    tables.text,
    tables.nested,
    tables.embeddings,
    tables.wide,
]


@dataclass(frozen=True)
class Format:
    write: Callable[[Any, str], object]
    read: Callable[[str], Any]
    # Each writer starts from the form that it likes best, made outside the clock.
    prepare: Callable[[pa.Table], object] = lambda table: table


@dataclass(frozen=True)
class Figures:
    size: float
    write: float
    read: float


def read_vortex(path: str) -> pa.Table:
    return vortex.open(path).to_arrow().read_all()


OURS, COMPACT = "blockd", "blockd compact"
POLARS, PYARROW = "Parquet zstd, Polars", "Parquet zstd, PyArrow"
VORTEX, VORTEX_COMPACT = "Vortex", "Vortex compact"
FORMATS = {
    OURS: Format(blockd.write_checkpoint, blockd.read_checkpoint),
    COMPACT: Format(
        lambda table, path: blockd.write_checkpoint(table, path, compact=True),
        blockd.read_checkpoint,
    ),
    # A Polars frame is Arrow in memory already, so it is not charged for a conversion.
    POLARS: Format(pl.DataFrame.write_parquet, pl.read_parquet, pl.from_arrow),
    PYARROW: Format(
        lambda table, path: pq.write_table(table, path, compression="zstd"), pq.read_table
    ),
    VORTEX: Format(vortex.io.write, read_vortex),
    VORTEX_COMPACT: Format(vortex.io.VortexWriteOptions.compact().write, read_vortex),
    "Lance": Format(lance.write_dataset, lambda path: lance.dataset(path).to_table()),
    "Feather lz4": Format(pyarrow.feather.write_feather, pyarrow.feather.read_table),
}


def entries(path: Path) -> list[Path]:
    return [path, *path.rglob("*")]


def write_durably(form: Format, source: object, path: Path) -> None:
    form.write(source, str(path))
    for entry in [*entries(path), path.parent]:
        descriptor = os.open(entry, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
    # Otherwise the next writer's fsync would pay for this deletion.
    os.sync()


def measure(form: Format, table: pa.Table, path: Path) -> Figures:
    source = form.prepare(table)

    def one_round() -> Iterator[float]:
        remove(path)
        took = seconds(lambda: write_durably(form, source, path))
        yield sum(entry.stat().st_size for entry in entries(path) if entry.is_file())
        yield took
        # A virtual machine gives idle memory back to its host, and one read pays to get it again.
        yield from medians(ROUNDS, lambda: [seconds(lambda: form.read(str(path)))])

    figures = Figures(*medians(ROUNDS, one_round))
    if form.read is blockd.read_checkpoint and not blockd.read_checkpoint(path).equals(table):
        sys.exit("the checkpoint differs from its table")
    remove(path)
    return figures


def compare(name: str, table: pa.Table) -> dict[str, Figures]:
    title = f"{name}, {table.nbytes / 1e6:.0f} MB"
    print(f"\n{title:<26} {'size':>10} {'write':>10} {'read':>10}")
    results = {}
    for label, form in FORMATS.items():
        found = results[label] = measure(form, table, Path("timed").absolute())
        write, read = show_seconds(found.write), show_seconds(found.read)
        print(f"  {label:<24} {found.size / 1e6:>7.2f} MB {write:>10} {read:>10}", flush=True)
    return results


def column_shares(table: pa.Table) -> dict[str, float]:
    """The time to read each column alone, over the time for all."""
    path = Path("timed")
    blockd.write_checkpoint(table, path)

    def read(columns: list[str] | None) -> float:
        return seconds(lambda: blockd.read_checkpoint(path, columns=columns))

    choices = [None, *([name] for name in table.column_names)]
    whole, *each = medians(ROUNDS, lambda: map(read, choices))
    remove(path)
    return {name: took / whole for name, took in zip(table.column_names, each, strict=True)}


def verdict(target: str, ratio: float, met: bool) -> None:
    print(f"{target:<72} {ratio:>6.2f}x  {'met' if met else 'MISSED'}")


def judge(results: dict[str, dict[str, Figures]]) -> None:
    def ratios(figure: str, ours: str, *peers: str) -> dict[str, float]:
        """Ours over the best of the peers, for each table."""
        return {
            name: getattr(found[ours], figure) / min(getattr(found[peer], figure) for peer in peers)
            for name, found in results.items()
        }

    def mean(figure: str, ours: str, *peers: str) -> float:
        return statistics.geometric_mean(ratios(figure, ours, *peers).values())

    size = mean("size", OURS, POLARS)
    verdict("size over Polars' Parquet, mean: at most 1", size, size <= 1)
    name, size = max(ratios("size", OURS, POLARS).items(), key=lambda item: item[1])
    verdict(f"size over Polars' Parquet, worst ({name}): at most 1.15", size, size <= 1.15)
    for work in ["write", "read"]:
        speed = 1 / mean(work, OURS, POLARS, PYARROW, VORTEX)
        verdict(f"{work} speed over Parquet and Vortex, mean: at least 2", speed, speed >= 2)
        name, time = max(ratios(work, OURS, POLARS).items(), key=lambda item: item[1])
        verdict(
            f"{work} speed over Polars' Parquet, worst ({name}): at least 1", 1 / time, time <= 1
        )
    size, speed = mean("size", COMPACT, VORTEX_COMPACT), 1 / mean("write", COMPACT, VORTEX_COMPACT)
    verdict("compact size over Vortex compact, mean: under 1", size, size < 1)
    verdict("compact write speed over Vortex compact, mean: over 1", speed, speed > 1)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    os.makedirs(sys.argv[1], exist_ok=True)
    os.chdir(sys.argv[1])
    results = {make.__name__: compare(make.__name__, make()) for make in TABLES}
    shares = column_shares(tables.lineitem())
    print()
    for table, found in results.items():
        for work in ("write", "read"):
            times = {peer: getattr(found[peer], work) for peer in (POLARS, PYARROW, VORTEX)}
            best = min(times, key=times.__getitem__)
            versus(f"{work} {table}", getattr(found[OURS], work), best, times[best])
    judge(results)
    name, share = max(shares.items(), key=lambda item: item[1])
    for which, part in [("median", statistics.median(shares.values())), (name, share)]:
        verdict(f"one column of lineitem over all, {which}: under 0.2", part, part < 0.2)


if __name__ == "__main__":
    main()
