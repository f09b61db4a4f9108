"""Clocks, and the lines of a report."""

import statistics
import time
from collections.abc import Callable, Iterable


def seconds(work: Callable[[], object]) -> float:
    """Freeing the result is not timed."""
    started = time.perf_counter()
    result = work()
    took = time.perf_counter() - started
    del result
    return took


def medians(rounds: int, measure: Callable[[], Iterable[float]]) -> list[float]:
    """The median of each figure over the rounds."""
    figures = zip(*(list(measure()) for _ in range(rounds)), strict=True)
    return [statistics.median(figure) for figure in figures]


def show_seconds(value: float) -> str:
    if value < 1e-3:
        return f"{value * 1e6:.1f} µs"
    return f"{value * 1e3:.1f} ms" if value < 1 else f"{value:.2f} s"


def versus(work: str, ours: float, peer: str, theirs: float, target: float | None = None) -> None:
    """The speed is the peer's time over ours."""
    speed, beside = theirs / ours, f"{peer} {show_seconds(theirs)}"
    verdict = "" if target is None else f"{target}x {'met' if speed >= target else 'MISSED'}"
    print(
        f"{work:<52} {show_seconds(ours):>10}  {beside:<36} {speed:>6.2f}x  {verdict}", flush=True
    )
