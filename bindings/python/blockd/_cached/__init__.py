"""Functions that compute each result once, and again only when something it came from changes."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable
from functools import partial, update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from .. import _native, _values
from .._errors import Invalid
from . import depends
from .bytecode import plan
from .call import MISSING, Call
from .watch import unobserved

if TYPE_CHECKING:
    from collections.abc import Iterable

    from .._store import Duration, Store
    from .explain import Explanation
    from .key import Key

P = ParamSpec("P")
R = TypeVar("R")
DependsOn = str | os.PathLike[str] | Callable[..., object]

_MAX_NAME_CHARS = 200
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.001, 0.05


class Cached(Generic[P, R]):
    """A function under `Store.cached`. `__wrapped__` is the function itself."""

    __wrapped__: Callable[P, R]
    __qualname__: str

    def __init__(
        self,
        store: Store,
        function: Callable[P, R],
        *,
        level: str | _native.Level | None = None,
        ttl: Duration | None = None,
        ignore: Iterable[str] = (),
        depends_on: DependsOn | Iterable[DependsOn] = (),
        version: object = None,
    ) -> None:
        _check(function)
        inner: Any = inspect.unwrap(function)
        while isinstance(inner, partial):
            inner = inspect.unwrap(inner.func)
        update_wrapper(self, function, updated=())
        # With these, `inspect` and `asyncio` know a coroutine function.
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(self, name, getattr(function, name, None))
        self._options = level, ttl, ignore, depends_on, version
        self._store, self._client = store, store._client
        self._name, self._home = _place(inner)
        self._is_async = inspect.iscoroutinefunction(function)
        self._level, self._ttl, self._version = level, ttl, version
        _native.check_put_options(level, ttl)
        try:
            self._signature = inspect.signature(function)
        except ValueError:
            self._signature = inspect.signature(lambda *args, **kwargs: None)
        parameters = self._signature.parameters
        kinds = {it.kind: name for name, it in parameters.items()}
        is_plain = all(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        self._positional = tuple(parameters) if is_plain else None
        self._keywords = kinds.get(inspect.Parameter.VAR_KEYWORD)
        self._ignore = frozenset(_values.name_list(ignore or (), "ignore"))
        if (unknown := self._ignore - parameters.keys()) and not self._keywords:
            raise Invalid(
                f"cannot ignore {min(unknown)!r}: the arguments of {self._name} are {[*parameters]}"
            )
        self._patterns, self._probes = depends.parse(depends_on, self._name, parameters)
        ttl_ms = None if ttl is None else _native.milliseconds(ttl)
        self._settings = ttl_ms, sorted(self._ignore), self._patterns, len(self._probes)
        self._refusal: tuple[str, str] | None = None

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if self._is_async:
            return self._call_async(args, kwargs)  # type: ignore[return-value]
        call = self._look_up(args, kwargs)
        if call.result is MISSING:
            try:
                while not call.advance(may_block=True):
                    pass
                if call.result is MISSING:
                    with call.computing():
                        call.result = self.__wrapped__(*args, **kwargs)
            finally:
                call.slot.end_turn()
        result: R = call.result
        return result

    async def _call_async(self, args: Any, kwargs: Any) -> Any:
        import asyncio

        call, pause = self._look_up(args, kwargs), _FIRST_POLL_SECONDS
        if call.result is MISSING:
            try:
                # Whoever has the turn may be a task on this very loop.
                while not call.advance(may_block=False):
                    await asyncio.sleep(pause := min(2 * pause, _LONGEST_POLL_SECONDS))
                if call.result is MISSING:
                    with call.computing():
                        function: Any = self.__wrapped__
                        call.result = await function(*args, **kwargs)
            finally:
                call.slot.end_turn()
        return call.result

    @unobserved
    def _look_up(self, args: Any, kwargs: Any) -> Call:
        call = Call(self, args, kwargs)
        call.find()
        return call

    @unobserved
    def explain(self, /, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Says whether this call would be a hit, what has changed, and what is tracked."""
        from .explain import explain

        return explain(Call(self, args, kwargs))

    @unobserved
    def invalidate(self, /, *args: P.args, **kwargs: P.kwargs) -> bool:
        """Forgets the result for these arguments. Returns whether there was one."""
        key = Call(self, args, kwargs).text
        return _native.Slot(self._client, self._name, key[: len(key) // 2]).forget_below() > 0

    def clear(self) -> int:
        """Forgets every result, those of earlier code too. Returns how many there were."""
        return _native.Slot(self._client, self._name, "").forget_below()

    def _bind(self, args: Any, kwargs: Any) -> dict[str, Any]:
        if not kwargs and self._positional is not None and len(args) == len(self._positional):
            return dict(zip(self._positional, args, strict=True))
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            # A decorator may take other arguments than the function that it shows.
            if hasattr(self.__wrapped__, "__wrapped__"):
                return {"*": args, **kwargs}
            raise TypeError(f"{self._name}() {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def _without_ignored(self, arguments: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in arguments.items() if name not in self._ignore}
        if self._keywords in kept:
            extra = kept[self._keywords].items()
            kept[self._keywords] = {k: v for k, v in extra if k not in self._ignore}
        return kept

    def _add_to(self, key: Key, is_called: bool = False) -> None:
        """Adds all but the arguments to the key of a call of this function, or of a caller's."""
        label, function = key.label, self.__wrapped__
        if is_called:
            key.seen[id(self)] = ("itself",), self
        key.begin(f"the options of {self._name}")
        key.out.append(self._settings)
        if self._version is not None:
            key.value((self._version, self._home))
            if not _layers(function) or inspect.ismethod(function):
                # A partial or a bound method has arguments of its own.
                key.value(function)
            # Closures of one function are told apart as arguments are.
            for layer in _layers(function):
                found = plan(layer.__code__)
                key.variables(layer, found, [read for read in found.reads if read.is_cell])
        elif is_called and isinstance(function, FunctionType):
            key.begin(f"the code of {function.__qualname__}")
            key.function(function, with_defaults=hasattr(function, "__wrapped__"))
        else:
            key.value(function)
        key.begin(label)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        # cloudpickle's workers have not run the script, so it sends a script's functions whole.
        by_cloudpickle = "cloudpickle" in sys._getframe(1).f_globals.get("__name__", "")
        if found is self and not (by_cloudpickle and self.__module__ == "__main__"):
            return self.__qualname__
        return _blank, (), (self._store, self.__wrapped__, self._options)

    def __setstate__(self, state: Any) -> None:
        store, function, (level, ttl, ignore, depends_on, version) = state
        Cached.__init__(
            self,
            store,
            function,
            level=level,
            ttl=ttl,
            ignore=ignore,
            depends_on=depends_on,
            version=version,
        )

    def __repr__(self) -> str:
        return f"<cached function {self._name}>"


def _blank() -> object:
    """It is filled in afterwards, since its function may refer to it."""
    return object.__new__(Cached)


class _Bound:
    """A cached method of one object."""

    def __init__(self, method: Cached[..., Any], instance: object) -> None:
        self.__func__, self.__self__ = method, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("explain", "invalidate"):
            return partial(getattr(self.__func__, name), self.__self__)
        if name == "__signature__":
            return inspect.signature(partial(self.__func__.__wrapped__, self.__self__))
        return getattr(self.__func__, name)

    def __reduce__(self) -> Any:
        return getattr, (self.__self__, self.__name__)


def _check(function: object) -> None:
    if isinstance(function, staticmethod | classmethod | property):
        raise Invalid(f"write @{type(function).__name__} above @store.cached, not below it")
    if not callable(function):
        raise Invalid(f"cached needs a function, not {function!r}. Give options by their names.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise Invalid("a generator cannot be cached, since reading it uses it up. Return a list.")


def _layers(function: Any) -> list[FunctionType]:
    """The function and those that it wraps."""
    inner = _layers(function.__wrapped__) if hasattr(function, "__wrapped__") else []
    return [function, *inner] if isinstance(function, FunctionType) else inner


def _place(function: Any) -> tuple[str, str]:
    """Its name, and what tells it from one of that name in another script or notebook."""
    names = getattr(function, "__globals__", {})
    module, file = str(getattr(function, "__module__", "")), names.get("__file__")
    if module in ("__main__", "__mp_main__"):
        script = os.path.splitext(os.path.basename(file))[0] if file else "__main__"
        module = getattr(names.get("__spec__"), "name", script)
    name = f"{module}.{getattr(function, '__qualname__', type(function).__qualname__)}"
    home = os.path.realpath(file) if file else os.getcwd() + os.environ.get("JPY_SESSION_NAME", "")
    return name[-_MAX_NAME_CHARS:].encode(errors="replace").decode(), home
