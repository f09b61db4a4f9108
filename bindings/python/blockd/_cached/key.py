"""The key of a call: its arguments, and the code and the variables that its function reaches.

The user's functions, classes and modules are followed. An installed package counts by its version.
The walk is made at every call, since any variable may have changed.
"""

from __future__ import annotations

import gc
import inspect
import os
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from importlib import import_module
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from .._code import is_users
from . import indirect, packages
from .bytecode import Plan, Read, digest, plan
from .values import ATOMS, Tokens

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_ABSENT: Any = object()
_TALLIES = frozenset({list, dict, set, deque, Counter, OrderedDict, defaultdict})
_BOOKKEEPING = frozenset(
    {"__doc__", "__module__", "__firstlineno__", "__static_attributes__", "__wrapped__"}
    | {"_abc_impl", "_value2member_map_"}
)
_IPYTHONS = frozenset({"In", "Out", "exit", "quit", "get_ipython"})
_READS_OUTSIDE = re.compile(
    r"open|read|load|scan|glob$|listdir|iterdir|walk|exists|getenv|environ|sql|query|execute"
    r"|connect|dataset|from_?(file|txt|pretrained)|memmap|memory_map|File$"
)

# The token of each function, class and module of a library, beside it so that its id stays.
_installed: dict[int, tuple[tuple[str, str], object]] = {}


def _main_as_one(module: object) -> object:
    """A spawned worker has its parent's script under another name."""
    return "__main__" if module == "__mp_main__" else module


