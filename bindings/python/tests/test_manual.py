"""The examples in the README and under docs/."""

import os
import re
import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import BLOCKCTL, run_python

import blockd

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """The tests of the package and of `top` have what needs root or a terminal."""
    lines = "".join(examples(page, "sh")).splitlines()
    return [line for line in lines if re.match(r"(\w+=\$\()?(blockd|blockctl(?! top)) ", line)]


@pytest.fixture
def workplace(default_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(BLOCKCTL).parent), prepend=os.pathsep)
    Path("raw").mkdir()
    Path("blockd.toml").write_text('memory = "1g"\n')
    for path in ("trips.parquet", "raw/monday.parquet", "raw/tuesday.parquet"):
        pq.write_table(pa.table({"city": ["Oslo", "Lima"]}), path)


def pages(has_examples, but):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if has_examples(page) and page.name != but],
        ids=os.path.basename,
    )


# The connector's own tests run its page.
@pages(lambda page: examples(page, "python"), but="spark.md")
def test_python_examples_run(page, workplace):
    code = "\n".join([*examples(page, "python"), "print('finished')"])
    assert run_python(code).endswith("finished")


@pages(commands, but="replicas.md")
def test_shell_examples_run(page, workplace):
    subprocess.run(["bash", "-ec", "\n".join(commands(page))], check=True)


def test_two_machines_example_runs_on_loopback(workplace):
    def run(command, store=None):
        where = ["--socket", store.socket] if store else []
        return subprocess.check_output([*shlex.split(command, comments=True), *where], text=True)

    keygen, *daemons, put, head, peers = (
        line.replace("alpha:", "127.78.0.1:").replace("beta:", "127.78.0.2:")
        for line in commands(ROOT / "docs" / "replicas.md")
    )
    run(keygen)
    with ExitStack() as cleanup:
        stores = []
        for node, line in enumerate(daemons, 1):
            # One machine cannot listen on every address twice.
            line = line.replace("0.0.0.0", f"127.78.0.{node}").replace("tls &", "tls/beta &")
            flags = dict(re.findall(r"--([\w-]+) ([^&]+?)(?= --| &)", line))
            flags["peer"] = flags["peer"].split()
            stores.append(cleanup.enter_context(blockd.serve(**flags)))
        run(put, stores[0])
        assert "Oslo" in run(head, stores[1])
        assert "127.78.0.2:7600" in run(peers, stores[0])


def test_every_file_that_the_docs_point_to_exists():
    for page in [*PAGES, *(ROOT / "format-spec").glob("*.md")]:
        links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
        assert [link for link in links if not (page.parent / link).exists()] == [], page
    files = re.findall(
        r"`(\w+/[\w/]+\.(?:rs|py))`", (ROOT / "docs" / "architecture.md").read_text()
    )
    assert files
    assert [it for it in files if not ((ROOT / it).exists() or (ROOT / "src" / it).exists())] == []
