import zipfile

import pytest

from gradclinic.classroom.reading.files import unpacked


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_damaged_zip_is_an_ordinary_file_however_it_was_packed(tmp_path, method):
    path = tmp_path / "work" / "answers.zip"
    path.parent.mkdir()
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("a.ipynb", str(list(range(500))))
    whole = path.read_bytes()
    path.write_bytes(damaged := whole[:41] + b"\xff" * 30 + whole[71:])
    assert list(unpacked(path.parent)) == [("answers.zip", damaged)]
