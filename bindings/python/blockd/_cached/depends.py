"""`depends_on`, and the other inputs that only Python can check."""

from __future__ import annotations

import glob
import inspect
import os
import pickle
import time
import weakref
from typing import TYPE_CHECKING, Any

from .. import _native
from .._errors import Invalid
from .bytecode import digest
from .key import Key
from .watch import environment_state

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Mapping

    Conditions = dict[tuple[Any, ...], object]

# What a caller keeps of an inner call's arguments, to ask that call's `depends_on` again.
_MAX_KEPT_BYTES = 1 << 20

_probes: weakref.WeakSet[Probe] = weakref.WeakSet()


def _digest_of(value: object) -> bytes:
    key = Key()
    key.add_arguments({"depends_on": value})
    key.finish()
    return digest(key.out)


class Probe:
    """A function whose result stands for something that cannot be seen."""

    def __init__(self, ask: Callable[..., object], owner: str, parameters: Iterable[str]) -> None:
        self.ask, self.owner = ask, owner
        try:
            own = list(inspect.signature(ask).parameters.values())
        except ValueError:
            own = []
        names = set(parameters)
        named = [it for it in own if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)]
        is_by_name = all(it.name in names or it.default is not it.empty for it in named)
        wanted = [it.name for it in named if it.name in names]
        self._wanted = wanted if is_by_name and len(named) == len(own) else None
        _probes.add(self)

    def arguments(self, args: Any, kwargs: Any, bound: Mapping[str, object]) -> tuple[Any, Any]:
        """Those that it names, or else all as they were given."""
        if self._wanted is None:
            return args, kwargs
        return (), {name: bound[name] for name in self._wanted if name in bound}

    def condition(self, arguments: tuple[Any, Any], answer: object) -> Conditions:
        """Lets the caller of a cached call ask again, without making that call."""
        try:
            kept = pickle.dumps(arguments)
        except Exception:  # noqa: BLE001
            # An object may refuse with any error.
            kept = b""
        kept = kept if len(kept) <= _MAX_KEPT_BYTES else b""
        return {("probe", self.owner, _digest_of(self.ask), kept): _digest_of(answer)}


def parse(depends_on: Any, owner: str, parameters: Iterable[str]) -> tuple[list[str], list[Probe]]:
    is_one = isinstance(depends_on, str | os.PathLike) or not hasattr(depends_on, "__iter__")
    patterns, probes = [], []
    for item in () if depends_on is None else [depends_on] if is_one else depends_on:
        if callable(item):
            probes.append(Probe(item, owner, parameters))
        elif isinstance(item, str | os.PathLike) and "://" not in os.fspath(item):
            patterns.append(os.fspath(item))
        else:
            raise Invalid(
                f"depends_on takes patterns of local files and functions, not {item!r}. For a URL "
                "or a database, give a function that returns its version."
            )
    return patterns, probes


def paths_in(answer: object) -> Iterator[str]:
    """The files that a probe's answer may be naming."""
    for item in answer if isinstance(answer, list | tuple | set) else [answer]:
        if isinstance(item, os.PathLike):
            yield os.fspath(item)
        elif isinstance(item, str) and _may_be_path(item):
            yield item


def _may_be_path(text: str) -> bool:
    has_suffix = os.path.splitext(text)[1][1:2].isalpha()
    is_local = text.isprintable() and "://" not in text
    return is_local and (has_suffix or os.sep in text or os.path.exists(text))


def read_matches(pattern: str) -> None:
    """Reads them in the sight of the recording, which so learns of the directories too."""
    pattern = os.path.expanduser(pattern)
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        _native.read_file(path)
        for directory, _, names in os.walk(path) if os.path.isdir(path) else ():
            for name in names:
                _native.read_file(os.path.join(directory, name))


def describe(subject: tuple[Any, ...]) -> str:
    match subject:
        case ("environment", None):
            return "the list of environment variables"
        case ("environment", name):
            return f"the environment variable {os.fsdecode(name)}"
        case ("probe", owner, *_):
            return f"depends_on of {owner}"
    return f"the time that a result of {subject[1]} has to live"


def changes(conditions: Conditions) -> Iterator[str]:
    return (f"{describe(it)} changed" for it, state in conditions.items() if not _holds(it, state))


def _holds(subject: tuple[Any, ...], state: object) -> bool:
    match subject:
        case ("environment", name):
            return environment_state(name) == state
        case ("probe", owner, identity, kept):
            for probe in tuple(_probes) if kept else ():
                if probe.owner == owner and _digest_of(probe.ask) == identity:
                    args, kwargs = pickle.loads(kept)
                    return _digest_of(probe.ask(*args, **kwargs)) == state
            return False
    return bool(time.time() < subject[2])
