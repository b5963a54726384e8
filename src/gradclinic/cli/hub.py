"""The commands under `gradclinic hub`. Each imports for itself what is heavy, or works only on Linux."""

import argparse
import os
import shlex
import signal
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from gradclinic.cli.options import Command, declare, number
from gradclinic.errors import ClinicError
from gradclinic.hub.state import Hub, Role, Settings


def add_commands(commands: Any) -> None:
    summaries: dict[Command, str] = {
        setup: "make or change a course's hub; run it again to add students",
        run: "run the hub, until Ctrl-C",
        check: "name each missing prerequisite, with its remedy",
        password: "give somebody a new password",
        backup: "write the course, the homes and the logins to one archive",
        restore: "make the course and its hub again from an archive",
        remove: "delete the hub's Unix accounts; every file is kept",
    }
    sub = {job: declare(commands, job, text) for job, text in summaries.items()}
    for job, command in sub.items():
        command.set_defaults(run=job if sys.platform == "linux" else _refuse)
        command.add_argument("course", type=Path, metavar="COURSE", nargs="?" if job is check else None)
    sub[password].add_argument("name", metavar="NAME")
    for job in (backup, restore):
        sub[job].add_argument("archive", type=Path, metavar="ARCHIVE", help="a .tar.gz file")
    for job in (setup, restore, remove):
        sub[job].add_argument("--yes", action="store_true", help="do not ask first")
        sub[job].add_argument("--dry-run", action="store_true", help="only say what would change")

    add = sub[setup].add_argument
    add("--roster", type=Path, metavar="FILE", help="as for `gradclinic course roster`")
    add("--encoding", help="of the roster, if it is neither Unicode nor Western")
    person: dict[str, Any] = {"action": "append", "default": [], "metavar": "NAME"}
    add("--instructor", **person, help="uses Formgrader, and can stop students' servers")
    add("--assistant", **person, help="uses Formgrader")
    add("--drop", dest="dropped", **person, help="can no longer log in; their work and marks are kept")
    add("--student", **person, help="is a student again")
    add("--port", type=number(1, 65535), help="default: 8000")
    add("--listen", metavar="IP", help="default: 127.0.0.1; any other needs --tls or --behind-proxy")
    # Not resolved: a renewal of the certificate replaces a link.
    add("--tls", nargs=2, type=lambda path: str(Path(path).absolute()), metavar=("CERT", "KEY"))
    add("--no-tls", dest="tls", action="store_const", const=[])
    add("--behind-proxy", action=argparse.BooleanOptionalAction, help="another machine has the certificate")
    add("--memory-mb", type=number(1024, 2**22), metavar="N", help="for each process of a student (default: 2048)")
    add("--threads", type=number(1, 256), metavar="N", help="for each student's torch (default: 1)")
    add("--idle-minutes", type=number(1, 10**6), metavar="N", help="before a server is stopped (default: 60)")
    add("--run", dest="then_run", action="store_true", help="then run the hub")


def setup(arguments: argparse.Namespace) -> int:
    from gradclinic.hub import prerequisites
    from gradclinic.hub.changes import changed_settings
    from gradclinic.hub.setup import RosterFile, apply, changes

    hub = Hub(arguments.course)
    prerequisites.require(prerequisites.missing(hub))
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    values = {field.name: given[field.name] for field in fields(Settings) if field.name in given}
    roster = RosterFile(arguments.roster, arguments.encoding) if arguments.roster else None
    settings = changed_settings(hub, values, {role: given[role] for role in get_args(Role)}, roster)
    if not _agreed(arguments, *filter(None, changes(hub, settings, roster))):
        return 0
    apply(hub, settings, roster)
    print(f"The hub is set up. The first passwords are in {hub.passwords}: give each person their own.")
    for problem in prerequisites.missing_for_grading():
        print(problem, file=sys.stderr)
    if prerequisites.is_running(hub):
        print("It is running with the old settings. Restart it to apply the new ones.")
    elif arguments.then_run:
        return run(arguments)
    else:
        print(f"Start it with: gradclinic hub run {shlex.quote(str(hub.course))}")
    return 0


