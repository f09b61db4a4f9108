"""Times the hits of cached functions beside joblib.Memory.

Usage: cached.py DIRECTORY. Both sides cache the same functions, and take turns in each round.
"""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from measure import medians, seconds, versus
from tables import flights

import blockd

ROUNDS = 9
LARGE_VALUES = 32 << 20


def small(day: str, scale: int) -> tuple[str, int]:
    return day, scale * 2


def array(seed: int) -> Any:
    return np.random.default_rng(seed).random(LARGE_VALUES)


def frame(year: int) -> Any:
    return flights().to_pandas().assign(year=year)


def total(values: Any) -> float:
    return float(values.sum())


def main(directory: Path) -> None:
    with blockd.serve(dir=directory / "blockd", off_heap="2GiB", disk="2GiB") as store:

        def compare(
            work: str,
            function: Callable[..., object],
            arguments: tuple[object, ...],
            calls: int,
            target: float | None,
            mmap_mode: str | None = None,
        ) -> None:
            memory = joblib.Memory(
                directory / f"joblib-{mmap_mode}", mmap_mode=mmap_mode, verbose=0
            )
            sides = store.cached(function), memory.cache(function)
            for side in sides:
                side(*arguments)
            assert sides[0].explain(*arguments).hit
            store.flush()
            os.sync()

            def hit(side: Callable[..., object]) -> float:
                return sum(seconds(lambda: side(*arguments)) for _ in range(calls)) / calls

            ours, theirs = medians(ROUNDS, lambda: map(hit, sides))
            versus(work, ours, "joblib with mmap_mode" if mmap_mode else "joblib", theirs, target)

        compare("small argument and result", small, ("2024-01-01", 3), 500, 2)
        compare("256 MiB array result", array, (7,), 100, 2, "r")
        compare("256 MiB array result", array, (7,), 1, None)
        compare("flights as a pandas result", frame, (2013,), 5, 10)
        compare("256 MiB array argument", total, (array(7),), 1, 10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        main(Path(scratch))
