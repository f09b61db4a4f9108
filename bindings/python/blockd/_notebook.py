"""How a store shows itself in a notebook."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from . import _native
from ._errors import Error

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from ._store import Store

_TIERS = {"memory": "memory", "off_heap": "off-heap", "disk": "disk"}
_ROWS = 20


def to_html(store: Store) -> str:
    """The tiers, and the largest values, datasets and cached functions."""
    title = f"<b>blockd.Store</b> at <code>{_text(store.socket)}</code>"
    try:
        usage = store.usage(limit=_ROWS)
    except Error as error:
        return f"<div><p>{title}</p><p>{_text(str(error))}</p></div>"
    tiers = []
    for key, label in _TIERS.items():
        tier = usage.tiers[key]
        meter = f'<meter value="{tier.used}" max="{max(tier.capacity, 1)}"></meter>'
        sizes = map(_size, (tier.used, tier.capacity, tier.pinned))
        tiers.append([label, meter, *sizes, f"{tier.blocks:,}", f"{usage.hits[key]:,}"])
    shares = [
        [_text(share.name), share.kind, _level(share.level), *_sizes(share.stored)]
        for share in usage.largest
    ]
    if any(usage.rest.values()):
        shares.append(["<i>all the rest</i>", "", "", *_sizes(usage.rest)])
    tables = _table(["tier", "", "used", "budget", "stale", "blocks", "hits"], 2, tiers)
    if shares:
        tables += _table(["name", "kind", "level", *_TIERS.values()], 3, shares)
    names = f"{usage.names:,} name{'' if usage.names == 1 else 's'}"
    return f"<div><p>{title}, {names}</p>{tables}</div>"


def _text(text: str) -> str:
    # Jupyter would typeset what lies between two dollar signs in one element.
    return html.escape(_native.escape(text)).replace("$", "<span>$</span>")


def _level(level: object) -> str:
    return "-" if level is None else _text(str(level))


def _size(size: int) -> str:
    return _native.show_size(size) if size else "-"


def _sizes(stored: Mapping[str, int]) -> list[str]:
    return [_size(stored[tier]) for tier in _TIERS]


def _table(header: Sequence[str], first_figure: int, rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ["left"] * first_figure + ["right"] * (len(cells) - first_figure)
        return "<tr>{}</tr>".format(
            "".join(
                f'<{tag} style="text-align: {side}">{cell}</{tag}>'
                for side, cell in zip(sides, cells, strict=True)
            )
        )

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', header)}</thead><tbody>{body}</tbody></table>"
