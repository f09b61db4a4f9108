"""Strict equality, and what the kernel says about memory."""

import ctypes
import mmap
import subprocess
import sys
import sysconfig
import textwrap
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import polars.testing

BLOCKCTL = Path(sysconfig.get_path("scripts"), "blockctl")
LEVELS = [
    "MEMORY_ONLY",
    "MEMORY_ONLY_SER",
    "MEMORY_AND_DISK",
    "MEMORY_AND_DISK_SER",
    "OFF_HEAP",
    "OFF_HEAP_AND_DISK",
    "DISK_ONLY",
]


def run_python(code, *arguments):
    """Runs code in a new interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def is_shared(address):
    """Whether the page is a file's, as opposed to this process's own copy."""
    ctypes.string_at(address, 1)
    with open("/proc/self/pagemap", "rb", buffering=0) as pages:
        pages.seek(address // mmap.PAGESIZE * 8)
        return bool(int.from_bytes(pages.read(8), "little") >> 61 & 1)


def is_shared_array(array):
    return is_shared(array.ctypes.data + array.nbytes // 2)


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, pd.DataFrame | pd.Series):
        _assert_same_pandas(got, expected)
    elif isinstance(expected, pl.DataFrame):
        assert got.shape == expected.shape
        polars.testing.assert_frame_equal(got, expected, check_exact=True)
    elif isinstance(expected, pl.Series):
        polars.testing.assert_series_equal(got, expected, check_exact=True)
    elif isinstance(expected, np.ndarray):
        _assert_same_array(got, expected)
    elif isinstance(expected, dict):
        assert list(got) == list(expected)
        for key in expected:
            assert_same(got[key], expected[key])
    else:
        assert got == expected


def _assert_same_array(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    assert repr(got.dtype) == repr(expected.dtype)
    assert got.dtype.metadata == expected.dtype.metadata
    assert repr(got.tolist()) == repr(expected.tolist())
    assert got.flags.writeable
    assert got.flags.f_contiguous or not expected.flags.f_contiguous
    if isinstance(expected, np.ma.MaskedArray):
        assert repr(got) == repr(expected)
        assert got.hardmask == expected.hardmask
        assert_same(got.data, expected.data)


def _assert_same_pandas(got, expected):
    is_frame = expected.ndim == 2
    check = pd.testing.assert_frame_equal if is_frame else pd.testing.assert_series_equal
    check(got, expected, check_exact=True, check_index_type=True)
    assert repr(got.attrs) == repr(expected.attrs)
    for got_axis, axis in zip(got.axes, expected.axes, strict=True):
        assert type(got_axis) is type(axis)
        assert repr(got_axis.names) == repr(axis.names)
        assert getattr(got_axis, "freq", None) == getattr(axis, "freq", None)
        _assert_same_values(got_axis, axis)
    if is_frame:
        for position in range(expected.shape[1]):
            _assert_same_values(got.iloc[:, position], expected.iloc[:, position])
    else:
        assert repr(got.name) == repr(expected.name)
        _assert_same_values(got, expected)


def _assert_same_values(got, expected):
    """pandas' own check takes True for 1, None for NaN, and one kind of time zone for another."""
    assert got.dtype == expected.dtype
    assert repr(getattr(got.dtype, "tz", None)) == repr(getattr(expected.dtype, "tz", None))
    assert repr(list(islice(got, 50))) == repr(list(islice(expected, 50)))
