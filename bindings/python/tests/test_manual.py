import re
from pathlib import Path

import pytest
from support import run_python

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.parametrize("page", ["python.md", "datasets.md", "cached.md"])
def test_examples_in_the_manual_run(page, default_daemon, tmp_path, monkeypatch):
    examples = re.findall(
        r"^```python\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE
    )
    assert examples
    monkeypatch.chdir(tmp_path)
    assert run_python("\n".join([*examples, "print('finished')"])).endswith("finished")
