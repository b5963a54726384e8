"""Writes a course and its hub (homes, exchange, settings, password hashes) to one archive, and restores them."""

import json
import tempfile
from pathlib import Path

from gradclinic.errors import ClinicError
from gradclinic.hub import accounts, owner, setup
from gradclinic.hub.state import Hub, Settings, read_settings

GRADEBOOK_COPY, HASHES = ".gradebook-backup.db", "hashes.json"
CHANGED_WHILE_READ = 1  # GNU tar's status; students may be at work


def back_up(hub: Hub, archive: Path) -> None:
    archive = archive.resolve()
    if archive.exists() or archive.is_relative_to(hub.course) or archive.is_relative_to(hub.folder):
        raise ClinicError(f"Will not write to {archive}. Name a new file, outside the course and its hub.")
    ours = set(hub.load().accounts())
    owner.ask(hub.course, "receive")  # an archive cannot keep the times that date a submission
    owner.ask(hub.course, "copy_gradebook", to=GRADEBOOK_COPY)
    hashes = {account: value for account, value in accounts.password_hashes().items() if account in ours}
    (hub.private / HASHES).touch(mode=0o600)
    (hub.private / HASHES).write_text(json.dumps(hashes))
    try:
        with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
            draft, links = Path(scratch) / "archive", Path(scratch)
            draft.touch(mode=0o600)
            (links / "course").symlink_to(hub.course)  # so that the names in the archive are always the same
            (links / "hub").symlink_to(hub.folder)
            left_out = ["exchange/*/inbound/*", "private/jupyterhub.sqlite*", "private/proxy.pid", "homes/*/.cache"]
            accounts.system(
                *("tar", "--create", "--gzip", "--sparse", "--file", draft, "--directory", links),
                *("--anchored", "--no-wildcards-match-slash", *(f"--exclude=hub/./{name}" for name in left_out)),
                *("course/.", "hub/."),
                tolerate=CHANGED_WHILE_READ,
            )
            draft.rename(archive)
    finally:
        (hub.private / HASHES).unlink()
        (hub.course / GRADEBOOK_COPY).unlink()


def restore(hub: Hub, archive: Path) -> Settings:
    if taken := [folder for folder in (hub.course, hub.folder) if folder.exists()]:
        raise ClinicError(f"{taken[0]} exists, and a restore overwrites nothing. Move it away first.")
    hub.course.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=hub.course.parent) as scratch:
        course, folder = Path(scratch) / "course", Path(scratch) / "hub"
        accounts.system("tar", "--extract", "--no-same-owner", "--file", archive.resolve(), "--directory", scratch)
        if not (folder / "private" / HASHES).is_file() or not (course / GRADEBOOK_COPY).is_file():
            raise ClinicError(f"{archive} was not made by `gradclinic hub backup`.")
        settings = read_settings(folder / hub.settings_file.name)
        for account in settings.accounts():
            accounts.exists(hub, account)  # refuses another hub's
        hashes = json.loads((folder / "private" / HASHES).read_bytes())
        (folder / "private" / HASHES).unlink()
        (course / "gradebook.db-journal").unlink(missing_ok=True)
        (course / GRADEBOOK_COPY).replace(course / "gradebook.db")
        for private in (course, folder / "exchange", *(folder / "homes").iterdir()):
            private.chmod(0o700)  # until each is its owner's again
        course.rename(hub.course)
        folder.rename(hub.folder)
    setup.apply(hub, settings, None, hashes)
    return settings
