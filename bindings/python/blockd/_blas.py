"""Keeps NumPy's linear algebra from starting a thread for each core in each partition at once."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from threadpoolctl import ThreadpoolController

if TYPE_CHECKING:
    from collections.abc import Iterator

# The setting is the whole process's, so only one action at a time changes it.
_changing = threading.Lock()


@lru_cache(maxsize=1)
def _libraries(_modules_loaded: int) -> Any:
    """Finding them takes milliseconds, and only an import adds one."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def shared_among(workers: int) -> Iterator[None]:
    if workers < 2 or not _changing.acquire(blocking=False):
        yield
        return
    try:
        libraries = _libraries(len(sys.modules))
        share = max(1, len(os.sched_getaffinity(0)) // workers)
        current = (library.num_threads for library in libraries.lib_controllers)
        with libraries.limit(limits=min([share, *current])):
            yield
    finally:
        _changing.release()
