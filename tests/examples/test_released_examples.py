"""The examples of 0.1.0 run unchanged, under the tests that they had then."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ARCHIVE = Path(__file__).parents[1] / "released" / "0.1.0-examples.tar.gz"
REWORDED = [
    ("test_examples.py", '"9 passed, 2 skipped"', '" passed"'),  # the contract suite has grown
    (
        "test_examples.py",
        "[each.read_text() for",
        '[re.sub(r"\\[.*\\] ", "", each.read_text()) for',
    ),
    ("test_oncall.py", "for hook:alerts: waiting -> approved", "approved roll_back"),
    ("test_oncall.py", 'f"slack:{admin.id} in "', '"@admin in "'),
]
"""Where those tests quote what is not promised: a prompt's wording, or a reply's."""


@pytest.mark.timeout(300)
def test_the_first_releases_examples_pass_their_tests(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    for name, old, new in REWORDED:
        file = tmp_path / "tests" / "examples" / name
        file.write_text(file.read_text().replace(old, new))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-n0", "--tb=short"],
        cwd=tmp_path,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
