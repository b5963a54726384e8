from pathlib import Path

from conftest import QUICK


def test_the_quick_subset_names_only_tests_that_exist():
    for entry in QUICK:
        name, _, test = entry.partition("[")[0].partition("::")
        path = Path(__file__).parent / name
        assert path.exists() and (not test or f"def {test}" in path.read_text(encoding="utf-8")), entry
