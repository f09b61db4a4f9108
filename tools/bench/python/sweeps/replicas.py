"""The levels with two copies, beside Redis with a replica. It needs a network of its own."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import blockd

from . import SIZES
from .values import MAX_PEER_BYTES, Mirrored, time_levels

ADDRESSES = ["127.0.0.1:7600", "127.0.0.1:7601"]


def run() -> None:
    subprocess.check_output([Path(sys.executable).with_name("blockctl"), "keygen", "tls"])
    sizes = {label: size for label, size in SIZES.items() if size <= MAX_PEER_BYTES}
    with ExitStack() as cleanup:
        store, _ = (
            cleanup.enter_context(
                blockd.serve(f"node{at}", listen=own, peer=ADDRESSES, tls_dir="tls")
            )
            for at, own in enumerate(ADDRESSES)
        )
        in_memory = [
            "MEMORY_ONLY_2",
            "MEMORY_AND_DISK_2",
            "MEMORY_ONLY_SER_2",
            "MEMORY_AND_DISK_SER_2",
        ]
        time_levels(store, in_memory, {"Redis, WAIT": Mirrored(".", cleanup, 7602)}, sizes)
        synced = Mirrored(".", cleanup, 7603, "--appendonly", "yes", "--appendfsync", "always")
        time_levels(store, ["DISK_ONLY_2"], {"Redis, synced, WAIT": synced}, sizes)
