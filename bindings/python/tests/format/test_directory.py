import subprocess

import numpy as np
import pandas as pd
import pytest
from support import BLOCKCTL, assert_same

import blockd

from .directory import ARCHIVE, LEVELS, ROWS, values


def test_the_golden_data_directory_opens_whole_wherever_it_is_moved(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    subprocess.run(
        ["tar", "--extract", "--no-same-owner", "--file", ARCHIVE], cwd=first, check=True
    )
    for directory in (first, second):
        first.rename(directory)
        with blockd.serve(directory) as store:
            for level in LEVELS:
                for name, value in values().items():
                    assert str(store.info(f"{level}/{name}").level) == level
                    got = store.get(f"{level}/{name}", allow_pickle=True)
                    if name == "pandas":
                        # It was put by pandas 3, where these are the defaults.
                        value["at"] = value["at"].dt.as_unit("us")
                        value.columns = value.columns.astype(
                            pd.StringDtype("pyarrow", na_value=np.nan)
                        )
                    assert_same(got, value)
            with pytest.raises(blockd.Lost):
                store.get("lost")
            assert [name in store for name in ("expiring", "deleted")] == [True, False]
            assert store.info("expiring").expires_ms > store.info("expiring").created_ms
            assert store.dataset("persisted").collect() == ROWS
            assert store.dataset("checkpointed").collect() == ROWS
            assert store.dataset("checkpointed").meta == {"step": 7}
            subprocess.run([BLOCKCTL, "--socket", store.socket, "verify"], check=True)
