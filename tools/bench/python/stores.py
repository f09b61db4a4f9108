"""blockd and its peers behind one interface, each with its best ordinary settings."""

import multiprocessing
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

MEMORY_BYTES = 3 << 30


def _timed_sum(connect: Callable[[], Callable[[Any], Any]], key: Any) -> tuple[float, float]:
    get = connect()
    started = time.perf_counter()
    total = np.frombuffer(get(key), np.float64).sum()
    return time.perf_counter() - started, float(total)


class Store(ABC):
    """`put` returns the key that `get` takes. Small values are bytes, and large ones arrays."""

    put: Callable[[str, Any], Any]
    get: Callable[[Any], Any]

    @abstractmethod
    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        """Starts the store, and leaves its stopping to `cleanup`."""

    @abstractmethod
    def delete(self, keys: list[Any]) -> None:
        """`keys` must hold the last reference to each."""

    def reader(self) -> Callable[[Any], Any]:
        """Connects from another process, and returns its `get`."""
        return self.get

    def sum_elsewhere(self, key: Any) -> tuple[float, float]:
        """The seconds that a connected process takes to get and sum an array, and the sum."""
        context = multiprocessing.get_context("fork")
        answers = context.SimpleQueue()
        child = context.Process(target=lambda: answers.put(_timed_sum(self.reader, key)))
        child.start()
        child.join()
        if child.exitcode:
            raise RuntimeError("the reading process failed")
        answer: tuple[float, float] = answers.get()
        return answer

    def start(self, cleanup: ExitStack, socket: str, *command: str) -> None:
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        cleanup.callback(server.wait)
        cleanup.callback(server.terminate)
        while not os.path.exists(socket):
            if server.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start")
            time.sleep(0.05)


class Blockd(Store):
    level = "MEMORY_ONLY"

    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        import blockd

        self.store = store = cleanup.enter_context(blockd.serve(directory, memory=MEMORY_BYTES))
        level = self.level
        self.put = lambda name, value: store.put(name, value, level) or name  # type: ignore[func-returns-value]
        self.get = store.get

    def delete(self, keys: list[Any]) -> None:
        self.store.delete(*keys)
        # Has the daemon finish freeing before anything else is timed.
        self.store.stats()

    def reader(self) -> Callable[[Any], Any]:
        self.store.stats()
        return self.get


class BlockdDefault(Blockd):
    level = "OFF_HEAP_AND_DISK"


class Diskcache(Store):
    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        import diskcache

        cache = diskcache.Cache(directory, size_limit=MEMORY_BYTES, eviction_policy="none")
        self.cache = cleanup.enter_context(cache)
        self.put = lambda name, value: cache.set(name, value) and name
        self.get = cache.get

    def delete(self, keys: list[Any]) -> None:
        self.cache.clear()


class Redis(Store):
    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        import redis

        socket = f"{directory}/redis.sock"
        self.start(
            cleanup, socket, "redis-server", "--port", "0", "--save", "", "--unixsocket", socket
        )
        self.client = client = redis.Redis(unix_socket_path=socket)
        self.put = lambda name, value: client.set(name, memoryview(value).cast("B")) and name
        self.get = client.get

    def delete(self, keys: list[Any]) -> None:
        self.client.delete(*keys)


class Ray(Store):
    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        import socket

        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("Ray probes cloud addresses. Run it with only a loopback interface.")
        # It writes a token in the home directory, and reads it again at the next start.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", HOME=os.getcwd())
        import ray

        ray.init(
            object_store_memory=MEMORY_BYTES,
            include_dashboard=False,
            logging_level="ERROR",
            _node_ip_address="127.0.0.1",
        )
        cleanup.callback(ray.shutdown)
        self.ray = ray
        self.put = lambda _, value: ray.put(value)
        self.get = ray.get

    def delete(self, keys: list[Any]) -> None:
        keys.clear()
        # Freeing is asynchronous, and the next put should find the memory.
        time.sleep(0.3)

    def sum_elsewhere(self, key: Any) -> tuple[float, float]:
        get = self.ray.get

        def task(keys: list[Any]) -> tuple[float, float]:
            started = time.perf_counter()
            total = get(keys[0]).sum()
            return time.perf_counter() - started, float(total)

        # A new worker each time, as for the others.
        answer: tuple[float, float] = get(self.ray.remote(max_calls=1)(task).remote([key]))
        return answer


class Vineyard(Store):
    def __init__(self, directory: str, cleanup: ExitStack) -> None:
        import vineyard

        socket = f"{directory}/vineyard.sock"
        flags = [f"--socket={socket}", f"--size={MEMORY_BYTES}", "--meta=local", "--norpc"]
        self.start(cleanup, socket, sys.executable, "-m", "vineyard", *flags)
        self.client = client = vineyard.connect(socket)
        self.connect_anew = partial(client.fork)
        self.put = lambda _, value: client.put(value)
        self.get = client.get

    def delete(self, keys: list[Any]) -> None:
        self.client.delete(keys)

    def reader(self) -> Callable[[Any], Any]:
        get: Callable[[Any], Any] = self.connect_anew().get
        return get


STORES: dict[str, type[Store]] = {
    "blockd": Blockd,
    "blockd default": BlockdDefault,
    "diskcache": Diskcache,
    "Redis": Redis,
    "Ray": Ray,
    "Vineyard": Vineyard,
}
