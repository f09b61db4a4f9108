"""What a function's code refers to, and whether it is the user's own."""

from __future__ import annotations

import dis
import os
import site
import sysconfig
from functools import cache, lru_cache
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Iterator

_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_FROM_DICT_OR_GLOBALS"}
_STORES = {"STORE_GLOBAL", "STORE_DEREF", "DELETE_GLOBAL", "DELETE_DEREF"}
_STORES_INTO = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR"}


class Uses(NamedTuple):
    """How a function and those nested in it use the variables around them."""

    globals: frozenset[str]
    assigned: frozenset[str]
    """Given a new value, or an item or attribute: `x = `, `x[k] = `, `x.a += `."""
    attributes: frozenset[tuple[str, str]]
    """Each variable with an attribute that is read straight from it."""


def with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_nested(constant)


@lru_cache(maxsize=4096)
def uses(code: CodeType) -> Uses:
    names, assigned, attributes = set(), set(), set()
    for part in with_nested(code):
        # The target of an assignment starts where the variable that it goes through does.
        loaded_at: dict[object, str] = {}
        last = None
        for step in dis.get_instructions(part):
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            if step.opname in _LOADS:
                loaded_at[start] = step.argval
            if step.opname in _LOADS | _STORES and "DEREF" not in step.opname:
                names.add(step.argval)
            if step.opname in _STORES:
                assigned.add(step.argval)
            elif step.opname in _STORES_INTO and start in loaded_at:
                assigned.add(loaded_at[start])
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and last:
                attributes.add((last, step.argval))
            if step.opname != "EXTENDED_ARG":
                last = step.argval if step.opname in _LOADS else None
    return Uses(frozenset(names), frozenset(assigned), frozenset(attributes))


@cache
def library_directories() -> tuple[str, ...]:
    paths = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    paths += [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(__file__)]
    return tuple(os.path.join(os.path.realpath(path), "") for path in paths)


@lru_cache(maxsize=4096)
def is_users(filename: str) -> bool:
    """Whether code from this file is the user's, and not Python's or an installed package's."""
    if filename.startswith("<frozen "):
        return False
    path = os.path.realpath(filename)
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not is_installed and not path.startswith(library_directories())
