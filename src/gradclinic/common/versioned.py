"""Reads and writes JSON with a version number. It migrates older versions, and refuses newer ones."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gradclinic.common.files import write_atomically
from gradclinic.errors import ClinicError

Fields = dict[str, Any]


class NewerFormat(ClinicError):
    pass


class Format:
    def __init__(self, *migrations: Callable[[Fields], Fields]) -> None:
        """The first migration takes version 1 to 2, and so on."""
        self._migrations, self.version = migrations, len(migrations) + 1

    def stamped(self, fields: Fields) -> Fields:
        return {"version": self.version, **fields}

    def migrated(self, stored: Any, name: object) -> Fields:
        """Returns the fields in the current format, without the version. Raises ValueError if there is no version."""
        version = stored.get("version") if isinstance(stored, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no version")
        if version > self.version:
            raise NewerFormat(f"{name} was written by a newer gradclinic. Upgrade the package.")
        fields = {key: value for key, value in stored.items() if key != "version"}
        for migrate in self._migrations[version - 1 :]:
            fields = migrate(fields)
        return fields

    def read(self, path: Path) -> Fields:
        return self.migrated(json.loads(path.read_bytes()), path)

    def write(self, path: Path, fields: Fields) -> None:
        text = json.dumps(self.stamped(fields), indent=1, ensure_ascii=False) + "\n"
        write_atomically(path, text.encode(errors="backslashreplace").decode())  # a file's name may be no Unicode
