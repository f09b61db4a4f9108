"""Checkpoints of tables, with no daemon."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _native, _values
from ._errors import Invalid

if TYPE_CHECKING:
    from collections.abc import Sequence

    import pyarrow as pa

    from ._store import Path


def write_checkpoint(table: object, path: Path, compact: bool = False) -> None:
    """Writes any table, frame or Arrow stream as a durable checkpoint. `path` must be new.

    `compact` makes it smaller, and slower to write and to read.
    """
    encoded = _values.encode_table(table)
    if encoded is None:
        raise Invalid(
            f"a {type(table).__name__} is not a table. Put it in a store, and checkpoint it there."
        )
    _native.write_checkpoint(encoded, path, compact)


def read_checkpoint(
    path: Path, columns: Sequence[str] | None = None, partitions: Sequence[int] | None = None
) -> pa.Table:
    """Reads and checks a checkpoint of a table. With `columns` or `partitions`, only those."""
    from . import _arrow

    chosen = None if columns is None else _values.name_list(columns, "columns")
    return _arrow.to_table(_native.read_checkpoint(path, chosen, partitions))
