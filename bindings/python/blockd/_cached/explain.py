"""Why a call would be a hit or a miss."""

from __future__ import annotations

import marshal
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import _native
from . import depends

if TYPE_CHECKING:
    from .call import Call

_MAX_SHOWN = 50


@dataclass(frozen=True, repr=False)
class Explanation:
    """It prints as a report."""

    function: str
    hit: bool
    """Whether the call would be answered from the store."""
    changes: list[str]
    """Why not."""
    inputs: list[str]
    """The parts of its key, and what it read when it last ran."""
    untracked: list[str]
    """The variables whose content cannot be seen."""

    def __repr__(self) -> str:
        lines = [f"{self.function}: {'hit' if self.hit else 'miss'}"]
        sections = (
            ("because", self.changes),
            ("tracks", self.inputs),
            ("cannot see", self.untracked),
        )
        for title, items in sections:
            if items:
                lines += f"  {title}", *(f"    {item}" for item in items[:_MAX_SHOWN])
            if len(items) > _MAX_SHOWN:
                lines.append(f"    and {len(items) - _MAX_SHOWN} more")
        return "\n".join(lines)


def explain(call: Call) -> Explanation:
    cached, parts = call.cached, call.key.parts()
    changes, inputs = [], list(parts)

    def slot(key: str) -> _native.Slot:
        return _native.Slot(cached._client, cached._name, key)

    if (note := call.slot.note(True)) is None:
        if cached._refusal and cached._refusal[0] == call.text:
            changes.append(f"its last result was not stored: {cached._refusal[1]}")
        # The latest call with these arguments is the one to compare with.
        keys = slot(call.text[: len(call.text) // 2]).keys_below()
        if not keys:
            changes.append("no result is stored for these arguments: none was, or it has gone")
        others = keys or slot("").keys_below()
        if others and (other := slot(others[-1]).note(True)) is not None:
            before = marshal.loads(other.parts)
            verb = "changed" if keys else "differs from the latest call's"
            changes += [f"{it} {verb}" for it in parts if it in before and before[it] != parts[it]]
            changes += [f"{it} is new" for it in parts if it not in before]
            changes += [f"{it} is no longer used" for it in before if it not in parts]
            note = other if keys else None
        changes = changes or ["the order in which it uses its variables changed"]
    elif not call.slot.has_value():
        changes.append("its result was evicted")
    if note is not None:
        conditions = marshal.loads(note.conditions) if note.conditions else {}
        changes += *note.changes, *depends.changes(conditions)
        inputs += *map(" ".join, note.inputs), *map(depends.describe, conditions)
    untracked = list(dict.fromkeys(call.key.untracked))
    return Explanation(cached._name, not changes, changes, inputs, untracked)
