"""A program that prints by how many bytes sixteen workers' summed PSS grows as they scan a table.

It is apart from the tests so that the workers import little, and fork from few threads.
"""

import multiprocessing
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

import blockd


def proportional_bytes(pid):
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10


def checksum(table):
    """Reads every byte of the strings and the arrays."""
    buffers = [part for column in table for chunk in column.chunks for part in chunk.buffers()]
    return sum(int(np.frombuffer(part, "u4").sum(dtype="u4")) for part in buffers if part)


def work(store, pipe):
    pipe.send("ready")
    pipe.recv()
    table = store.get("table")
    pipe.send((table.nbytes, checksum(table)))
    pipe.recv()


def measure(store):
    workers, pipes = [], []
    for method in ["fork"] * 8 + ["spawn"] * 8:
        ours, theirs = multiprocessing.Pipe()
        context = multiprocessing.get_context(method)
        workers.append(context.Process(target=work, args=(store, theirs), daemon=True))
        workers[-1].start()
        theirs.close()
        pipes.append(ours)
    assert all(pipe.recv() == "ready" for pipe in pipes)
    before = sum(proportional_bytes(worker.pid) for worker in workers)
    for pipe in pipes:
        pipe.send("scan")
    results = {pipe.recv() for pipe in pipes}
    growth = sum(proportional_bytes(worker.pid) for worker in workers) - before
    for worker, pipe in zip(workers, pipes, strict=True):
        pipe.send("exit")
        worker.join()
    table = store.get("table")
    assert isinstance(table, pa.Table)
    assert results == {(table.nbytes, checksum(table))}
    return growth


if __name__ == "__main__":
    print(measure(blockd.connect(sys.argv[1])))
