"""What a call reads while it computes.

Files and store names are recorded in Rust. This adds the environment, and keeps imports out of the
record. Its changes to Python are undone when the last call that is computing ends.
"""

from __future__ import annotations

import ctypes
import importlib
import os
import sys
import threading
from contextvars import ContextVar
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from .. import _native
from .._code import is_users, library_directories
from .bytecode import digest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from . import Cached
    from .key import Key

P = ParamSpec("P")
R = TypeVar("R")

active: list[Watch] = []
enclosing: ContextVar[tuple[Watch, ...]] = ContextVar("blockd cached calls", default=())
_lock = threading.RLock()
_undo: list[tuple[object, str, object]] = []


def unobserved(function: Callable[P, R]) -> Callable[P, R]:
    """Has the function's reads count for no call."""

    @wraps(function)
    def paused(*args: P.args, **kwargs: P.kwargs) -> R:
        was_paused = _native.pause_recording(True)
        try:
            return function(*args, **kwargs)
        finally:
            _native.pause_recording(was_paused)

    return paused


class Watch:
    """One call that is computing."""

    def __init__(self, function: Cached[..., Any], slot_id: str, key: Key) -> None:
        self.function, self.slot_id, self.key = function, slot_id, key
        self.thread, self.pid = threading.get_ident(), os.getpid()
        self.is_finished = False
        self.conditions: dict[tuple[Any, ...], object] = {}
        """The inputs that only Python can check, each with its state."""
        self.variables_set: set[bytes] = set()
        seeds = not key.follows_code or any("seed" in name for name in key.names)
        self._generator = None if seeds else _seeded_state()
        reads_times = key.mentions("getmtime", "getctime", "st_mtime", "st_mtime_ns", "st_ctime")
        self.recording = _native.Recording(function._client, library_directories(), reads_times)
        with _lock:
            if not active:
                _patch()
            active.append(self)

    def may_call(self, function: object) -> bool:
        """Whether this thread, which cannot say for whom it works, may be calling it for this."""
        if self.thread == threading.get_ident():
            return False
        if function is self.function:
            return self.key.mentions(getattr(function, "__name__", ""))
        return self.key.reaches(function) or not self.key.follows_code

    def has_drawn(self) -> bool:
        """Whether it has used random numbers that come of a seed which its key lacks."""
        return self._generator is not None and self._generator != _seeded_state()

    def finish(self) -> str | None:
        """Returns what changed meanwhile, if anything did."""
        self.is_finished = True
        if self.pid != os.getpid():
            return "the process forked"
        with _lock:
            active.remove(self)
            if not active:
                _unpatch()
        return self.recording.finish()


def _seeded_state() -> object:
    """That of NumPy's global generator, if it has been given a seed."""
    generator = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    if generator is None or getattr(generator._bit_generator, "seed_seq", True) is not None:
        return None
    _, words, *position = generator.get_state()
    return words.tobytes(), position


def callers(function: object) -> list[Watch]:
    """The calls that may be using a call of this cached function."""
    around = enclosing.get()
    return [watch for watch in tuple(active) if watch in around or watch.may_call(function)]


def environment_state(name: bytes | None) -> bytes:
    """That of a variable, or of the list of them. A digest, since a value may be a secret."""
    variables = os.environ._data  # type: ignore[attr-defined]
    return digest(sorted(variables) if name is None else variables.get(name))


def _read_variable(name: bytes | None) -> None:
    was_paused = _native.pause_recording(True)
    _native.pause_recording(was_paused)
    if not was_paused:
        own = [watch for watch in active if watch.thread == threading.get_ident()]
        for watch in own or tuple(active):
            if name not in watch.variables_set:
                watch.conditions.setdefault(("environment", name), environment_state(name))


def _reader() -> Any:
    frame = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    return frame.f_code


# The code of libraries that copy the whole environment, as they do to start a process.
_copiers: set[object] = set()


class _Environ(os._Environ[Any]):
    def __getitem__(self, name: Any) -> Any:
        if _reader() not in _copiers:
            _read_variable(self.encodekey(name))
        return _PLAIN_ENVIRON.__getitem__(self, name)

    def __setitem__(self, name: Any, value: Any) -> None:
        _PLAIN_ENVIRON.__setitem__(self, name, value)
        for watch in tuple(active):
            if watch.thread == threading.get_ident():
                watch.variables_set.add(self.encodekey(name))

    def __iter__(self) -> Iterator[Any]:
        if is_users((code := _reader()).co_filename):
            _read_variable(None)
        else:
            _copiers.add(code)
        names: Iterator[Any] = _PLAIN_ENVIRON.__iter__(self)
        return names


_PLAIN_ENVIRON: Any = os._Environ


def _patch() -> None:
    bootstrap: Any = importlib._bootstrap
    load, load_library = bootstrap._load_unlocked, ctypes._dlopen  # type: ignore[attr-defined]

    def load_module(spec: Any) -> object:
        # What a package reads as it is imported is covered by its version.
        is_own = spec.has_location and is_users(spec.origin)
        try:
            return (load if is_own else unobserved(load))(spec)
        finally:
            _native.watch_new_libraries()

    def open_library(*arguments: object) -> object:
        handle = load_library(*arguments)
        _native.watch_new_libraries()
        return handle

    for owner, name, value in (
        (bootstrap, "_find_spec", unobserved(bootstrap._find_spec)),
        (bootstrap, "_load_unlocked", load_module),
        (ctypes, "_dlopen", open_library),
        (os.environ, "__class__", _Environ),
        (os.environb, "__class__", _Environ),
    ):
        # A test may have put a dict in the place of the environment.
        if name != "__class__" or type(owner) is _PLAIN_ENVIRON:
            _undo.append((owner, name, getattr(owner, name)))
            setattr(owner, name, value)


def _unpatch() -> None:
    while _undo:
        setattr(*_undo.pop())


def _forget_parent() -> None:
    global _lock
    _lock = threading.RLock()
    active.clear()
    _unpatch()


os.register_at_fork(after_in_child=_forget_parent)
