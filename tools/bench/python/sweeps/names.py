"""A million small values, in batches, beside Redis."""

from collections.abc import Callable
from contextlib import ExitStack

from stores import Redis

import blockd

from . import Work, beside_best, growth, typical

WORKS = ("put", "get", "list", "list a prefix of", "delete")
BATCH = 10_000


def batches_of(count: int) -> list[dict[str, bytes]]:
    starts = range(0, count, BATCH)
    return [{f"{start}/{n}": b"%100d" % n for n in range(BATCH)} for start in starts]


def each(work: Callable[[dict[str, bytes]], object], batches: list[dict[str, bytes]]) -> Work:
    return lambda: all(work(batch) is not False for batch in batches)


def run() -> None:
    with ExitStack() as cleanup:
        store = cleanup.enter_context(blockd.serve("store"))
        redis = Redis(".", cleanup).client
        tenth, whole = batches_of(100_000), batches_of(1_000_000)

        def ours(level: str, batches: list[dict[str, bytes]]) -> list[float]:
            return typical(
                each(lambda batch: store.put_many(batch, level), batches),
                each(store.get_many, batches),
                store.list,
                lambda: store.list("0/"),
                each(lambda batch: store.delete(*batch), batches),
            )

        theirs = typical(
            each(redis.mset, whole),
            each(lambda batch: dict(zip(batch, redis.mget(batch), strict=True)), whole),
            lambda: sorted(redis.keys()),
            lambda: sorted(redis.keys("0/*")),
            each(lambda batch: redis.delete(*batch), whole),
        )
        figures = {level: ours(level, whole) for level in ("MEMORY_ONLY", "OFF_HEAP_AND_DISK")}
        for level, times in figures.items():
            beside_best(f"a million names, {level}", WORKS, times, {"Redis": theirs})
        print("# growth")
        for level, times in figures.items():
            growth(f"a million names, {level}", WORKS, ours(level, tenth), times)
