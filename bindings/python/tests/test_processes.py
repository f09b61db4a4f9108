import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from support import run_python

import blockd

GIB = 1 << 30


def test_sixteen_workers_share_one_copy_of_a_table():
    rows = 1 << 14
    text = pa.array([f"{row:0508}" for row in range(rows)])
    vectors = pa.FixedSizeListArray.from_arrays(np.arange(rows * 128, dtype="f4"), 128)
    table = pa.Table.from_batches([pa.record_batch({"text": text, "vector": vectors})] * 64)
    assert table.nbytes >= GIB
    with blockd.serve(memory="1200MiB") as store:
        store.put("table", table, "MEMORY_ONLY")
        program = [sys.executable, Path(__file__).with_name("workers.py"), store.socket]
        growth = int(subprocess.check_output(program, timeout=120))
    print(f"summed PSS grew by {growth / GIB:.3f} GiB")
    assert 0.9 * GIB < growth < 1.1 * GIB


def test_parent_and_forked_child_use_one_store_and_keep_their_views():
    code = """
        import blockd, numpy as np, os, sys
        with blockd.serve() as store:
            store.put("array", np.ones(100_000), "MEMORY_ONLY")
            held = store.get("array")
            child = os.fork()
            if child:
                del held
                for _ in range(4):
                    store.put("array", np.zeros(100_000), "MEMORY_ONLY")
                store.put("replaced", b"")
            for n in range(200):
                store.put(f"own/{child}", str(n))
                assert store.get(f"own/{child}") == str(n)
            if not child:
                store.get("replaced", timeout=60)
                store.put("sum", str(held.sum()))
                sys.exit()
            print(os.waitpid(child, 0)[1], store.get("sum"))
    """
    assert run_python(code) == "0 100000.0"


def test_hundred_thousand_views_are_held_with_1024_descriptors(store):
    store.put("array", np.arange(8200), "MEMORY_ONLY")
    code = """
        import blockd, resource, sys
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        store = blockd.connect(sys.argv[1])
        views = [store.get("array") for _ in range(100_000)]
        print(sum(view[1] for view in views))
    """
    assert run_python(code, store.socket) == "100000"


def test_32_processes_racing_to_connect_start_one_daemon(default_daemon):
    code = """
        import blockd, multiprocessing
        context = multiprocessing.get_context("fork")
        start = context.Barrier(32)

        def race(n):
            start.wait(60)
            store = blockd.connect()
            store.put(str(n), b"")
            return store.pid

        with context.Pool(32) as pool:
            print(len(set(pool.map(race, range(32), chunksize=1))))
    """
    assert run_python(code) == "1"
    assert len(blockd.connect(default_daemon).list()) == 32
