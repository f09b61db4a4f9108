"""Times what the targets leave out: each level, size, shape and interface, beside its best peer.

Usage: sweep.py DIRECTORY PART..., where a part is a module of `sweeps`.
"""

import importlib
import os
import sys
import tempfile

if __name__ == "__main__":
    for part in sys.argv[2:]:
        with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
            before = os.getcwd()
            os.chdir(scratch)
            print(f"# {part}", flush=True)
            importlib.import_module(f"sweeps.{part}").run()
            os.chdir(before)
