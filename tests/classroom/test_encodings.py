"""A roster gives the same students in every encoding that is read without --encoding."""

from pathlib import Path

import pytest

from gradclinic.classroom.lms.roster import read_roster
from gradclinic.errors import ClinicError

UNICODE = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
WESTERN = "José Zoë Müller MÜLLER Muñoz Søren Åsa Inês Jérôme Weiß Ólafur Özil Šimon Sääskilahti Gonçalves Lê".split()  # noqa: SIM905
OTHER = ["王伟", "Иван", "Nguyễn", "محمد", "Łukasz", "Σοφία"]


def assert_reads(names, encoding, mark=""):
    """Alone, and at the end of a long list in plain ASCII, where a detector has least to go by."""
    for others in (0, 300):
        listed = ["Doe"] * others + names
        text = mark + "id,last_name\r\n" + "".join(f"s{number},{name}\r\n" for number, name in enumerate(listed))
        Path("class.csv").write_bytes(text.encode(encoding))
        roster = read_roster(Path("class.csv"))
        assert [student.last_name for student in roster.students.values()] == listed
    return roster.notes[1:]


@pytest.mark.parametrize(
    ("encoding", "mark"), [*((name, "\ufeff") for name in UNICODE), *((n, "") for n in UNICODE[:3])]
)
def test_unicode_is_read_without_a_note(encoding, mark):
    for names in (["Doe"], ["Zoë"], *([name] for name in OTHER), WESTERN + OTHER):
        assert assert_reads(names, encoding, mark) == []


@pytest.mark.parametrize("names", [*([name] for name in WESTERN), ["Zoë", "Inês"], WESTERN], ids="-".join)
def test_windows_text_with_few_accents_is_read_and_one_name_is_shown(names):
    [note] = assert_reads(names, "cp1252")
    assert f"As cp1252 it spells {names[0]!r}" in note


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850"])
def test_mac_and_dos_text(encoding):
    [note] = assert_reads(["José", "Zoë", "Müller", "Muñoz", "François"], encoding)
    assert f"As {encoding} it spells 'José'" in note


@pytest.mark.parametrize(
    ("encoding", "name"), [("cp1250", "Łukasz"), ("shift_jis", "山田"), ("mac_roman", "Åsa"), ("cp850", "Özil")]
)
def test_a_named_encoding_is_used(encoding, name):
    Path("class.csv").write_bytes(f"id,last_name\njd,{name}".encode(encoding))
    roster = read_roster(Path("class.csv"), encoding)
    assert roster.students[2].last_name == name and roster.notes[1:] == []


@pytest.mark.parametrize(("encoding", "message"), [("utf-9", "no encoding 'utf-9'"), ("utf-8", "is not utf-8 text")])
def test_a_wrong_encoding_is_refused(encoding, message):
    Path("class.csv").write_bytes("id,last_name\njd,Zoë".encode("cp1252"))
    with pytest.raises(ClinicError, match=message):
        read_roster(Path("class.csv"), encoding)
