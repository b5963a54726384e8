import json
from pathlib import Path

import pytest

from gradclinic.common.versioned import Format, NewerFormat

THIRD = Format(lambda fields: {"cm": fields["m"] * 100}, lambda fields: {"mm": fields["cm"] * 10})


@pytest.mark.parametrize("stored", [{"version": 1, "m": 2}, {"version": 2, "cm": 200}, {"version": 3, "mm": 2000}])
def test_every_older_version_is_migrated(stored):
    assert THIRD.migrated(stored, "it") == {"mm": 2000}


def test_a_newer_version_is_refused_by_name():
    THIRD.write(Path("a.json"), {"mm": 1})
    with pytest.raises(NewerFormat, match="a.json was written by a newer"):
        Format().read(Path("a.json"))


@pytest.mark.parametrize("stored", [[], {}, {"version": "1"}, {"version": 0}])
def test_what_has_no_version_is_damaged(stored):
    with pytest.raises(ValueError, match="no version"):
        THIRD.migrated(stored, "it")


def test_any_text_comes_back_as_it_was():
    fields = {"name": "Lệ राम \udcdc"}
    Format().write(Path("a.json"), fields)
    assert Format().read(Path("a.json")) == fields and json.loads(Path("a.json").read_bytes())["version"] == 1
