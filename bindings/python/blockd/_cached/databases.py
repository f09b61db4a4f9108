"""What is behind the SQLite and DuckDB connections that were opened before a call.

Their files were opened then too, and their tables may be in memory, so no read shows them.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from .._native import hash_bytes, hash_rows
from . import indirect
from .bytecode import words_in

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .key import Key

_QUERIES = indirect.EVALUATORS - {"eval", "exec"} | {
    *("table", "view", "from_query", "read_sql", "read_sql_query", "read_database")
}

_CATALOG = """
    with files as (select database_name, path from duckdb_databases() where not internal)
    select 'file', path, '', '', 0 from files where path is not null
    union all select * from (
        select 'table', database_name, schema_name || '"."' || table_name, sql, 0
        from duckdb_tables()
        union all select 'view', database_name, schema_name || '"."' || view_name, sql, view_oid
        from duckdb_views() where not internal
    ) where database_name not in (select database_name from files where path is not null)
    order by all
"""

# For what has no content to go by. A forked child has it too, as it has the connection.
_PROCESS = os.urandom(16)


def add_to(key: Key) -> None:
    """Adds the state of the databases that its code may query."""
    if not key.mentions(*_QUERIES):
        return
    connections = [(it, key.uses[id(it)]) for it in key.connections]
    if "duckdb" in sys.modules and not key.packages.isdisjoint(("duckdb", "_duckdb")):
        duckdb = sys.modules["duckdb"]
        connections.append((duckdb.default_connection(), key.uses[id(duckdb)]))
    for connection, uses in connections:
        is_sqlite = isinstance(connection, getattr(sys.modules.get("sqlite3"), "Connection", ()))
        try:
            state = list(_sqlite(connection, key) if is_sqlite else _duckdb(connection, key, uses))
        except Exception:  # noqa: BLE001
            # It is closed or busy, and what cannot be seen must not be a hit.
            state = [os.urandom(16)]
        if state:
            # Another query would end a result that the call returns, so it is not looked at again.
            key.written.append(label := "the database")
            key.begin(label)
            key.out.append(state)


def _file(path: str, log_suffix: str, key: Key) -> object:
    """The recording marks it when the call computes. An empty log is as good as none."""
    log = path + log_suffix
    files = (path, log) if os.path.exists(log) and os.path.getsize(log) else (path,)
    key.open_files += files
    return files


def _sqlite(connection: Any, key: Key) -> Iterator[object]:
    cursor = connection.cursor()
    cursor.row_factory = None
    for _, name, path in cursor.execute("pragma database_list").fetchall():
        if path:
            yield _file(os.fsdecode(path), "-wal", key)
        elif cursor.execute(f'pragma "{name}".page_count').fetchall()[0][0]:
            yield name, hash_bytes(connection.serialize(name=name))
    if connection.in_transaction:
        yield _PROCESS, id(connection), connection.total_changes


def _duckdb(connection: Any, key: Key, uses: set[str]) -> Iterator[object]:
    # A query ends the result that is being fetched, which only one that the call makes may do. A
    # cursor leaves that alone, but does not see the connection's temporary tables.
    if uses and uses <= {"cursor", "connect"}:
        connection = connection.cursor()
    catalog = connection.execute(_CATALOG).fetchall()
    is_named = indirect.naming(key, str.lower)
    in_views = {word for it in catalog if it[0] == "view" for word in words_in(str(it[3]).lower())}
    for kind, database, place, sql, number in catalog:
        name = place.partition('"."')[2].lower()
        if kind == "file":
            yield _file(os.path.abspath(database), ".wal", key)
        elif kind == "view" and "pandas_scan" not in str(sql):
            # Reading a registered stream would use it up.
            yield (place, sql) if sql and database != "temp" else (place, _PROCESS, sql, number)
        elif is_named(name, True) or name in in_views or not name.isidentifier():
            rows = connection.sql(f'from "{database}"."{place}"')
            columns = rows.columns, list(map(str, rows.types))
            yield place, columns, hash_rows(("table", rows, None, True))
