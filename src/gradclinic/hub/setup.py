"""Takes a hub's settings, and makes its folders, accounts and files. It can be stopped, and run again."""

import re
import shutil
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tqdm import tqdm

from gradclinic.errors import ClinicError
from gradclinic.hub import accounts, owner
from gradclinic.hub.state import TEMPLATES, Hub, Settings


@dataclass(frozen=True)
class RosterFile:
    path: Path
    encoding: str | None


def changes(hub: Hub, settings: Settings, roster: RosterFile | None) -> Iterator[str]:
    """Yields a sentence for each change that `apply` will make."""
    before = hub.load() if hub.settings_file.exists() else None
    if not (hub.course / "nbgrader_config.py").exists():
        yield f"Make the course {hub.course}, with one assignment for each lesson."
    if before is None:
        yield f"Make {hub.folder}, for the settings, the secrets, the exchange and the homes."
        yield f"Point the exchange in {hub.course / 'nbgrader_config.py'} to it."
    if roster:
        yield f"Add the students in {roster.path} to the gradebook, or update them."
    if not accounts.exists(hub, settings.grader):
        yield f"Make the Unix account {settings.grader}, for Formgrader."
    yield f"Make {settings.grader} the owner of all in {hub.course}, and close it to others."
    if new := [person for person in settings.roles if not accounts.exists(hub, settings.account(person))]:
        names = ", ".join(new[:8]) + f" and {len(new) - 8} more" * (len(new) > 8)
        yield f"Make a Unix account and a password for each of {len(new)}: {names}."
    for person, role in settings.roles.items():
        if role != (before.roles if before else {}).get(person, "student"):
            yield f"Shut out {person}, keeping their work." if role == "dropped" else f"Admit {person} as {role}."
    for name, value in asdict(settings).items():
        if name not in ("tag", "course_id", "roles") and value != (asdict(before)[name] if before else None):
            yield f"Set {name.replace('_', '-')} to {value}." if value or before else ""


def apply(hub: Hub, settings: Settings, roster: RosterFile | None, hashes: dict[str, str] | None = None) -> None:
    if not (hub.course / "nbgrader_config.py").exists():
        from gradclinic.classroom.setup import create_course

        hub.course.parent.mkdir(parents=True, exist_ok=True)
        create_course(hub.course)
    for folder, mode in ((hub.folder, 0o755), (hub.private, 0o700), (hub.homes, 0o711)):
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(mode)
    if not hub.settings_file.exists():  # saved before each account is made, so that `remove` knows them all
        hub.save(replace(settings, roles={}))
    _provide(hub, settings.grader)
    accounts.hand_over(hub.course, settings.grader, 0o700)
    if not hub.exchange.exists() or hub.exchange.owner() == "root":  # later, submissions must keep their owners
        accounts.hand_over(hub.exchange, settings.grader, 0o755)
    shutil.chown(hub.settings_file, group=settings.grader)

    content = roster.path.read_bytes().hex() if roster else None
    name, encoding = (roster.path.name, roster.encoding) if roster else ("", None)
    settings.course_id = owner.ask(hub.course, "prepare", roster=content, name=name, encoding=encoding)["course_id"]
    if not re.fullmatch(r"\w[\w .-]*", settings.course_id):
        raise ClinicError(f"{settings.course_id!r} cannot name a folder. Change c.CourseDirectory.course_id.")
    hub.save(settings)
    shutil.chown(hub.settings_file, group=settings.grader)

    having_passwords = accounts.password_hashes()
    for person in tqdm(settings.roles, unit=" accounts", delay=2):
        account = settings.account(person)
        _provide(hub, account)
        if account not in having_passwords and account not in (hashes or {}):
            accounts.new_password(hub, person, account)
    accounts.set_hashes({name: value for name, value in (hashes or {}).items() if name in settings.accounts()})
    _write_files(hub)


def _provide(hub: Hub, account: str) -> None:
    home = hub.homes / account
    if not accounts.exists(hub, account):
        accounts.create(hub, account)
    if not home.exists() or home.owner() != account:
        accounts.hand_over(home, account, 0o700)


def _write_files(hub: Hub) -> None:
    if not hub.config.exists():
        hub.config.touch(mode=0o600)  # OAuth's secrets go here
        hub.config.write_bytes((TEMPLATES / hub.config.name).read_bytes())
    command = " ".join(map(_quoted, (sys.executable, "-m", "gradclinic", "hub", "run", str(hub.course))))
    proxy = shutil.which("configurable-http-proxy") or sys.executable
    path = _quoted(f"PATH={Path(proxy).parent}:{accounts.TOOLS_PATH}")
    hub.unit.write_text((TEMPLATES / hub.unit.name).read_text().format(command=command, path=path))


def _quoted(word: str) -> str:
    """Quotes one word for a systemd unit, in which % and $ would be expanded."""
    return '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%").replace("$", "$$"))


def remove(hub: Hub) -> None:
    """Deletes the accounts, and no file."""
    settings = hub.load()
    if accounts.exists(hub, settings.grader) and hub.course.is_dir():
        owner.ask(hub.course, "receive")  # afterwards nothing would say whose a submission is
    for account in filter(lambda account: accounts.exists(hub, account), reversed(settings.accounts())):
        accounts.delete(hub, account)
    shutil.chown(hub.settings_file, group="root")
    for folder in filter(Path.is_dir, (hub.course, hub.exchange)):
        accounts.hand_over(folder, "root", 0o700)
