import os
import pickle
import signal
import threading
from datetime import timedelta

import numpy as np
import pytest
from support import LEVELS, run_python

import blockd


def test_names_are_listed_described_and_deleted(store):
    store.put_many({"a/1": b"123", "a/2": "x", "b": [1]})
    assert store.list(prefix="a/") == ["a/1", "a/2"]
    assert store.info("a/1").level == "OFF_HEAP_AND_DISK"
    assert store.view("a/1") == b"123"
    assert store.delete("a/1", "absent") == 1
    assert ("a/1" in store, "a/2" in store) == (False, True)


def test_missing_name_is_a_key_error_or_the_default(store):
    with pytest.raises(blockd.NotFound, match="absent") as raised:
        store.get("absent", timeout=0.01)
    assert isinstance(raised.value, KeyError)
    assert type(pickle.loads(pickle.dumps(raised.value))) is blockd.NotFound
    assert store.get("absent", default=None) is None
    assert store.get_many(["absent"], default=1) == {"absent": 1}


@pytest.mark.parametrize("name", LEVELS)
def test_level_is_given_by_any_spelling_or_as_an_object(store, name):
    level = getattr(blockd.Level, name)
    for spelling in name.lower().replace("_", "-"), pickle.loads(pickle.dumps(level)):
        store.put("value", b"x", level=spelling)
        assert store.info("value").level == name


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"level": "NONE"}, blockd.Invalid),
        ({"level": "FAST"}, blockd.Invalid),
        ({"level": 3}, blockd.Invalid),
        ({"level": "MEMORY_ONLY_2"}, blockd.NotEnoughReplicas),
        ({"ttl": -1}, blockd.Invalid),
        ({"ttl": float("nan")}, blockd.Invalid),
        ({"ttl": "soon"}, blockd.Invalid),
    ],
)
def test_put_with_a_bad_option_leaves_the_old_value(store, options, error):
    store.put("value", "old")
    with pytest.raises(error):
        store.put("value", "new", **options)
    assert store.get("value") == "old"


@pytest.mark.parametrize("ttl", [0.02, "20ms", timedelta(milliseconds=20)])
def test_value_goes_when_its_ttl_ends(store, ttl):
    store.put("lasting", b"x", ttl=float("inf"))
    store.put("brief", b"x", ttl=ttl)
    store.get("absent", default=None, timeout=0.05)
    assert ("brief" in store, "lasting" in store) == (False, True)


def test_put_many_stores_all_or_nothing():
    with blockd.serve(memory="16MiB") as store:
        store.put_many({"a": "old", "b": [1]}, "MEMORY_ONLY")
        with pytest.raises(blockd.StoreFull, match="--memory"):
            store.put_many({"a": "new", "b": bytes(32 << 20)}, "MEMORY_ONLY")
        assert store.get_many(["b", "a"]) == {"a": "old", "b": [1]}


def test_store_reconnects_after_a_crash_and_reports_what_was_lost(tmp_path):
    with blockd.serve(dir=tmp_path) as first:
        store = blockd.connect(first.socket)
        store.put("kept", "value")
        store.put("volatile", "value", "MEMORY_ONLY")
        os.kill(first.pid, signal.SIGKILL)
    with pytest.raises(blockd.Unavailable):
        store.get("kept")
    with blockd.serve(dir=tmp_path):
        assert store.get("kept") == "value"
        with pytest.raises(blockd.Lost):
            store.get("volatile")


def test_serve_takes_flags_and_leaves_nothing_behind():
    with blockd.serve(memory="32MiB", off_heap=64 << 20, ttl=timedelta(hours=1)) as store:
        tiers = store.stats().tiers
        assert (tiers.memory.capacity, tiers.off_heap.capacity) == (32 << 20, 64 << 20)
    assert not os.path.exists(f"/proc/{store.pid}")
    assert not os.path.exists(os.path.dirname(store.socket))


def test_serve_names_a_bad_flag():
    with pytest.raises(blockd.Error, match="--memory"):
        blockd.serve(memory="plenty")


def test_kept_arrays_outlive_the_client_the_value_and_the_daemon():
    expected = np.arange(100_000)
    with blockd.serve() as store:
        kept = []
        for level in LEVELS:
            store.put("array", expected, level)
            with blockd.connect(store.socket) as client:
                kept.append(client.get("array"))
            store.delete("array")
            store.put("successor", -expected, level)
    assert all((array == expected).all() for array in kept)


def test_waiting_get_releases_the_gil_to_the_thread_that_puts(store):
    writer = threading.Timer(0.05, store.put, ["late", "value"])
    writer.start()
    assert store.get("late", timeout=30) == "value"
    writer.join()


def test_ctrl_c_interrupts_a_wait_and_leaves_the_store_usable(store):
    code = """
        import blockd, os, signal, sys, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = blockd.connect(sys.argv[1])
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            store.get("never", timeout=float("inf"))
        except KeyboardInterrupt:
            store.put("after", "usable")
            print(store.get("after"))
    """
    assert run_python(code, store.socket) == "usable"


@pytest.mark.parametrize(
    ("value", "imported"),
    [
        ("b'bytes'", ""),
        ("{'a': 'text'}", ""),
        ("__import__('numpy').ones(3)", "numpy"),
        ("__import__('polars').DataFrame({'a': ['x']})", "polars"),
    ],
)
def test_only_the_library_of_the_value_is_imported(store, value, imported):
    code = f"""
        import blockd, sys
        store = blockd.connect(sys.argv[1])
        store.put("value", {value})
        store.get("value")
        print(*sys.modules.keys() & {{"numpy", "pandas", "polars", "pyarrow"}})
    """
    assert run_python(code, store.socket) == imported
