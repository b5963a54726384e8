"""Takes a course's folder, and gives its hub's paths and settings. For /srv/ml101, they are in /srv/ml101-hub."""

import hashlib
import os
import re
import unicodedata
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from gradclinic.common.versioned import Format
from gradclinic.content import packaged_root
from gradclinic.errors import ClinicError

FORMAT = Format()
TEMPLATES = packaged_root() / "course" / "hub"

Role = Literal["student", "assistant", "instructor", "dropped"]


@dataclass
class Settings:
    tag: str  # starts the name of each of this hub's Unix accounts
    course_id: str = ""
    roles: dict[str, Role] = field(default_factory=dict)  # by the roster's id
    listen: str = "127.0.0.1"
    port: int = 8000
    tls: list[str] = field(default_factory=list)  # the certificate and its key
    behind_proxy: bool = False
    memory_mb: int = 2048
    threads: int = 1
    idle_minutes: float = 60

    @property
    def grader(self) -> str:
        """Returns the account that owns the course and runs Formgrader."""
        return f"{self.tag}-grader"

    def account(self, person: str) -> str:
        """Returns a person's Unix account. It is not their id, which could be `root`, too long, or not legal."""
        letters = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", login(person)))
        return f"{self.tag}-{letters[:16]}-{hashlib.sha256(login(person).encode()).hexdigest()[:6]}"

    def accounts(self) -> list[str]:
        return [self.grader, *map(self.account, self.roles)]

    def having(self, *roles: Role) -> list[str]:
        return [person for person, role in self.roles.items() if role in roles]

    def find(self, name: str) -> str | None:
        return next((person for person in self.roles if login(person) == login(name)), None)

    @property
    def address(self) -> str:
        host = f"[{self.listen}]" if ":" in self.listen else self.listen
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"


def login(person: str) -> str:
    """Returns JupyterHub's name for a person."""
    return unicodedata.normalize("NFC", person.strip().lower())


class Hub:
    def __init__(self, course: Path) -> None:
        self.course = course.expanduser().resolve()
        if not self.course.name or re.search(r"[:\x00-\x1f]", str(self.course)):
            raise ClinicError(f"{str(self.course)!r} cannot hold a Unix account's home. Choose another folder.")
        self.folder = self.course.with_name(f"{self.course.name}-hub")
        self.settings_file = self.folder / "hub.json"
        self.config = self.folder / "jupyterhub_config.py"
        self.unit = self.folder / "gradclinic-hub.service"
        self.exchange = self.folder / "exchange"
        self.homes = self.folder / "homes"
        self.private = self.folder / "private"
        self.passwords = self.private / "passwords.csv"
        self.lock = self.private / "running.lock"

    def load(self) -> Settings:
        if not self.settings_file.exists():
            raise ClinicError(f"{self.course} has no hub. Run `gradclinic hub setup` first.")
        return read_settings(self.settings_file)

    def save(self, settings: Settings) -> None:
        """Writes the settings. They include the roster, so only root and the grader may read the file."""
        previous = os.umask(0o027)
        try:
            FORMAT.write(self.settings_file, asdict(settings))
        finally:
            os.umask(previous)


def read_settings(path: Path) -> Settings:
    try:
        return Settings(**FORMAT.read(path))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ClinicError(f"{path} is damaged ({error}). Fix it, or restore a backup.") from error
