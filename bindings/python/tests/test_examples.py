"""The programs in examples/, in both languages."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]
# `cargo test` builds these.
BUILT = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"), "debug", "examples")


@pytest.fixture(params=["python", "rust"])
def start(request, store):
    def start_example(name, *arguments):
        script = [sys.executable, ROOT / "examples" / f"{name}.py"]
        command = script if request.param == "python" else [BUILT / name]
        settings = os.environ | {"BLOCKD_SOCKET": store.socket}
        return subprocess.Popen(
            [*command, *arguments], stdout=subprocess.PIPE, text=True, env=settings
        )

    return start_example


def test_word_count(start, tmp_path):
    texts = {"a": "The cat saw the dog", "b": "the dog\nran", "empty": ""}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    lines = start("word_count", *(tmp_path / name for name in texts)).communicate()[0].splitlines()
    assert lines[:6] == ["5 distinct words", "3 the", "2 dog", "1 cat", "1 ran", "1 saw"]
    assert "reduce_by_key(word) [MEMORY_ONLY, 4 of 4 stored" in lines[6]


def test_pagerank_is_killed_and_resumed(start):
    with start("pagerank") as first:
        assert first.stdout.readline() == "step 5 is safe\n"
        first.kill()
    lines = start("pagerank").communicate()[0].splitlines()
    assert lines[0].startswith("resuming after step")
    assert "step 5 is safe" not in lines

    pages, ranks = np.arange(50_000), np.ones(50_000)
    for _ in range(30):
        received = (np.bincount((pages // n + n) % 50_000, ranks / 4, 50_000) for n in range(1, 5))
        ranks = 0.15 + 0.85 * sum(received)
    assert lines[-1] == f"page {ranks.argmax()} leads with {ranks.max():.6f}"
