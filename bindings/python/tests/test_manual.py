import re
from pathlib import Path

from support import run_python

MANUAL = Path(__file__).parents[3] / "docs" / "python.md"


def test_examples_in_the_manual_run(default_daemon, tmp_path, monkeypatch):
    examples = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    assert examples
    monkeypatch.chdir(tmp_path)
    assert run_python("\n".join([*examples, "print('finished')"])).endswith("finished")
