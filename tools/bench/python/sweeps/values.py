"""Bytes at every level and size, from Python and from Rust, beside peers that promise as much."""

import json
import mmap
import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import redis
from stores import Diskcache, Ray, Redis, Store

import blockd

from . import SIZES, beside_best, free, typical

WORKS = ("put", "get", "delete")
PAGE_BYTES = 4096

# Redis refuses larger values, and the others' budgets are smaller.
MAX_PEER_BYTES = 512 << 20


def compressible(size: int) -> Any:
    """Words of 16 random bits, as counts and identifiers are."""
    words = np.random.default_rng(size).integers(1 << 16, size=size // 8 + 1, dtype=np.uint16)
    value = words.astype(np.uint64).view(np.uint8)[:size]
    return value.tobytes() if size < 1 << 16 else value


def touch(value: Any) -> object:
    """A mapping costs nothing until its pages are read."""
    return value if len(value) < 1 << 16 else np.frombuffer(value, np.uint8)[::PAGE_BYTES].sum()


def count_for(size: int) -> int:
    return max(1, min(200, (64 << 20) // size))


class Files(Store):
    """A file for each name, renamed into place and mapped when it is large."""

    def __init__(self, directory: str, cleanup: ExitStack, is_durable: bool = False) -> None:
        self.directory = cleanup.enter_context(tempfile.TemporaryDirectory(dir=directory))
        self.is_durable, self.put, self.get = is_durable, self.write, self.read

    def write(self, name: str, value: Any) -> str:
        path = f"{self.directory}/{name}"
        with open(f"{path}.new", "wb") as file:
            file.write(value)
            if self.is_durable:
                file.flush()
                os.fsync(file)
        os.rename(f"{path}.new", path)
        self.settle()
        return path

    def read(self, path: str) -> Any:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size < 1 << 16:
                return file.read()
            return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)

    def delete(self, keys: list[Any]) -> None:
        for path in keys:
            os.unlink(path)
        self.settle()

    def settle(self) -> None:
        if self.is_durable:
            directory = os.open(self.directory, os.O_RDONLY)
            os.fsync(directory)
            os.close(directory)


class Mirrored(Redis):
    """Redis with a replica, which has each write before the call returns."""

    def __init__(self, directory: str, cleanup: ExitStack, port: int, *flags: str) -> None:
        common = ["redis-server", "--save", "", "--bind", "127.0.0.1", *flags]
        common += ["--repl-diskless-sync-delay", "0"]
        common += ["--client-output-buffer-limit", "replica 0 0 0"]
        for role in (["--port", str(port)], ["--port", "0", "--replicaof", "127.0.0.1", str(port)]):
            home = tempfile.mkdtemp(dir=directory)
            own = ["--dir", home, "--unixsocket", "socket"]
            self.start(cleanup, f"{home}/socket", *common, *role, *own)
        self.client = redis.Redis("127.0.0.1", port)
        self.put, self.get = self.write, self.client.get

    def write(self, name: str, value: Any) -> str:
        self.client.pipeline(False).set(name, memoryview(value).cast("B")).wait(1, 0).execute()
        return name

    def delete(self, keys: list[Any]) -> None:
        self.client.pipeline(False).delete(*keys).wait(1, 0).execute()


def time_calls(
    put: Callable[[str, Any], Any],
    get: Callable[[Any], Any],
    delete: Callable[[list[Any]], object],
    value: Any,
) -> list[float]:
    names, keys = [f"block{number}" for number in range(count_for(len(value)))], list[Any]()

    def put_all() -> None:
        keys[:] = [put(name, value) or name for name in names]

    def get_all() -> None:
        for key in keys:
            touch(get(key))

    return [took / len(names) for took in typical(put_all, get_all, lambda: delete(keys))]


def time_peer(peer: Store, value: Any, compresses: bool) -> list[float]:
    if not compresses:
        return time_calls(peer.put, peer.get, peer.delete, value)
    lz4 = pa.Codec("lz4")
    return time_calls(
        lambda name, value: peer.put(name, np.frombuffer(lz4.compress(value), np.uint8)),
        lambda key: lz4.decompress(peer.get(key), len(value)),
        peer.delete,
        value,
    )


def time_rust(store: blockd.Store, level: str, size: int) -> list[float]:
    program = Path(os.environ["BLOCKD_BENCH"])
    command = [str(program), "calls", store.socket, level, str(size), str(count_for(size))]
    times: list[float] = json.loads(subprocess.check_output(command))
    return times


def time_levels(
    store: blockd.Store, levels: list[str], peers: dict[str, Store], sizes: dict[str, int]
) -> None:
    for label, size in sizes.items():
        value = compressible(size)
        theirs: dict[bool, dict[str, list[float]]] = {}
        for level in levels:
            compresses = "_SER" in level or level.startswith("DISK")
            if compresses not in theirs:
                theirs[compresses] = {
                    name + " and LZ4" * compresses: time_peer(peer, value, compresses)
                    for name, peer in peers.items()
                    if size <= MAX_PEER_BYTES or isinstance(peer, Files)
                }

            def put(name: str, value: Any, level: str = level) -> None:
                store.put(name, value, level)

            python = time_calls(put, store.get, lambda names: free(store, *names), value)
            beside_best(f"{label}, {level}, Python", WORKS, python, theirs[compresses])
            rust = time_rust(store, level, size)
            beside_best(f"{label}, {level}, Rust", WORKS, rust, theirs[compresses])


def run() -> None:
    with ExitStack() as cleanup:
        store = cleanup.enter_context(blockd.serve("one", memory="5GiB", off_heap="5GiB"))
        lasting = {"diskcache": Diskcache("cache", cleanup), "a file": Files(".", cleanup)}
        volatile = {"Redis": Redis(".", cleanup), "/dev/shm": Files("/dev/shm", cleanup)}
        in_memory = ["MEMORY_ONLY", "MEMORY_AND_DISK", "MEMORY_ONLY_SER", "MEMORY_AND_DISK_SER"]
        with ExitStack() as until_ray_stops:
            time_levels(store, in_memory, volatile | {"Ray": Ray(".", until_ray_stops)}, SIZES)
        time_levels(store, ["OFF_HEAP", "OFF_HEAP_AND_DISK"], lasting, SIZES)
        time_levels(store, ["DISK_ONLY"], {"a synced file": Files(".", cleanup, True)}, SIZES)
