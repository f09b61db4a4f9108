"""Share arrays, frames and any other value between processes, with no copy.

>>> import blockd
>>> store = blockd.connect()
>>> store.put("greeting", "hello")
>>> store.get("greeting")
'hello'
"""

from ._checkpoints import read_checkpoint, write_checkpoint
from ._dataset import Dataset
from ._errors import (
    Corrupt,
    Error,
    Invalid,
    Lost,
    NotEnoughReplicas,
    NotFound,
    StoreFull,
    SystemFailure,
    Unavailable,
    UntrustedPickle,
)
from ._native import Level, Lineage, Table, __version__
from ._serve import PrivateStore, serve
from ._store import Record, Store, connect

__all__ = [
    "Corrupt",
    "Dataset",
    "Error",
    "Invalid",
    "Level",
    "Lineage",
    "Lost",
    "NotEnoughReplicas",
    "NotFound",
    "PrivateStore",
    "Record",
    "Store",
    "StoreFull",
    "SystemFailure",
    "Table",
    "Unavailable",
    "UntrustedPickle",
    "__version__",
    "connect",
    "read_checkpoint",
    "serve",
    "write_checkpoint",
]
