"""One call of a cached function: finding its result, or computing and storing it."""

from __future__ import annotations

import marshal
import os
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .. import _native, _values
from .._code import is_users
from .._errors import Error, Unavailable
from . import databases, depends, indirect, watch
from .key import Key
from .watch import Watch, unobserved

if TYPE_CHECKING:
    from collections.abc import Iterator

    from . import Cached

MISSING: Any = object()

# How long a computed value is held back from its caller for a daemon that may be restarting.
_RESTART_PATIENCE_SECONDS = 5
_RESTART_INTERVAL_SECONDS = 0.05


class Call:
    def __init__(self, cached: Cached[..., Any], args: Any, kwargs: Any) -> None:
        self.cached = cached
        bound = cached._bind(args, kwargs)
        self._questions = [probe.arguments(args, kwargs, bound) for probe in cached._probes]
        self._arguments = cached._without_ignored(bound) if cached._ignore else bound
        self.key, arguments_end, self._answers = self._make_key()
        databases.add_to(self.key)
        self.text = self.key.text(arguments_end)
        self.slot = _native.Slot(cached._client, cached._name, self.text)
        self.result: Any = MISSING

    def _make_key(self, before: Key | None = None) -> tuple[Key, int, list[object]]:
        cached = self.cached
        key, answers = Key(cached._version is None), []
        if before is not None:
            key.unfilled, key.lazies = before.unfilled, before.lazies
        key.add_arguments(self._arguments)
        arguments_end = len(key.out)
        for probe, (args, kwargs) in zip(cached._probes, self._questions, strict=True):
            answers.append(probe.ask(*args, **kwargs))
            key.add_arguments({"depends_on": answers[-1]}, "the result of")
        cached._add_to(key, is_called=True)
        key.finish()
        return key, arguments_end, answers

    def find(self) -> bool:
        """Sets `result`, if one is stored and still holds."""
        if (note := self.slot.note(False)) is None or note.changes:
            return False
        conditions = marshal.loads(note.conditions) if note.conditions else {}
        if conditions and any(depends.changes(conditions)):
            return False
        if (stored := self.slot.read(note)) is None:
            return False
        try:
            self.result = _values.decode(self.cached._name, stored, None, False)
        except Exception:  # noqa: BLE001
            # A pickle may fail in any way, as when a class that it names has moved.
            return False
        for caller in watch.callers(self.cached) if watch.active else ():
            self.slot.lend(note, caller.recording)
            self._lend_conditions(conditions, caller)
        return True

    def _lend_conditions(self, conditions: depends.Conditions, caller: Watch) -> None:
        conditions = dict(conditions)
        for probe, question, answer in zip(
            self.cached._probes, self._questions, self._answers, strict=True
        ):
            conditions |= probe.condition(question, answer)
        for subject, state in conditions.items():
            caller.conditions.setdefault(subject, state)

    @unobserved
    def advance(self, may_block: bool) -> bool:
        """Takes a step towards the result or the turn to compute it. Returns whether it has one."""
        if self.slot.try_turn():
            # Whoever had the turn last may have stored it.
            self.find()
            return True
        computing = [it.slot_id for it in watch.enclosing.get() if not it.is_finished]
        if self.cached._ignore:
            # It may be calling itself through this thread, with only an ignored argument changed.
            callers = watch.callers(self.cached)
            computing += [it.slot_id for it in callers if it.slot_id == self.slot.id]
        wait = self.slot.wait if may_block else self.slot.is_deadlocked
        return wait(computing) or self.find()

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Records what its block reads, and stores the `result` that the block sets."""
        cached, callers = self.cached, watch.callers(self.cached)
        watched = Watch(cached, self.slot.id, self.key)
        token = watch.enclosing.set((*watch.enclosing.get(), watched))
        try:
            try:
                named = (path for answer in self._answers for path in depends.paths_in(answer))
                for pattern in *cached._patterns, *named, *self.key.open_files:
                    depends.read_matches(pattern)
                started_ns = time.perf_counter_ns()
                yield
                cost_ns = time.perf_counter_ns() - started_ns
                if self.key.mentions("import_module", "__import__") or indirect.unpickles(self.key):
                    _read_users_modules()
            finally:
                # A coroutine that is dropped is closed in whatever context finds it.
                with suppress(ValueError):
                    watch.enclosing.reset(token)
                change = watched.finish()
            cached._refusal = self._store(watched, change, cost_ns)
        finally:
            # A caller that catches an exception depends on what led to it.
            self._lend(watched, [caller for caller in callers if not caller.is_finished])

    @unobserved
    def _lend(self, watched: Watch, callers: list[Watch]) -> None:
        conditions = watched.conditions
        if self.cached._ttl is not None:
            deadline = time.time() + _native.milliseconds(self.cached._ttl) / 1000
            conditions = {**conditions, ("until", self.cached._name, deadline): None}
        for caller in callers:
            watched.recording.lend(caller.recording)
            self._lend_conditions(conditions, caller)

    @unobserved
    def _store(self, watched: Watch, change: str | None, cost_ns: int) -> tuple[str, str] | None:
        """Returns the key and the reason, if it is not stored."""
        parts = self.key.parts()
        try:
            if reason := self.key.unhashable:
                self._warn(f"{reason}. Make it inside the function, or pass version=.")
                return self.text, reason
            if change := change or next(depends.changes(watched.conditions), None):
                return self.text, f"{change} while it ran"
            if watched.has_drawn():
                reason = "it drew from np.random, which was seeded outside it"
                self._warn(f"{reason}. Pass the seed as an argument, and seed it in the function.")
                return self.text, reason
            after = self._make_key(self.key)[0].parts()
            changed = (label for label, before in parts.items() if after.get(label) != before)
            if label := next((it for it in changed if it not in self.key.written), None):
                reason = f"{label} changed while it ran"
                if label != "the result of depends_on":
                    self._warn(f"{reason}, which a hit would not repeat. Work on a copy.")
                return self.text, reason
            conditions = marshal.dumps(watched.conditions) if watched.conditions else b""
            self._put(watched.recording, (conditions, marshal.dumps(parts)), cost_ns)
        except Warning:
            raise
        except Exception as error:  # noqa: BLE001
            # Whatever has gone wrong, the caller still gets what was computed.
            self._warn(str(error))
            return self.text, str(error)
        return None

    def _put(self, recording: _native.Recording, beside: tuple[bytes, bytes], cost_ns: int) -> None:
        deadline = time.monotonic() + _RESTART_PATIENCE_SECONDS
        while True:
            encoded: Any = _values.encode(self.result)
            if type(encoded) is tuple and encoded[0] == "table" and not encoded[3]:
                raise Error(
                    f"a {type(self.result).__name__} is a stream, which would be used up and come "
                    "back as another type. Return a table or a frame."
                )
            try:
                level, ttl = self.cached._level, self.cached._ttl
                return self.slot.store(encoded, recording, beside, level, ttl, cost_ns)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RESTART_INTERVAL_SECONDS)

    def _warn(self, reason: str) -> None:
        level, frame = 1, sys._getframe()
        while frame.f_back and not is_users(frame.f_code.co_filename):
            level, frame = level + 1, frame.f_back
        message = f"the result of {self.cached._name} was not cached: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=level)


def _read_users_modules() -> None:
    """Any of them may be the one that was imported by name, or that a pickle names."""
    for name, module in tuple(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and name not in ("__main__", "__mp_main__") and unobserved(is_users)(file):
            _native.read_file(os.fspath(file))