def run(arguments: argparse.Namespace) -> int:
    import fcntl

    from gradclinic.hub import prerequisites

    hub = Hub(arguments.course)
    prerequisites.require(prerequisites.missing(hub))
    prerequisites.require(prerequisites.missing_to_run(hub))
    _require_stopped(hub)
    lock = os.open(hub.lock, os.O_WRONLY | os.O_CREAT, 0o600)
    fcntl.lockf(lock, fcntl.LOCK_EX)
    os.set_inheritable(lock, True)  # JupyterHub, which takes this process over, holds it until it ends
    print(f"The hub is starting at {hub.load().address}")
    os.chdir(hub.private)
    os.umask(0o022)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's `&` ignores it, and the Hub stops its servers with it
    command = [sys.executable, "-I", "-m", "gradclinic.hub.app", "--config", str(hub.config)]
    os.execve(sys.executable, command, os.environ | {"PATH": prerequisites.search_path()})


def check(arguments: argparse.Namespace) -> int:
    from gradclinic.hub import prerequisites

    hub = Hub(arguments.course) if arguments.course else None
    problems = [*prerequisites.missing(hub), *prerequisites.missing_for_grading()]
    if hub and os.geteuid() == 0 and hub.settings_file.exists():
        problems += prerequisites.missing_to_run(hub)
    print("\n".join(f"✘ {problem}" for problem in problems) or "✔ Nothing is missing.")
    return int(bool(problems))


def password(arguments: argparse.Namespace) -> int:
    from gradclinic.hub import accounts

    hub = _as_root(arguments)
    settings = hub.load()
    person = settings.find(arguments.name)
    if person is None or not accounts.exists(hub, settings.account(person)):
        raise ClinicError(f"{arguments.name!r} has no account. Check the spelling, or run `gradclinic hub setup`.")
    print(f"{person}'s new password is {accounts.new_password(hub, person, settings.account(person))}")
    return 0


def backup(arguments: argparse.Namespace) -> int:
    from gradclinic.hub.backup import back_up

    back_up(_as_root(arguments), arguments.archive)
    print(f"Wrote {arguments.archive}. It holds marks and passwords: keep it private, and on another machine.")
    return 0


def restore(arguments: argparse.Namespace) -> int:
    from gradclinic.hub import backup, prerequisites

    hub = Hub(arguments.course)
    prerequisites.require(prerequisites.missing(hub))
    unpack = f"Unpack {arguments.archive} into {hub.course} and {hub.folder}."
    if _agreed(arguments, unpack, "Make its Unix accounts, with the passwords that they had."):
        print(f"Restored the course and {len(backup.restore(hub, arguments.archive).roles)} people's homes.")
    return 0


def remove(arguments: argparse.Namespace) -> int:
    from gradclinic.hub import setup

    hub = _as_root(arguments)
    settings = hub.load()
    _require_stopped(hub)
    delete = f"Delete the {len(settings.accounts())} Unix accounts named {settings.tag}-*, and their passwords."
    if _agreed(arguments, delete, f"Keep all in {hub.course} and {hub.folder}, with root as its owner."):
        setup.remove(hub)
        print("The accounts are deleted. `gradclinic hub setup` would make them again.")
    return 0


def _refuse(arguments: argparse.Namespace) -> int:
    raise ClinicError("A hub needs a Linux server.")


def _as_root(arguments: argparse.Namespace) -> Hub:
    if os.geteuid() != 0:
        raise ClinicError("Only root can do that. Run it with sudo.")
    return Hub(arguments.course)


def _require_stopped(hub: Hub) -> None:
    from gradclinic.hub.prerequisites import is_running

    if is_running(hub):
        raise ClinicError(f"The hub of {hub.course} is running. Stop it first.")


def _agreed(arguments: argparse.Namespace, *changes: str) -> bool:
    print("This will:", *changes, sep="\n  - ")
    if arguments.dry_run or arguments.yes:
        return not arguments.dry_run
    try:
        if input("Go on? [y/N] ").strip().lower() in ("y", "yes"):
            return True
    except EOFError:
        print()
    raise ClinicError("Nothing was changed. Answer y, or add --yes.")