def _is_importable(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _library_token(value: Any) -> tuple[str, str] | None:
    """Its name and its package's version, if those say all there is to say."""
    if (known := _installed.get(id(value))) is not None:
        return known[0]
    if isinstance(value, ModuleType):
        module = name = value.__name__
    elif isinstance(value, FunctionType) and is_users(value.__code__.co_filename):
        return None
    else:
        module, name = str(value.__module__), f"{value.__module__}.{value.__qualname__}"
    if (version := packages.version(module)) is None:
        return None
    # What a library makes for the user, as `make_dataclass` and decorators do, is not its own.
    is_static = isinstance(value, type) and not value.__flags__ & 1 << 9
    if not (isinstance(value, ModuleType) or is_static or _is_importable(value)):
        return None
    _installed[id(value)] = (name, version), value
    return name, version


class Key(Tokens):
    def __init__(self, follows_code: bool = True) -> None:
        super().__init__()
        self.follows_code = follows_code
        self.follows_memos = True
        self.plans: list[Plan] = []
        self.names: set[str] = set()
        """All that the plans mention."""
        self.packages: set[str] = set()
        self.evaluating: dict[int, dict[str, Any]] = {}
        """The globals of the functions that evaluate strings."""
        self.written: list[str] = []
        """The labels of the variables that the code itself fills in, as it does a memo."""
        self.uses = defaultdict[int, set[str]](set)
        """By the id of a variable's value, the attributes that the code takes, or "" for itself."""
        self._attributes: list[tuple[str, str, object]] = []

    def add_arguments(self, arguments: Mapping[str, object], what: str = "the argument") -> None:
        for name, value in arguments.items():
            self.argument = name
            self.begin(f"{what} {name}")
            self.out.append(("name", name))
            try:
                self.value(value)
            except RecursionError:
                self.argument = name
                self.refuse(value, "it is nested too deeply")
        self.argument = None

    def finish(self) -> None:
        """Adds what cannot be told until all of the code is known, and what that reaches."""
        size = 0
        while size != len(self.out):
            self._add_attributes()
            size = len(self.out)
            for name, value in indirect.variables(self):
                if ("indirect", name, id(value)) not in self.seen:
                    self.seen["indirect", name, id(value)] = True
                    self._variable(name, value, any(name in it.written for it in self.plans))

    def _add_attributes(self) -> None:
        """Adds the attributes of classes, functions and modules, but not mere counters."""
        while self._attributes:
            waiting, self._attributes = sorted(self._attributes, key=lambda it: it[:2]), []
            written = set[str]().union(*(it.attributes_written for it in self.plans))
            only_written = written.difference(*(it.attributes_read for it in self.plans))
            counters = []
            for owner, name, value in waiting:
                # A frame's `add` only reads it.
                if name in only_written and (type(value) in ATOMS or type(value) in _TALLIES):
                    counters.append((owner, name, value))
                else:
                    self._variable(f"{owner}.{name}", value, name in written)
            # Code that has just been reached may read them.
            self._attributes += counters
            if len(counters) == len(waiting):
                return

    def mentions(self, *names: str) -> bool:
        return not self.names.isdisjoint(names)

    def definition(self, value: Any) -> None:
        if (installed := _library_token(value)) is not None:
            self.out.append(installed[:1])
            self._package(*installed)
            return
        name = getattr(value, "__qualname__", None) or _main_as_one(value.__name__)
        count = self.seen[name] = self.seen.get(name, 0) + 1
        self.seen[id(value)] = ("defined", name, count), value
        self.out.append(("defined", name, count))
        label, argument, self.argument = self.label, self.argument, None
        self.begin(f"the code of {name}")
        if isinstance(value, FunctionType):
            self.function(value)
        elif isinstance(value, type):
            self._class(value)
        else:
            self._module(value)
        self.argument = argument
        self.begin(label)

    def _package(self, name: str, version: str) -> None:
        self.packages.add(name.partition(".")[0])
        if self.follows_code and (version,) not in self.seen:
            self.seen[version,] = True
            label = self.label
            self.begin(f"the version of {name.partition('.')[0]}")
            self.out.append(version)
            self.begin(label)

    def function(self, function: FunctionType, with_defaults: bool = True) -> None:
        code = function.__code__
        if not is_users(code.co_filename):
            self._made_by_library(function)
            return
        found = plan(code)
        self.plans.append(found)
        self.names |= found.names
        if not found.names.isdisjoint(indirect.EVALUATORS):
            self.evaluating[id(function.__globals__)] = function.__globals__
        self.out.append(found.digest)
        if with_defaults and (function.__defaults__ or function.__kwdefaults__):
            self.value((function.__defaults__, function.__kwdefaults__))
        if function.__dict__:
            self._members(function.__qualname__, function.__dict__)
        self.variables(function, found, found.reads)
        for name, level, names in found.imports:
            self._import("." * level + name, function.__globals__.get("__package__"), names)
        if "globals" in found.names or {"modules", "__name__"} <= found.names:
            named = {read.name for read in found.reads}
            rest = (it for it in function.__globals__.items() if it[0] not in named)
            self._members("globals()", {k: v for k, v in rest if _is_public(k, v)})

    def variables(self, function: FunctionType, found: Plan, reads: Iterable[Read]) -> None:
        label = self.label
        for name, is_cell, chain, write in reads:
            if not is_cell:
                home, value = function.__globals__, function.__globals__.get(name, _ABSENT)
            elif name in (free := function.__code__.co_freevars):
                home = (function.__closure__ or ())[free.index(name)]  # type: ignore[assignment]
                value = _contents(home)
            else:
                continue
            if value is _ABSENT or (id(home), name, chain, write) in self.seen:
                continue
            self.seen[id(home), name, chain, write] = True
            is_written = name in found.written
            self.uses[id(value)].add(chain[0] if chain else "")
            path = name
            while chain and isinstance(value, ModuleType):
                member = value.__dict__.get(chain[0], _ABSENT)
                if _library_token(value) is not None:
                    self._setting(f"{path}.{chain[0]}", member)
                    break
                if member is _ABSENT:
                    break
                path, value, chain = f"{path}.{chain[0]}", member, chain[1:]
            if write == "store" or (write and len(chain) == 1 and type(value) in _TALLIES):
                # Nothing that it holds can reach the result from here.
                value = type(value) if type(value) not in ATOMS else None
            elif name == "__name__":
                value = _main_as_one(value)
            self._variable(path, value, is_written)
        self.begin(label)

    def _variable(self, name: str, value: object, is_written: bool = False) -> None:
        self.begin(label := f"the variable {name}")
        if is_written:
            self.written.append(label)
        self.out.append(("name", name))
        try:
            self.value(value)
        except RecursionError:
            self.opaque(value, "it is nested too deeply")

    def _setting(self, name: str, value: Any) -> None:
        """An attribute of a library's module counts where a user may have set it."""
        if value is _ABSENT:
            return
        is_patch = type(value) is FunctionType and is_users(value.__code__.co_filename)
        if is_patch or type(value) in ATOMS or value is sys.argv:
            self._variable(name, value)

    def _import(self, name: str, package: str | None, names: tuple[str, ...]) -> None:
        label = self.label
        try:
            name = resolve_name(name, package)
            if (version := packages.version(name)) is not None:
                self._package(name, version)
                return
            # The user's module has to be run to be followed.
            module = import_module(name)
            members = [
                getattr(module, it) if hasattr(module, it) else import_module(f"{name}.{it}")
                for it in names
            ]
        except Exception:  # noqa: BLE001
            # The function meets the same error, if it gets that far.
            self.out.append(("cannot import", name))
            return
        for member, value in zip(names, members, strict=True):
            self._variable(f"{name}.{member}", value)
        if not names:
            self._variable(name, sys.modules[name.partition(".")[0]])
        self.begin(label)

    def _members(self, owner: str, members: Mapping[str, object]) -> None:
        for name, value in tuple(members.items()):
            is_special = name.startswith("__") and name.endswith("__")
            if name in _BOOKKEEPING and not isinstance(value, FunctionType):
                continue
            if isinstance(value, FunctionType | staticmethod | classmethod | property):
                self.out.append(("name", name))
                self.value(value)
            elif (
                not is_special
                or type(value) in ATOMS
                or (hasattr(type(value), "__get__") and name not in ("__dict__", "__weakref__"))
                or name in ("__slots__", "__pydantic_fields__")
            ):
                self._attributes.append((owner, name, value))

    def _class(self, cls: type) -> None:
        self.out.append(("name", _main_as_one(str(cls.__module__))))
        if self.follows_code:
            self.value((type(cls), *cls.__bases__))
            annotations = re.sub(r"mp_(?=main__)| at 0x\w+", "", repr(_annotations(cls)))
            self.out.append(("annotations", annotations))
            self._members(cls.__qualname__, cls.__dict__)
            if _is_compiled(home := sys.modules.get(cls.__module__)):
                self.value(home)
            if type(config := cls.__dict__.get("model_config")) is dict and "env_prefix" in config:
                self.out.append(_settings_variables(config["env_prefix"], _annotations(cls) or ()))

    def _module(self, module: ModuleType) -> None:
        if _is_compiled(module):
            self.out.append(packages.stamp(str(module.__file__)))
        elif self.follows_code:
            members = module.__dict__.items()
            own = {k: v for k, v in members if not k.startswith("__") or k == "__getattr__"}
            self._members(module.__name__, own)

    def _made_by_library(self, function: FunctionType) -> None:
        home = str(function.__globals__.get("__name__"))
        self.out.append((home, function.__code__.co_qualname))
        self._package(home, packages.version(home) or "")
        values = [*map(_contents, function.__closure__ or ()), function.__defaults__]
        if wrapped := function.__dict__.get("__wrapped__"):
            # A decorator's settings count, and its caches and counts do not.
            values = list(filter(_is_setting, values))
            values += wrapped, function.__dict__.get("registry")
        self.sequence([it for it in values if it is not _ABSENT])

    def wrapper(self, value: Any) -> None:
        if hasattr(value, "_add_to"):
            value._add_to(self)
            return
        self.value(type(value))
        public = {k: v for k, v in value.__dict__.items() if k[0] != "_" and type(v) in ATOMS}
        self.value((value.__wrapped__, public))
        if self.follows_memos and hasattr(value, "cache_info"):
            self._memo(value)

    def _memo(self, memo: Any) -> None:
        """What `lru_cache` answers from memory shows no read, so the answers count instead."""
        inner = Key()
        inner.follows_memos = False
        inner.value(memo.__wrapped__)
        if not any(map(_READS_OUTSIDE.search, inner.names)) and ("store",) not in inner.seen:
            return
        held = [it for it in gc.get_referents(memo) if it is not memo.__dict__]
        tables = [it for it in held if type(it) is dict]
        answers = [it for it in held if not callable(it) and type(it) is not object]
        if memo.cache_info().maxsize is not None and tables:
            # The last is its own table, which holds only links.
            answers = [it for it in answers if it is not tables[-1]]
        label = self.label
        self._variable(f"{memo.__qualname__}.cache", answers, is_written=True)
        self.begin(label)

    def text(self, arguments_end: int) -> str:
        """All keys for the same arguments start alike."""
        return (digest(self.out[:arguments_end]) + digest(self.out[arguments_end:])).hex()


def _is_public(name: str, value: object) -> bool:
    """IPython keeps its history in globals."""
    is_function = isinstance(value, FunctionType) and not name[1:].isdigit() and name.strip("_")
    return bool(is_function) or (name[0] != "_" and name not in _IPYTHONS)


def _is_compiled(module: object) -> bool:
    return str(getattr(module, "__dict__", {}).get("__file__")).endswith(".so")


def _settings_variables(prefix: str, fields: Iterable[str]) -> object:
    """Pydantic's settings copy the whole environment, which does not show what they use of it."""
    starts = tuple(f"{prefix}{field}".lower() for field in fields)
    return sorted(it for it in os.environ.items() if it[0].lower().startswith(starts))


def _annotations(cls: type) -> dict[str, Any] | None:
    """A dataclass or a model behaves by them."""
    try:
        return inspect.get_annotations(cls)
    except (NameError, ValueError):
        return None


def _is_setting(value: object) -> bool:
    if isinstance(value, FunctionType):
        return is_users(value.__code__.co_filename) or not value.__closure__
    return callable(value) or type(value) in ATOMS or type(value) is tuple


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _ABSENT
