"""What a piece of code does and reads, apart from where and how it was written down."""

from __future__ import annotations

import dis
import inspect
import marshal
import re
from bisect import bisect_left
from functools import lru_cache
from itertools import takewhile
from types import CodeType
from typing import Any, NamedTuple

from .._code import uses, with_nested
from .._native import hash_bytes

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_STORES_INTO = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR"}
# These return nothing.
_ADDERS = {"add", "append", "appendleft", "extend", "insert", "update"}
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_FLAGS = ~inspect.CO_NESTED & 0x3FF


class Read(NamedTuple):
    """A variable, and the attributes that are taken from it one after another."""

    name: str
    is_cell: bool
    chain: tuple[str, ...]
    write: str
    """Set if it is loaded only to be written: "store" in `x[k] += 1`, "call" in `x.append(1)`."""


class Plan(NamedTuple):
    digest: bytes
    reads: tuple[Read, ...]
    imports: tuple[tuple[str, int, tuple[str, ...]], ...]
    """The module, the number of leading dots, and the names after `from`."""
    names: frozenset[str]
    """Every outer variable and attribute that it mentions."""
    words: frozenset[str]
    """Those in its strings."""
    written: frozenset[str]
    attributes_read: frozenset[str]
    attributes_written: frozenset[str]


def digest(tokens: object) -> bytes:
    # Later versions of the format tell interned and shared objects from others.
    return hash_bytes(marshal.dumps(tokens, 2))  # type: ignore[arg-type]


def words_in(text: str) -> list[str]:
    """Its names. One after an `@`, as a variable is in pandas' queries, is given both ways."""
    return re.findall(r"[^\W\d]\w*", text) + re.findall(r"@\w+", text)


def _steps(code: CodeType) -> list[dis.Instruction]:
    """A NOP is there only to give a line a number."""
    return [s for s in dis.get_instructions(code) if s.opname not in ("NOP", "EXTENDED_ARG")]


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return ["code", _behaviour(value)]
    if isinstance(value, frozenset):
        return ["set", sorted(digest(_constant(item)) for item in value)]
    if isinstance(value, slice):
        return ["slice", value.start, value.stop, value.step]
    return tuple(map(_constant, value)) if isinstance(value, tuple) else value


def _behaviour(code: CodeType) -> bytes:
    steps = _steps(code)
    offsets = [step.offset for step in steps]

    def operand(step: dis.Instruction) -> object:
        if step.opcode in _JUMPS:
            return bisect_left(offsets, step.argval)
        if step.opcode in dis.hasconst and step.arg is not None:
            return _constant(code.co_consts[step.arg])
        return step.arg, step.argrepr

    handlers = [
        ([bisect_left(offsets, at) for at in (entry.start, entry.end, entry.target)], entry.depth)
        for entry in dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    ]
    counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
    body = [(step.opname, operand(step)) for step in steps]
    return digest((body, handlers, counts, code.co_varnames, code.co_flags & _FLAGS))


def _start(step: dis.Instruction) -> object:
    """A statement starts where the variable that it goes through does."""
    at = step.positions
    return object() if at is None or at.col_offset is None else (at.lineno, at.col_offset)


@lru_cache(maxsize=4096)
def plan(code: CodeType) -> Plan:
    reads: dict[Read, None] = {}
    imports, names, words = [], set[str](), set[str]()
    attributes_read, attributes_written = set[str](), set[str]()
    for part in with_nested(code):
        steps = _steps(part)
        names.update(part.co_names, part.co_freevars)
        stores = {_start(step) for step in steps if step.opname in _STORES_INTO}
        stores |= {_start(s) for s in steps if s.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        writing_until = 0
        for at, step in enumerate(steps):
            if step.opname in _GLOBAL_LOADS or step.opname in _CELL_LOADS:
                following = takewhile(
                    lambda s: s.opname in _ATTRIBUTE_LOADS, steps[at + 1 : at + 9]
                )
                chain = tuple(attribute.argval for attribute in following)
                adds = bool(chain) and chain[-1] in _ADDERS
                write = "call" if adds else "store" if _start(step) in stores else ""
                # `x.a += 1` copies x, to read and then to write.
                is_copied = steps[at + len(chain) + 1].opname == "COPY"
                writing_until = at + len(chain) + 2 * is_copied if write else 0
                reads[Read(step.argval, step.opname in _CELL_LOADS, chain, write)] = None
            elif step.opname in _ATTRIBUTE_LOADS:
                is_write = at <= writing_until
                (attributes_written if is_write else attributes_read).add(step.argval)
            elif step.opname == "STORE_ATTR":
                attributes_written.add(step.argval)
            elif step.opname == "IMPORT_FROM":
                attributes_read.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                imports.append((step.argval, steps[at - 2].argval, steps[at - 1].argval or ()))
            elif step.opname == "LOAD_CONST" and isinstance(step.argval, str):
                words.update(words_in(step.argval))
    attributes_read |= words
    used = uses(code)
    fillers = _ADDERS | {"setdefault"}
    written = used.assigned | {name for name, method in used.attributes if method in fillers}
    sets: Any = map(frozenset, (names, words, written, attributes_read, attributes_written))
    return Plan(_behaviour(code), tuple(reads), tuple(imports), *sets)
