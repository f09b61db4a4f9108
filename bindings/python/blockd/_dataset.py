"""Lazy datasets."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn, Self

from ._errors import Invalid
from ._values import module

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping, Sequence

    from . import _native
    from ._store import Duration, Path


def prepare(what: str, function: Callable[..., object], takes_tables: bool) -> tuple[Any, str]:
    """The function as the native client calls it, and a label for the lineage."""
    if not callable(function):
        raise Invalid(f"{what} needs a function, not a {type(function).__name__}")
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    captured = module("._capture").capture(function)
    return module("._partitions").adapt(captured, takes_tables), f"{what}({name})"


def count_of(partitions: int) -> int:
    if operator.index(partitions) < 1:
        raise Invalid(f"a dataset cannot have {partitions} partitions. Choose 1 or more.")
    return partitions


class Dataset:
    """A table in partitions, with the way to compute each. `Store.source` makes one.

    Transformations compute nothing. A partition function gets a `pyarrow.Table`, or a NumPy array
    if the one before it returned an array. It must give the same result each time that it is called
    with the same input, because it is called again for whatever is lost.
    """

    def __init__(self, native: _native.Dataset) -> None:
        self._native = native

    @property
    def partitions(self) -> int:
        """How many partitions it has."""
        return self._native.partitions

    @property
    def level(self) -> _native.Level:
        """Its storage level, which is NONE unless it is persisted."""
        return self._native.level()

    @property
    def meta(self) -> Any:
        """What it was checkpointed with, or None."""
        import json

        return json.loads(self._native.meta or "null")

    def map_partitions(self, function: Callable[[Any], object]) -> Dataset:
        """Applies a function to each partition. Its variables are taken as they are now."""
        return Dataset(self._native.map_partitions(*prepare("map_partitions", function, True)))

    def zip_partitions(self, other: Dataset, function: Callable[[Any, Any], object]) -> Dataset:
        """Applies a function to each partition and the one of `other` with the same number."""
        prepared = prepare("zip_partitions", function, True)
        return Dataset(self._native.zip_partitions(_native_of(other), *prepared))

    def union(self, *others: Dataset) -> Dataset:
        """Its partitions, and then those of the others."""
        return Dataset(self._native.union([_native_of(other) for other in others]))

    def shuffle(self, keys: str | Sequence[str], partitions: int | None = None) -> Dataset:
        """Moves rows so that those with equal keys are in one partition.

        Which one depends only on the keys' values and on `partitions`, so two shuffled datasets
        can be zipped.
        """
        return Dataset(self._native.shuffle(_listed(keys), self._count(partitions)))

    def reduce_by_key(
        self,
        keys: str | Sequence[str],
        aggregations: Mapping[str, str | Sequence[str]],
        partitions: int | None = None,
    ) -> Dataset:
        """One row for each key, in the partition that `shuffle` gives it.

        `aggregations` gives "sum", "min", "max", "count" or "mean" for each column to keep. A list
        of them, as in {"fare": ["min", "max"]}, makes the columns fare_min and fare_max.
        """
        outputs = [
            (column, aggregate, column if isinstance(chosen, str) else f"{column}_{aggregate}")
            for column, chosen in aggregations.items()
            for aggregate in _listed(chosen)
        ]
        return Dataset(self._native.reduce_by_key(_listed(keys), outputs, self._count(partitions)))

    def _count(self, partitions: int | None) -> int:
        return self.partitions if partitions is None else count_of(partitions)

    def cache(self, ttl: Duration | None = None) -> Self:
        """Persists it at MEMORY_ONLY."""
        return self.persist("MEMORY_ONLY", ttl=ttl)

    def persist(
        self,
        level: str | _native.Level = "MEMORY_ONLY",
        name: str | None = None,
        ttl: Duration | None = None,
    ) -> Self:
        """Marks it, so that each partition is stored when it is first computed.

        With a `name` it outlives this process. If the name stands for something else, the dataset
        is filled now and then takes its place. `ttl` is for the name, or else for each partition.
        """
        self._native.persist(level, name, ttl)
        return self

    def unpersist(self) -> Self:
        """Frees its partitions and forgets its level. Unless it has a checkpoint, its names go."""
        self._native.unpersist()
        return self

    def checkpoint(
        self,
        path: Path | None = None,
        name: str | None = None,
        meta: object = None,
        eager: bool = True,
        ttl: Duration | None = None,
    ) -> Self:
        """Computes each partition once, writes it durably, and then cuts the lineage.

        With no `path`, the daemon keeps the checkpoint for as long as something needs it. `name`
        replaces whatever had that name in one step, and `meta`, which is JSON, goes with it.
        Unless `eager`, the next action on it or on a descendant does the work.
        """
        text = None if meta is None else _json(meta)
        self._act(self._native.checkpoint, path, name, text, ttl, not eager)
        return self

    def collect(self) -> Any:
        """All its partitions as one `pyarrow.Table`, or as one array if they are arrays."""
        return module("._partitions").decode(self._act(self._native.collect))

    def count(self) -> int:
        """How many rows it has."""
        rows: int = self._act(self._native.count)
        return rows

    def partition(self, number: int) -> Any:
        """One partition. Nothing is computed that it does not need."""
        if operator.index(number) < 0:
            raise Invalid(f"there is no partition {number}: they are numbered from 0")
        return module("._partitions").decode(self._native.partition(number))

    def iter_partitions(self) -> Iterator[Any]:
        """Its partitions in order, computed a few at a time."""
        partitions = self._native.iter_partitions()
        # Counted, since a function's own StopIteration would pass for the end.
        for _ in range(self.partitions):
            yield module("._partitions").decode(self._act(next, partitions))

    def _act(self, action: Callable[..., object], *arguments: object) -> Any:
        with module("._blas").shared_among(min(self._native.threads, self.partitions)):
            return action(*arguments)

    def lineage(self) -> _native.Lineage:
        """What it is computed from, and how much of each step is stored."""
        return self._native.lineage()

    def __reduce__(self) -> NoReturn:
        raise Invalid(
            "a dataset cannot be pickled, since its functions stay in this process. Give it a name "
            "with persist() or checkpoint(), and call store.dataset(name) in the other."
        )

    def __repr__(self) -> str:
        return repr(self._native)


def _native_of(dataset: object) -> _native.Dataset:
    if not isinstance(dataset, Dataset):
        raise Invalid(f"a {type(dataset).__name__} is not a dataset. Use store.from_table on it.")
    return dataset._native


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _json(meta: object) -> str:
    import json

    def plain(value: Any) -> object:
        if not hasattr(value, "tolist"):
            raise TypeError(f"it has a {type(value).__name__}")
        return value.tolist()

    try:
        return json.dumps(meta, default=plain)
    except (TypeError, ValueError) as error:
        raise Invalid(f"meta must be JSON, but {error}. Put such values by name.") from None
