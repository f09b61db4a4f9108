"""The client."""

from __future__ import annotations

import os
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar, overload

from . import _native, _programs, _values
from ._dataset import Dataset, count_of, prepare
from ._errors import Invalid, Lost, NotFound

if TYPE_CHECKING:
    import builtins
    from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
    from datetime import timedelta

    from numpy.typing import DTypeLike, NDArray

    from ._cached import Cached, DependsOn

    Duration = float | str | timedelta
    Path = str | os.PathLike[str]
    P = ParamSpec("P")
    R = TypeVar("R")

_RAISE: Any = object()


class Record(dict[str, Any]):
    """A dict whose keys can also be read as attributes."""

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


def _record(text: str) -> Record:
    import json

    record: Record = json.loads(text, object_hook=Record)
    return record


def connect(socket: Path | None = None) -> Store:
    """Connects to `socket`, or to $BLOCKD_SOCKET, or else to the user's own daemon.

    That one is started if it is not running.
    """
    return Store(_native.Client(socket, _programs.daemon()))


class Store:
    """A handle on a daemon, made by `connect` or `serve`.

    Any thread or forked child may use it, it pickles by its socket, and it reconnects after a
    restart. A duration is seconds, a timedelta, or text such as "2h".
    """

    def __init__(self, client: _native.Client) -> None:
        self._client = client

    @property
    def socket(self) -> str:
        """The path of the daemon's socket."""
        return os.fspath(self._client.socket)

    @property
    def pid(self) -> int | None:
        """The daemon's process id, unless it is in another PID namespace."""
        return self._client.pid()

    def put(
        self,
        name: str,
        value: object,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
    ) -> None:
        """Stores a value, atomically replacing any other of that name.

        It may be bytes, text, an array, a frame, an Arrow stream of any size, or anything that
        pickles. The default level is OFF_HEAP_AND_DISK.
        """
        self._client.put([(name, _values.encode(value))], level, ttl)

    def put_many(
        self,
        values: Mapping[str, object],
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
    ) -> None:
        """Stores all of the values or none, and shows them to readers at the same moment."""
        encoded = [(name, _values.encode(value)) for name, value in values.items()]
        self._client.put(encoded, level, ttl)

    def get(
        self,
        name: str,
        default: Any = _RAISE,
        *,
        columns: Sequence[str] | None = None,
        timeout: Duration | None = None,
        allow_pickle: bool = False,
    ) -> Any:
        """An equal value of the same type. Writing to it changes only this copy.

        `default` is returned for a missing or lost name, after waiting up to `timeout` for a
        writer. `columns` picks from a table or frame. `allow_pickle` loads even a pickle that
        came from a restored file or from another user, which runs its author's code.
        """
        try:
            stored = self._client.get(name, timeout, columns is None)
        except (NotFound, Lost):
            if default is _RAISE:
                raise
            return default
        if type(stored) is not tuple and columns is None:
            return stored
        return _values.decode(name, stored, columns, allow_pickle)

    def get_many(
        self, names: Iterable[str], default: Any = _RAISE, *, allow_pickle: bool = False
    ) -> dict[str, Any]:
        """What the names held at one moment, by name."""
        names = _values.name_list(names, "names")
        values = {}
        for name, stored in zip(names, self._client.get_many(names), strict=True):
            if type(stored) is bytes:
                values[name] = stored
            elif not isinstance(stored, Exception):
                values[name] = _values.decode(name, stored, None, allow_pickle)
            elif isinstance(stored, KeyError) and default is not _RAISE:
                values[name] = default
            else:
                raise stored
        return values

    def table(self, name: str, columns: Sequence[str] | None = None) -> _native.Table:
        """The current version of any table or frame, for DuckDB, Polars or PyArrow to scan."""
        table = self._client.table(name)
        return table if columns is None else table.select(_values.name_list(columns, "columns"))

    def view(self, name: str) -> memoryview:
        """The bytes of a value, without the copy that making `bytes` takes."""
        return memoryview(self._client.view(name))

    @contextmanager
    def create(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float64",
        *,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
    ) -> Iterator[NDArray[Any]]:
        """Gives a zeroed array in the store's own memory, and publishes it on a clean exit.

        A child that is forked inside the block must not touch the array.
        """
        from . import _arrays

        header, size = _arrays.plan(shape, dtype)
        draft = self._client.create(name, size, level, ttl)
        try:
            memoryview(draft)[: len(header)] = header
            yield _arrays.decode(draft)
        except BaseException:
            draft.abandon()
            raise
        draft.publish()

    def __contains__(self, name: str) -> bool:
        return self._client.contains(name)

    def info(self, name: str) -> Record:
        """The kind, level, version, size, rows, bytes in each tier and times of a value."""
        return _record(self._client.info(name))

    def list(self, prefix: str = "") -> builtins.list[str]:
        """The names that start with `prefix`, in order, lost ones included."""
        return self._client.names(prefix)

    def delete(self, *names: str) -> int:
        """Deletes the names at one moment, and returns how many existed."""
        return self._client.delete(names)

    def persist(self, name: str, level: str | _native.Level) -> None:
        """Moves a value to another level."""
        self._client.persist(name, level)

    def checkpoint(self, name: str, path: Path | None = None) -> str:
        """Writes a value as a checkpoint, by default under --checkpoint-dir. Returns its path."""
        return self._client.checkpoint(name, path)

    @overload
    def restore(self, path: Path) -> Dataset: ...

    @overload
    def restore(
        self,
        path: Path,
        name: str,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
    ) -> None: ...

    def restore(
        self,
        path: Path,
        name: str | None = None,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
    ) -> Dataset | None:
        """A checkpoint's table as a dataset. With a `name`, it puts what the checkpoint holds."""
        if name is not None:
            self._client.restore(path, name, level, ttl)
            return None
        dataset = Dataset(self._client.restore_dataset(path))
        return dataset if level is None else dataset.persist(level, ttl=ttl)

    @overload
    def cached(self, function: Callable[P, R]) -> Cached[P, R]: ...

    @overload
    def cached(
        self,
        *,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
        ignore: Iterable[str] = (),
        depends_on: DependsOn | Iterable[DependsOn] = (),
        version: object = None,
    ) -> Callable[[Callable[P, R]], Cached[P, R]]: ...

    def cached(self, function: Any = _RAISE, **options: Any) -> Any:
        """Makes a function compute each result once, across processes and restarts.

        It runs again when its arguments, its code, the variables that it reads, its packages or
        the files and names that it read have changed. `ignore` names arguments that do not count.
        `depends_on` adds patterns of files, or a function whose result stands for what no process
        can see. `version` replaces the tracking of code.
        """
        from ._cached import Cached

        if function is _RAISE:
            return lambda function: Cached(self, function, **options)
        return Cached(self, function, **options)

    def source(self, partitions: int, read: Callable[[int], object]) -> Dataset:
        """A lazy dataset whose partitions are what `read` gives for each number."""
        return Dataset(self._client.source(count_of(partitions), *prepare("source", read, False)))

    def from_table(self, table: object, partitions: int | None = None) -> Dataset:
        """A copy of a table, frame or array, as a dataset of `partitions`, or one a thread."""
        count = self.threads if partitions is None else count_of(partitions)
        if not isinstance(table, _native.Table):
            table = _values.module("._partitions").encode(table)
        return Dataset(self._client.split_table(table, count))

    def read_parquet(
        self, paths: Path | Iterable[Path], columns: Sequence[str] | None = None
    ) -> Dataset:
        """Parquet files as a dataset. Each path is a file, a directory or a pattern.

        They are listed now, and reading one that has changed since is an error.
        """
        listed = [paths] if isinstance(paths, str | os.PathLike) else paths
        chosen = None if columns is None else _values.name_list(columns, "columns")
        expanded = [os.path.expanduser(path) for path in listed]
        return Dataset(self._client.read_parquet(expanded, chosen))

    def dataset(self, name: str) -> Dataset:
        """The dataset of that name, from any process. A plain table has one partition."""
        return Dataset(self._client.dataset(name))

    @property
    def threads(self) -> int:
        """How many partitions an action works on at once. By default it is one for each core."""
        return self._client.threads

    @threads.setter
    def threads(self, count: int) -> None:
        if count < 1:
            raise Invalid(f"an action cannot run on {count} threads")
        self._client.set_threads(count)

    def stats(self) -> Record:
        """The bytes in each tier, and the counts of hits, spills and the like."""
        return _record(self._client.stats())

    def peers(self) -> Record:
        """How each daemon of the cluster stands, as `blockctl peers --json` gives it."""
        return _record(self._client.peers())

    def usage(self, prefix: str = "", limit: int = 10) -> Record:
        """The stats, what is largest and who pins it, as `blockctl stats --json` gives them."""
        return _record(self._client.usage(prefix, limit))

    def _repr_html_(self) -> str:
        from ._notebook import to_html

        return to_html(self)

    def flush(self) -> None:
        """Makes every value but those at MEMORY_ONLY* survive a crash or a loss of power."""
        self._client.flush()

    def close(self) -> None:
        """Closes the connections. What was read stays valid, and a later call reconnects."""
        self._client.disconnect()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return connect, (self.socket,)

    def __repr__(self) -> str:
        return f"<blockd.Store at {self.socket!r}>"
