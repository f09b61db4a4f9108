import os
import subprocess

import pytest

import blockd

pytest.register_assert_rewrite("support")

from support import BLOCKCTL  # noqa: E402


@pytest.fixture(scope="session")
def shared_store():
    with blockd.serve(memory="512MiB", off_heap="1GiB", disk="2GiB") as store:
        yield store


@pytest.fixture
def store(shared_store):
    """An empty store. Tests share its daemon, so one that stops a daemon serves its own."""
    yield shared_store
    shared_store.delete(*shared_store.list())


@pytest.fixture(params=["MEMORY_ONLY", "MEMORY_ONLY_SER"], ids=["flat", "packed"])
def level(request):
    return request.param


@pytest.fixture
def round_trip(store, level):
    def through_the_store(value):
        store.put("value", value, level)
        return store.get("value")

    return through_the_store


@pytest.fixture
def restored(store, tmp_path):
    """Puts a value by way of a checkpoint, after which its pickles are not trusted."""

    def restore(value, directory="checkpoint"):
        store.put("original", value)
        store.restore(store.checkpoint("original", tmp_path / directory), "restored")
        return "restored"

    return restore


@pytest.fixture
def default_daemon(tmp_path, monkeypatch):
    """Gives `connect()` a directory of its own, and stops the daemon that it starts there."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.delenv("BLOCKD_SOCKET", raising=False)
    socket = tmp_path / "blockd" / "blockd.sock"
    yield socket
    if os.path.exists(socket):
        subprocess.run([BLOCKCTL, "--socket", socket, "stop"], check=True)
