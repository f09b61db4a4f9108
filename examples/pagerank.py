"""PageRank that goes on from its last checkpoint if it is killed: python pagerank.py"""

import numpy as np
import polars as pl
import pyarrow as pa

import blockd

PAGES, LINKS_PER_PAGE, PARTITIONS = 50_000, 4, 4
STEPS, CHECKPOINT_EVERY = 30, 5


def read_links(number: int) -> dict[str, object]:
    pages = np.arange(number, PAGES, PARTITIONS).repeat(LINKS_PER_PAGE)
    n = np.arange(len(pages)) % LINKS_PER_PAGE + 1
    return {"page": pages, "target": (pages // n + n) % PAGES}


def share_out(links: pa.Table, ranks: pa.Table) -> pl.DataFrame:
    """Both are partitioned by page, so each partition of the links finds its pages' ranks."""
    joined = pl.DataFrame(links).join(pl.DataFrame(ranks), on="page", how="left")
    # A page that nothing links to has only the base rank.
    return joined.select(page="target", rank=pl.col("rank").fill_null(0.15) / LINKS_PER_PAGE)


def damp(sums: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(sums).with_columns(rank=0.15 + 0.85 * pl.col("rank"))


store = blockd.connect()
links = store.source(PARTITIONS, read_links).shuffle("page").cache()
if "ranks" in store:
    ranks = store.dataset("ranks")
    done = ranks.meta["step"]
    print("resuming after step", done)
else:
    equal = {"page": np.arange(PAGES), "rank": np.ones(PAGES)}
    ranks, done = store.from_table(equal).shuffle("page", PARTITIONS), 0

for step in range(done + 1, STEPS + 1):
    shares = links.zip_partitions(ranks, share_out)
    ranks = shares.reduce_by_key("page", {"rank": "sum"}).map_partitions(damp)
    if step % CHECKPOINT_EVERY == 0:
        ranks.checkpoint(name="ranks", meta={"step": step})
        print(f"step {step} is safe", flush=True)

page, rank = pl.DataFrame(ranks.collect()).sort("rank").row(-1)
print(f"page {page} leads with {rank:.6f}")
store.delete("ranks")
