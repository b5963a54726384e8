"""Takes an instructor's options, and returns the hub's new settings. It refuses those that would be unsafe."""

import hashlib
import ipaddress
from dataclasses import replace
from typing import Any

from gradclinic.classroom.course import is_course
from gradclinic.classroom.lms.roster import MAX_ID_BYTES, SAFE_ID, read_roster
from gradclinic.errors import ClinicError
from gradclinic.hub import owner
from gradclinic.hub.setup import RosterFile
from gradclinic.hub.state import Hub, Role, Settings, login


def changed_settings(
    hub: Hub, values: dict[str, Any], people: dict[Role, list[str]], roster: RosterFile | None
) -> Settings:
    """`values` replace the settings of those names. Somebody who is under several roles in `people` gets the last."""
    if hub.folder.exists() and not hub.settings_file.exists() and not hub.private.exists():
        raise ClinicError(f"{hub.folder} is in the way of the hub's folder. Move it.")
    tag = f"gc{hashlib.sha256(bytes(hub.course)).hexdigest()[:5]}"
    settings = replace(hub.load() if hub.settings_file.exists() else Settings(tag), **values)
    _check_exposure(settings)
    _assign_roles(settings, _students(hub, roster), people)
    return settings


def _check_exposure(settings: Settings) -> None:
    try:
        is_local = ipaddress.ip_address(settings.listen).is_loopback
    except ValueError:
        raise ClinicError(f"--listen takes an IP address, such as 0.0.0.0, and not {settings.listen!r}.") from None
    if not (is_local or settings.tls or settings.behind_proxy):
        raise ClinicError(
            f"On {settings.listen}, passwords would cross the network in the clear. Add --tls CERT KEY, "
            "or --behind-proxy if a front proxy has the certificate."
        )


def _students(hub: Hub, roster: RosterFile | None) -> list[str]:
    students: list[str] = []
    if is_course(hub.course):
        students += owner.ask(hub.course, "describe")["students"]
    elif hub.settings_file.exists() or (hub.course.exists() and any(hub.course.iterdir())):
        raise ClinicError(
            f"{hub.course} is not a course. Name one that `gradclinic course init` made, or a new folder."
        )
    if roster:
        students += [student.id for student in read_roster(roster.path, roster.encoding).students.values()]
    return students


def _assign_roles(settings: Settings, students: list[str], people: dict[Role, list[str]]) -> None:
    known = {login(person): person for person in settings.roles}

    def admit(person: str) -> None:
        if not SAFE_ID.fullmatch(person) or len(person.encode()) > MAX_ID_BYTES:
            raise ClinicError(f"{person!r} cannot be a login. Use letters, digits and . @ _ - only.")
        if (twin := known.setdefault(login(person), person)) != person:
            raise ClinicError(f"{twin!r} and {person!r} would be the same login. Use one spelling.")
        settings.roles.setdefault(person, "student")

    for student in students:
        admit(student)
    for role, names in people.items():
        for name in names:
            person = known.get(login(name), name.strip())
            if (role == "student" and person not in students) or (role == "dropped" and person not in settings.roles):
                raise ClinicError(f"{name!r} is not on the roster. Check the spelling, or add them with --roster.")
            admit(person)
            settings.roles[person] = role
    if not settings.having("instructor"):
        raise ClinicError("A hub needs an instructor. Add --instructor NAME.")
