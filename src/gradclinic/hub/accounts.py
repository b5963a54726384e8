"""Creates and deletes a hub's Unix accounts, and sets their passwords, with the system's own tools."""

import csv
import os
import pwd
import secrets
import subprocess
from pathlib import Path

from gradclinic.errors import ClinicError
from gradclinic.hub.state import Hub

TOOLS_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
UNMISTAKABLE = "abcdefghjkmnpqrstuvwxyz23456789"


def system(*command: str | Path, text: str = "", tolerate: int = 0) -> None:
    environment = {"PATH": TOOLS_PATH, "LC_ALL": "C"}
    result = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", env=environment)
    if result.returncode not in (0, tolerate):
        raise ClinicError(f"`{command[0]}` failed: {' '.join(result.stderr.split())[:400]}")


def exists(hub: Hub, account: str) -> bool:
    """Tells whether the account exists. Raises if it has another home, since it is then somebody else's."""
    try:
        home = Path(pwd.getpwnam(account).pw_dir)
    except KeyError:
        return False
    if home != hub.homes / account:
        raise ClinicError(
            f"The account {account} belongs to {home.parents[1]}. Run `gradclinic hub remove` for that hub."
        )
    return True


def create(hub: Hub, account: str) -> None:
    """Creates an account without a login shell, so that its password opens the Hub but no shell over SSH."""
    system("useradd", "--user-group", "--no-create-home", "-d", hub.homes / account, "-s", "/bin/false", account)


def hand_over(folder: Path, account: str, mode: int) -> None:
    folder.mkdir(mode=0o700, exist_ok=True)
    system("chown", "--recursive", "--no-dereference", f"{account}:", folder)
    folder.chmod(mode)


def delete(hub: Hub, account: str) -> None:
    """Deletes an account, and gives its files to root. Else the next account with this number would own them."""
    system("userdel", account)
    hand_over(hub.homes / account, "root", 0o700)


def password_hashes() -> dict[str, str]:
    """Returns the password's hash for each account that has one."""
    rows = (line.split(":") for line in Path("/etc/shadow").read_text().splitlines())
    return {row[0]: row[1] for row in rows if len(row) > 1 and row[1].startswith("$")}


def set_hashes(hashes: dict[str, str]) -> None:
    system("chpasswd", "--encrypted", text="".join(f"{account}:{value}\n" for account, value in hashes.items()))


def new_password(hub: Hub, person: str, account: str) -> str:
    password = "-".join("".join(secrets.choice(UNMISTAKABLE) for _ in range(4)) for _ in range(4))  # 79 bits
    hub.passwords.touch(mode=0o600)
    with hub.passwords.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.reader(file) if row[:1] not in ([person], ["id"], [])]
    draft = hub.passwords.with_suffix(".draft")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["id", "password"], *rows, [person, password]])
    draft.replace(hub.passwords)  # first, so that no password is ever set and unknown
    system("chpasswd", text=f"{account}:{password}\n")
    return password
