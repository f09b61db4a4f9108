"""Each kind of change, with a new interpreter before it and another after it."""

# Each case is a small program, which reads best in one piece.
# ruff: noqa: E501

import os
import sqlite3
import subprocess
import sys
import textwrap

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import run_python

PRELUDE = """\
import os, sys, blockd
store = blockd.connect(sys.argv[1])
sys.path += [os.path.join(os.path.dirname(__file__), "site-packages")]
ran = []
"""


def run(store, directory, cases, seed=0, cwd=None, env=None):
    """Runs each case as a module with a cached `f`. Returns whether it ran, and what it gave."""
    for name, source in cases.items():
        (directory / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source))
    (directory / "main.py").write_text(
        f"for case in map(__import__, {list(cases)}):\n"
        "    result = case.f(*getattr(case, 'args', ()))\n"
        "    print((bool(case.ran), result))\n"
    )
    command = [
        sys.executable,
        "-B",
        "-W",
        "error::RuntimeWarning",
        directory / "main.py",
        store.socket,
    ]
    env = {**os.environ, "PYTHONHASHSEED": str(seed), **(env or {})}
    done = subprocess.run(
        command, cwd=cwd or directory, env=env, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return dict(zip(cases, map(eval, done.stdout.splitlines()), strict=True))


def case(result, before="", body="pass", decorator="@store.cached", parameters=""):
    function = (
        f"{decorator}\ndef f({parameters}):\n    ran.append(1)\n    {body}\n    return {result}"
    )
    return f"{textwrap.dedent(before)}\n{function}\n"


# Each gives the number that takes the place of `N_`.
EDITS = {
    "body": case("N_"),
    "default": case("x", parameters="x=N_"),
    "helper": case("g()", "def h(): return N_\ndef g(): return h()"),
    "helper_default": case("g()", "def g(x=N_): return x"),
    "constant": case("K", "K = N_"),
    "nested_value": case("K['a'][0]", "K = {'a': [N_]}"),
    "closure": case("g()", "def make(k): return lambda: k\ng = make(N_)"),
    "comprehension": case("[K for _ in 'a'][0]", "K = N_"),
    "method": case("A().m()", "class A:\n  def m(self): return N_"),
    "base_class": case("B().m", "class A:\n  m = property(lambda s: N_)\nclass B(A): pass"),
    "class_attribute": case("A.k", "class A: k = 0\nA.k = N_"),
    "augmented": case("vars(A())['k']", "class A:\n  k = N_\n  def __init__(s): s.k *= 1"),
    "function_attribute": case("g.k", "def g(): pass\ng.k = N_"),
    "instance": case("a.k", "import dataclasses as d\n@d.dataclass\nclass A: k: int\na = A(N_)"),
    "enum_value": case("E.A.value", "import enum\nclass E(enum.Enum): A = N_"),
    "argument_class": case(
        "a.m()", "class A:\n  def m(s): return N_\nargs = [A()]", parameters="a"
    ),
    "argument_function": case("g()", "args = [lambda: N_]", parameters="g"),
    "decorator": case("g()", "def d(g): return lambda: g() * N_\n@d\ndef g(): return 1"),
    "lru_helper": case("g()", "import functools\n@functools.cache\ndef g(): return N_"),
    "partial_helper": case("g()", "import functools\ng = functools.partial(int, N_)"),
    "dispatch": case(
        "g(0)",
        "import functools\ng = functools.singledispatch(lambda x: 0)\ng.register(int, lambda x: N_)",
    ),
    "inner_cached": case("g()", "@store.cached\ndef g(): return N_"),
    "evaluated": case("eval('K')", "K = N_"),
    "evaluated_argument": case("eval(x)", "K = N_\nargs = ['K']", parameters="x"),
    "this_module": case("getattr(sys.modules[__name__], '_g')()", "def _g(): return N_"),
    "special_method": case("A()()", "class A:\n  @store.cached\n  def __call__(s): return N_"),
    "named_exit": case("A.exit", "class A: exit = N_"),
    "added_to": case("A.k.add(0)", "class B(int): add = int.__add__\nclass A: k = B(N_)"),
    "future": case(
        "F.result()", "import concurrent.futures as c\nF = c.Future()\nF.set_result(N_)"
    ),
    "server": case("C.port", "import fixed\nC = fixed.Client()\nC.port = N_"),
    "command_line": case(
        "int(P.parse_args().k[-1])",
        "import argparse\nP = argparse.ArgumentParser()\nP.add_argument('k', nargs='*')\nsys.argv += ['N_']",
    ),
    "unpickled": case("pickle.loads(b'cpickled\\nA\\n)R.').m()", "import pickle, pickled"),
    "settings": case(
        "int(dict(os.environ._data)[b'K'])",
        "class S:\n  k: int\n  model_config = {'env_prefix': ''}",
        "S()",
    ),
    "module_attribute": case("other.K", "import other"),
    "module_getattr": case("getattr(other, 'K')", "import other"),
    "lazy_import": case("lazy.g()", body="import lazy"),
    "lazy_from": case("g()", body="from lazy import g"),
    "imported_by_name": case("importlib.import_module('other').K", "import importlib"),
    "package": case("thing.k()", "import thing"),
    "lazy_package": case("k()", body="from thing import k"),
    "requirement": case("user.k()", "import user"),
    "environment": case("int(os.getenv('K'))"),
    "name": case("store.get('k')"),
    "name_list": case("len(store.list('n/'))"),
    "version": case("N_", decorator="@store.cached(version=N_)"),
    "version_closure": case(
        "g()", "def m(k): return store.cached(version=1)(lambda: k)\ng = m(N_)"
    ),
    "probe": case(
        "secret()",
        "from thing import secret",
        decorator="@store.cached(depends_on=secret, version=1)",
    ),
    "inner_probe": case(
        "g('a')",
        "from fixed import secret\n@store.cached(depends_on=lambda x: secret())\ndef g(x): return secret()",
    ),
}

HARMLESS = {
    "comments": (
        case("g()", "def g(): return 1"),
        case("g()", "\n\n# Hi\ndef g():\n  'Doc'\n  return (\n1)"),
    ),
    "unrelated": (
        case("K", "K = 1\ndef h(): return 1"),
        case("K", "K = 1\nJ = 2\ndef h(): return 2"),
    ),
    "versioned": (
        case(1, decorator="@store.cached(version=1)"),
        case(2, decorator="@store.cached(version=1)"),
    ),
    "ignored": tuple(
        case(1, f"args = [{n}]", "pass", "@store.cached(ignore=['x'])", "x") for n in (1, 2)
    ),
    "explicit_default": (case("x", parameters="x=1"), case("x", "args = [1]", parameters="x=1")),
    "hash_seed": (
        case("len(x) + ('a' in {'a', 'b', 'c'})", "args = [{*'abcdef', ('g', 1)}]", parameters="x"),
    )
    * 2,
    "handles": (
        case(
            1,
            "import logging, threading\nL = threading.Lock(), logging.getLogger()",
            "L[0].locked()",
        ),
    )
    * 2,
    "memo": (case("g()", "M = {}\ndef g():\n  if 1 not in M: M[1] = 1\n  return M[1]"),) * 2,
    "classes": (
        case(
            "A(1).k + P(1).k + E.A.value",
            """
            import abc, dataclasses, enum, typing
            @dataclasses.dataclass
            class A(abc.ABC): k: int = dataclasses.field(default_factory=int)
            class P(typing.NamedTuple): k: int
            class E(enum.IntFlag): A = 1
            """,
        ),
    )
    * 2,
    "library_import": (case("len(json.dumps(1))", body="import json, sqlite3"),) * 2,
    "scratch_file": (
        case(
            "n",
            "import tempfile",
            "with tempfile.TemporaryDirectory() as d: n = open(d + '/a', 'w').write('a'); open(d + '/a').read()",
        ),
    )
    * 2,
}


def install(site, name, version, source, requires=""):
    for old in site.glob(f"{name}-*"):
        old.rename(site / f"{name}-{version}.dist-info")
    (site / f"{name}-{version}.dist-info").mkdir(parents=True, exist_ok=True)
    (site / f"{name}-{version}.dist-info/METADATA").write_text(f"Name: {name}\n{requires}")
    (site / f"{name}.py").write_text(source)


@pytest.fixture(scope="module")
def edited(shared_store, tmp_path_factory):
    """The outcomes at first, with no edit, and after the edits."""
    directory, outcomes = tmp_path_factory.mktemp("edits"), []
    site, secret = (
        directory / "site-packages",
        "import os\nV = int(os.environ['K'])\ndef secret(): return V\n",
    )
    for seed, n in enumerate([1, 1, 2]):
        if seed != 1:
            (directory / "other.py").write_text(f"K = {n}")
            (directory / "lazy.py").write_text(f"def g(): return {n}")
            install(site, "thing", n, f"{secret}def k(): return {n}")
            install(site, "user", 1, "from thing import k", "Requires-Dist: thing>=1")
            (directory / "pickled.py").write_text(f"class A:\n  def m(s): return {n}")
            install(site, "fixed", 1, f"{secret}class Client: pass")
            shared_store.put_many({"k": n, f"n/{n}": b""})
        cases = {f"edit_{name}": text.replace("N_", str(n)) for name, text in EDITS.items()}
        cases |= {f"same_{name}": texts[n - 1] for name, texts in HARMLESS.items()}
        outcomes.append(
            run(shared_store, directory, cases, seed, env={"K": str(n), "J": str(seed)})
        )
    shared_store.delete(*shared_store.list())
    return outcomes


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_a_rerun(edited, name):
    assert [outcome[f"edit_{name}"] for outcome in edited] == [(True, 1), (False, 1), (True, 2)]


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_edit_is_a_hit(edited, name):
    first, *later = (outcome[f"same_{name}"] for outcome in edited)
    assert first[0]
    assert later == [(False, first[1])] * 2


READS = {
    "open": "int(open('data/a.txt').read())",
    "pathlib": "int(pathlib.Path('data/a.txt').resolve().read_text())",
    "mmap": "int(mmap.mmap((h := open('data/a.txt')).fileno(), 0, prot=mmap.PROT_READ)[:])",
    "thread": "int(concurrent.futures.ThreadPoolExecutor().submit(open, 'data/a.txt').result().read())",
    "link": "int(open(os.path.realpath('current/a.txt')).read())",
    "absent": "1 + os.path.exists('data/new.txt')",
    "glob": "len(glob.glob('data/parts/*.parquet'))",
    "sqlite3": "sqlite3.connect('data/a.db').execute('select k from t').fetchall()[0][0]",
    "numpy_load": "numpy.load('data/a.npy')[0]",
    "numpy_memmap": "numpy.load('data/a.npy', mmap_mode='r')[0]",
    "numpy_text": "numpy.loadtxt('data/a.txt')",
    "pandas_csv": "pandas.read_csv('data/a.csv').k[0]",
    "pandas_parquet": "pandas.read_parquet('data/a.parquet').k[0]",
    "polars_csv": "polars.read_csv('data/a.csv').item()",
    "polars_parquet": "polars.read_parquet('data/a.parquet').item()",
    "polars_lazy": "polars.scan_parquet('data/a.parquet').collect().item()",
    "polars_glob": "polars.scan_parquet('data/parts/*.parquet').collect().height",
    "pyarrow_parquet": "pyarrow.parquet.read_table('data/a.parquet')[0][0].as_py()",
    "pyarrow_mapped": "pyarrow.ipc.open_file(pyarrow.memory_map('data/a.arrow')).read_all()[0][0].as_py()",
    "pyarrow_dataset": "pyarrow.dataset.dataset('data/parts').count_rows()",
    "duckdb_parquet": "duckdb.sql(\"from 'data/a.parquet'\").fetchall()[0][0]",
    "duckdb_csv": "duckdb.sql(\"from 'data/a.csv'\").fetchall()[0][0]",
    "duckdb_glob": "len(duckdb.sql(\"from 'data/parts/*.parquet'\").fetchall())",
    "blockd_parquet": "store.read_parquet('data/parts').count()",
}


def reading(expression):
    """The library is first loaded in the middle of the call."""
    modules = "pathlib mmap concurrent.futures glob sqlite3 numpy pandas polars duckdb pyarrow"
    modules += " pyarrow.parquet pyarrow.dataset"
    used = [name for name in modules.split() if f"{name}." in expression]
    return case(f"int({expression})", body=f"import {', '.join(['os', *used])}")


FILES = {name: reading(expression) for name, expression in READS.items()} | {
    "inner_hit": case("g()", "@store.cached\ndef g(): return int(open('data/a.txt').read())\ng()"),
    "inner_on_thread": case(
        "ThreadPoolExecutor().submit(g).result()",
        "from concurrent.futures import ThreadPoolExecutor\n"
        "@store.cached\ndef g(): return int(open('data/a.txt').read())\ng()",
    ),
    "memoised": case(
        "os.getcwd() and g()",
        "import functools\n@functools.cache\ndef g(): return int(open('data/a.txt').read())\ng()",
    ),
    "subprocess": case(
        "int(subprocess.check_output(['cat', 'data/a.txt']))",
        "import subprocess",
        decorator="@store.cached(depends_on='data/a.t*')",
    ),
}


def write_data(root, k):

    data, table = root / "data", pa.table({"k": [k]})
    (data / "parts").mkdir(parents=True, exist_ok=True)
    (data / "a.txt").write_text(str(k))
    np.save(data / "a.npy", [k])
    pyarrow.csv.write_csv(table, data / "a.csv")
    pyarrow.feather.write_feather(table, data / "a.arrow")
    for name in "a", *(f"parts/{n + 1}" for n in range(k)):
        if name == "a" or not (data / f"{name}.parquet").exists():
            pq.write_table(table, data / f"{name}.parquet")
    database = sqlite3.connect(data / "a.db")
    database.executescript(f"drop table if exists t; create table t as select {k} as k")
    database.close()
    (root / f"v{k}").mkdir()
    (root / f"v{k}/a.txt").write_text(str(k))
    (root / "current").unlink(missing_ok=True)
    (root / "current").symlink_to(f"v{k}")
    if k > 1:
        (data / "new.txt").touch()


@pytest.fixture(scope="module")
def rewritten(shared_store, tmp_path_factory):
    """The outcomes at first, after a touch, after a rewrite, and from another directory."""
    code, here, there = (tmp_path_factory.mktemp(name) for name in ("code", "here", "there"))
    cases = {f"read_{name}": text for name, text in FILES.items()}
    write_data(here, 1)
    write_data(there, 1)
    outcomes = [run(shared_store, code, cases, cwd=here)]
    for name in "a.txt", "a.npy", "a.parquet":
        (here / "data" / name).touch()
    (code / "unrelated.txt").touch()
    outcomes.append(run(shared_store, code, cases, cwd=here))
    write_data(here, 2)
    return [*outcomes, *(run(shared_store, code, cases, cwd=cwd) for cwd in (here, there))]


@pytest.mark.parametrize("name", FILES)
def test_a_changed_file_is_a_rerun_and_a_touched_one_is_not(rewritten, name):
    outcomes = [outcome[f"read_{name}"] for outcome in rewritten]
    assert outcomes == [(True, 1), (False, 1), (True, 2), (True, 1)]


def test_scripts_of_one_name_and_version_do_not_share_results(store, tmp_path):
    for n in 1, 2:
        (tmp_path / str(n)).mkdir()
        cases = {"script": case(n, decorator="@store.cached(version=1)")}
        assert run(store, tmp_path / str(n), cases) == {"script": (True, n)}


@pytest.mark.parametrize(("method", "workers"), [("fork", 32), ("spawn", 4)])
def test_a_pool_of_workers_computes_once(store, tmp_path, method, workers):
    (script := tmp_path / f"{method}ed.py").write_text(
        PRELUDE
        + textwrap.dedent("""
        import multiprocessing, time
        class Answer(int): pass
        @store.cached
        def f(_):
            os.write(1, b"ran ")
            time.sleep(0.3)
            return Answer(os.getpid())
        if __name__ == "__main__":
            with multiprocessing.get_context(sys.argv[2]).Pool(int(sys.argv[3])) as pool:
                print(len({*pool.map(f, [0] * int(sys.argv[3]), 1), f(0)}))
        """)
    )
    assert (
        subprocess.check_output([sys.executable, script, store.socket, method, str(workers)])
        == b"ran 1\n"
    )


def test_cells_of_a_real_kernel(store, tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    for variable in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "a.txt").write_text("1")
    start = f"import blockd\nstore = blockd.connect({store.socket!r})"
    function = "@store.cached\ndef f():\n    print('ran', end=' ')\n    return g() * int(open('a.txt').read())"
    call = "print(f())"

    def session(*cells):
        manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
        manager.start_kernel(cwd=tmp_path)
        client, printed = manager.client(), []
        try:
            client.start_channels()
            client.wait_for_ready(120)
            for cell in cells:
                hook = lambda message: printed.append(message["content"].get("text", ""))  # noqa: E731
                reply = client.execute_interactive(cell, timeout=120, output_hook=hook)["content"]
                assert reply["status"] == "ok", reply
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
        return "".join(printed).splitlines()

    helper, edited_helper = "def g(): return 1", "def g(): return 2"
    assert session(start, helper, function, call, function, call) == ["ran 1", "1"]
    rewrite = "_ = open('a.txt', 'w').write('5')"
    cells = "1", start, function, helper, call, edited_helper, call, rewrite, call
    assert session(*cells) == ["1", "ran 2", "ran 10"]


def test_importing_blockd_does_not_load_the_cache():
    assert run_python("import blockd, sys; print('blockd._cached' in sys.modules)") == "False"
