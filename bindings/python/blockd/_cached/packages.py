"""Whose a module is, and the version of an installed one.

It reads the installer's files itself: `importlib.metadata` takes a tenth of a second or more to
say which distribution has a module.
"""

from __future__ import annotations

import os
import re
import sys
from functools import cache
from importlib.util import find_spec

from .._code import is_users
from .._native import hash_bytes

_PYTHON = f"{sys.implementation.name} {'.'.join(map(str, sys.version_info[:3]))}"


def version(module: str) -> str | None:
    """That of its distribution and of those that this requires. None if it is the user's."""
    top = module.partition(".")[0]
    if top in ("__main__", "__mp_main__"):
        return None
    # The parts of a namespace package come from different places.
    name = top
    for part in module.split(".")[1:]:
        if not _is_namespace(name):
            break
        name += f".{part}"
    try:
        return _version(name)
    except ImportError:
        return None


def _is_namespace(name: str) -> bool:
    names = getattr(sys.modules.get(name), "__dict__", {})
    return "__path__" in names and not names.get("__file__")


@cache
def _version(name: str) -> str | None:
    """Raises for a module that is not there, since it may be later."""
    if (module := sys.modules.get(name)) is not None:
        spec, file = getattr(module, "__spec__", None), getattr(module, "__file__", None)
    elif (spec := find_spec(name)) is not None:
        file = spec.origin if spec.has_location else None
    else:
        raise ImportError(name)
    file = file or next(iter((spec and spec.submodule_search_locations) or ()), None)
    if file is None:
        return (
            _PYTHON if name in sys.stdlib_module_names or name in sys.builtin_module_names else None
        )
    if is_users(file):
        return None
    if name in sys.stdlib_module_names:
        return _PYTHON
    site = os.path.dirname(file)
    for _ in range(name.count(".") + os.path.basename(file).startswith("__init__.")):
        site = os.path.dirname(site)
    found = _owners(site, name)
    for directory in found:
        found += [needed for needed in _requirements(directory) if needed not in found]
    releases = ", ".join(map(_release, found)) if found else stamp(file)
    # It may have been upgraded since it was imported, as a notebook's `%pip` does.
    loaded = getattr(module, "__dict__", {}).get("__version__")
    return releases if type(loaded) is not str or loaded in releases else f"{releases} ({loaded})"


def stamp(file: str) -> str:
    """For code that has no version and cannot be read."""
    try:
        status = os.stat(file)
    except OSError:
        return file
    return f"{file} of {status.st_size} bytes from {status.st_mtime_ns}"


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


@cache
def _distributions(site: str) -> dict[str, str]:
    """The directory that describes each, by its name."""
    names = sorted(os.listdir(site)) if os.path.isdir(site) else []
    described = (name for name in names if name.endswith((".dist-info", ".egg-info")))
    return {_normal(name.partition("-")[0]): os.path.join(site, name) for name in described}


def _text(directory: str, name: str) -> str:
    try:
        with open(os.path.join(directory, name), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _owners(site: str, module: str) -> list[str]:
    installed = _distributions(site)
    if _normal(module) in installed:
        return [installed[_normal(module)]]
    path = module.replace(".", "/")
    records = ((directory, "\n" + _text(directory, "RECORD")) for directory in installed.values())
    return [it for it, files in records if f"\n{path}/" in files or f"\n{path}." in files]


@cache
def _requirements(directory: str) -> list[str]:
    installed = _distributions(os.path.dirname(directory))
    pattern = r"^Requires-Dist: *(?!.*\bextra\b)([\w.-]+)"
    names = map(_normal, re.findall(pattern, _text(directory, "METADATA"), re.MULTILINE))
    return [installed[name] for name in dict.fromkeys(names) if name in installed]


@cache
def _release(directory: str) -> str:
    release = os.path.splitext(os.path.basename(directory))[0]
    # What is installed from a directory or a repository changes without a new version.
    if _text(directory, "direct_url.json"):
        release += "+" + hash_bytes(_text(directory, "RECORD").encode()).hex()
    return release
