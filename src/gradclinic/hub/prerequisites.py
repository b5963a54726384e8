"""Checks the machine for what a hub needs, and yields a sentence with the remedy for each thing that is missing."""

import fcntl
import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from gradclinic.errors import ClinicError
from gradclinic.hub import accounts
from gradclinic.hub.state import TEMPLATES, Hub

PROXY = "configurable-http-proxy"
ELSEWHERE = "Install Python and gradclinic outside any home, such as in /opt/gradclinic; do not open up the home."


def search_path() -> str:
    """Returns PATH with the Python environment's own folder, which `sudo` drops."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", ""), accounts.TOOLS_PATH])


def missing(hub: Hub | None) -> Iterator[str]:
    """Yields each problem that stops a hub from being set up."""
    if not (find_spec("jupyterhub") and find_spec("jupyterhub_idle_culler")):
        yield "JupyterHub is not installed. In the checkout, run `pip install '.[hub]'`."
    if not shutil.which(PROXY, path=search_path()):
        yield f"{PROXY} is not on PATH. Run `npm install -g {PROXY}`, or install it from conda-forge."
    for tool in ("useradd", "userdel", "chpasswd"):
        if not shutil.which(tool, path=accounts.TOOLS_PATH):
            yield f"{tool} is missing. Install the package passwd (Debian, Ubuntu) or shadow-utils (Fedora)."
    if not Path("/etc/pam.d/login").exists():
        yield "PAM has no `login` service, which checks the passwords. Install the package login or util-linux."
    if os.geteuid() != 0:
        yield "Only root can make accounts and start their servers. Run this with sudo."
        return
    if not _others_can(sys.executable, "-I", "-c", "import gradclinic, traitlets"):
        yield f"Other accounts cannot run {sys.executable} with gradclinic. {ELSEWHERE}"
    elif not _others_can("test", "-r", str(TEMPLATES / "student" / "nbgrader_config.py")):
        yield f"Other accounts cannot read {TEMPLATES}. {ELSEWHERE}"
    if hub and not _others_can("test", "-x", str(above := next(filter(Path.exists, hub.course.parents)))):
        yield f"Other accounts cannot enter {above}. Keep the course elsewhere, such as in /srv."


def missing_for_grading() -> Iterator[str]:
    """Yields each problem that stops grading. A hub still runs with these."""
    if not (program := shutil.which("bwrap", path=search_path())):
        yield "Grading needs bubblewrap. Run `apt install bubblewrap`."
    elif os.geteuid() == 0 and not _others_can(program, "--unshare-all", "--ro-bind", "/", "/", "true"):
        yield "Grading needs bubblewrap, and other accounts may not use it. Allow unprivileged user namespaces."


def missing_to_run(hub: Hub) -> Iterator[str]:
    settings = hub.load()
    if absent := [account for account in settings.accounts() if not accounts.exists(hub, account)]:
        yield f"Accounts are missing ({len(absent)}). Run `gradclinic hub setup` again."
    for path in settings.tls:
        if not Path(path).is_file():
            yield f"The TLS file {path} is missing. Name the right ones with `gradclinic hub setup --tls`."
    if not is_running(hub):
        try:
            family = socket.AF_INET6 if ":" in settings.listen else socket.AF_INET
            socket.create_server((settings.listen, settings.port), family=family).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            yield f"Cannot listen on {settings.address}: {cause}. Change it with `gradclinic hub setup --port`."


def is_running(hub: Hub) -> bool:
    if not hub.lock.exists():
        return False
    with hub.lock.open("w") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def require(problems: Iterator[str]) -> None:
    if found := list(problems):
        more = f" `gradclinic hub check` lists {len(found) - 1} more." if found[1:] else ""
        raise ClinicError(found[0] + more)


def _others_can(*command: str) -> bool:
    nobody = pwd.getpwnam("nobody")
    try:
        result = subprocess.run(
            command, user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[], cwd="/", capture_output=True
        )
    except OSError:
        return False
    return result.returncode == 0
