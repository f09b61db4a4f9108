"""A daemon of the caller's own."""

from __future__ import annotations

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING

from . import _native, _programs
from ._store import Store

if TYPE_CHECKING:
    from ._store import Path


class PrivateStore(Store):
    """A store whose daemon stops when it is closed, or when this process ends."""

    def __init__(self, daemon: _native.Daemon, cleanup: ExitStack) -> None:
        import weakref

        super().__init__(daemon.client())
        self._pid = daemon.pid
        cleanup.callback(daemon.stop)
        self._stop = weakref.finalize(self, _close_in, os.getpid(), cleanup)

    @property
    def pid(self) -> int:
        """The daemon's process id."""
        return self._pid

    def close(self) -> None:
        """Stops the daemon cleanly. In a forked child, it only closes the connections."""
        super().close()
        self._stop()


def _close_in(owner_pid: int, cleanup: ExitStack) -> None:
    if os.getpid() == owner_pid:
        cleanup.close()


def serve(dir: Path | None = None, **flags: object) -> PrivateStore:
    """Starts a private daemon, with its flags as options: `serve(memory="256MiB", ttl="1h")`.

    With no `dir`, its data is in a temporary directory that goes when it stops.
    """
    with ExitStack() as cleanup:
        if dir is None:
            import shutil
            import tempfile

            dir = tempfile.mkdtemp(prefix="blockd-")
            cleanup.callback(shutil.rmtree, dir, ignore_errors=True)
        arguments = [
            _flag(key, each)
            for key, value in flags.items()
            for each in (value if isinstance(value, list | tuple) else [value])
            if each is not None
        ]
        return PrivateStore(_native.Daemon(_programs.daemon(), dir, arguments), cleanup.pop_all())


def _flag(key: str, value: object) -> str:
    if key == "ttl":
        value = f"{_native.milliseconds(value)}ms"
    return (
        f"--{key.replace('_', '-')}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
    )
