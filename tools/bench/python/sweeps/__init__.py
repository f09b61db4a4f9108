"""Each module has a `run` that prints its rows, and may fill the working directory."""

import time
from collections.abc import Callable, Mapping, Sequence

from measure import medians, seconds, versus

import blockd

Work = Callable[[], object]

SIZES = {"100 B": 100, "10 KiB": 10 << 10, "1 MiB": 1 << 20, "100 MiB": 100 << 20, "4 GiB": 4 << 30}

_MAX_ROUNDS = 7


def typical(*steps: Work, seconds_for_a_row: float = 1.0) -> list[float]:
    """The median time of each step after a warm-up, or the better of two if they are slow.

    In a virtual machine, the first touch of memory can take several times as long as the work.
    """
    started = time.perf_counter()
    first = [seconds(step) for step in steps]
    rounds = min(_MAX_ROUNDS, int(seconds_for_a_row / (time.perf_counter() - started)))
    if rounds < 2:
        return list(map(min, first, map(seconds, steps)))
    return medians(rounds, lambda: map(seconds, steps))


def free(store: blockd.Store, *names: str) -> None:
    """Deletes, and waits until the space is free, which the daemon would see to a little later."""
    store.delete(*names)
    store.stats()


def beside_best(
    subject: str, works: Sequence[str], ours: Sequence[float], peers: Mapping[str, Sequence[float]]
) -> None:
    """A row for each work, beside whichever peer is quickest at it."""
    for at, work in enumerate(works):
        best = min(peers, key=lambda peer: peers[peer][at])
        versus(f"{work} {subject}", ours[at], best, peers[best][at])


def growth(
    subject: str, works: Sequence[str], small: Sequence[float], large: Sequence[float]
) -> None:
    """A speed of 1x means that ten times the input takes ten times as long."""
    for work, tenth, whole in zip(works, small, large, strict=True):
        versus(f"{work} {subject}", whole, "ten times a tenth", 10 * tenth)
