"""The direction of imports that docs/architecture.md describes."""

import subprocess
import sys
from pathlib import Path


def test_imports_go_one_way():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert result.returncode == 0 and " kept, 0 broken" in result.stdout, result.stdout + result.stderr
