"""Builds the bubblewrap command from the folders to hide: it shows Python, and no network, course or answer."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from pathlib import Path

from gradclinic.content import BUNDLED
from gradclinic.errors import ClinicError

SCRATCH = "/scratch"
PACKAGE = BUNDLED.parent
ANSWERS = (BUNDLED.name, "checking/references")  # the folders of the package that hold or compute right answers
SYSTEM = ("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/sys")
DRIVERS = ("/usr/local/cuda", "/usr/local/nvidia", "/opt/rocm")
SETTINGS = ("/etc/ld.so.cache", "/etc/alternatives")
GPU_DEVICES = ("nvidia*", "dxg", "kfd", "dri")


class Unconfinable(ClinicError):
    def __str__(self) -> str:  # not in __init__, which runs again when a worker's error is unpickled
        return (
            f"Students' code cannot be confined here: {self.args[0]}. To run it with your own rights instead, "
            "use `gradclinic course grade --unconfined`, or set c.Clinic.unconfined = True."
        )


def import_paths() -> list[Path]:
    return [Path(entry) for entry in sys.path if Path(entry).name in ("site-packages", "dist-packages")]


def gpu_files() -> list[str]:
    """Those that this torch could use."""
    usable = () if version("torch").endswith("+cpu") else GPU_DEVICES
    return [str(path) for pattern in usable for path in Path("/dev").glob(pattern)]


def bubblewrap(private: Sequence[Path], disk_mb: int, gpu: bool) -> list[str]:
    program = shutil.which("bwrap")
    if sys.platform != "linux" or program is None:
        raise Unconfinable("it needs Linux with bubblewrap (`apt install bubblewrap`)")
    # Root is exempt from the limit on processes, so the runner keeps just the rights to mount /proc and to
    # stop being root, which it does first.
    rights = [word for right in ("SETUID", "SETGID", "SYS_ADMIN") for word in ("--cap-add", f"CAP_{right}")]
    identity = rights if os.geteuid() == 0 else ["--unshare-user"]
    has_size = "--size" in subprocess.run([program, "--help"], capture_output=True, text=True).stdout
    size = ["--size", str(disk_mb * 2**20)] if has_size else []
    gpus = gpu_files() if gpu else []
    return [
        *(program, "--die-with-parent", "--new-session", "--cap-drop", "ALL", *identity),
        *("--unshare-net", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
        *_mounts(private),
        *("--proc", "/proc", "--dev", "/dev"),
        *(word for path in gpus for word in ("--dev-bind", path, path)),
        *("--perms", "1777", *size, "--tmpfs", SCRATCH, "--chdir", SCRATCH),
        *("--remount-ro", "/dev", "--remount-ro", "/"),
    ]


def _mounts(private: Sequence[Path]) -> Iterator[str]:
    prefixes = {Path(prefix) for name in (sys.prefix, sys.base_prefix) for prefix in (name, os.path.realpath(name))}
    python = [prefix / part for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
    wanted = {*map(Path, SYSTEM + DRIVERS + SETTINGS), *python, *import_paths(), PACKAGE}
    shown = {path for path in wanted if path.exists()}
    packages = [PACKAGE, *(copy for path in shown for copy in path.glob("python3*/*-packages/gradclinic"))]
    answers = [package / folder for package in packages for folder in ANSWERS]
    secrets = {path.resolve() for path in (*private, Path.home(), *answers) if path.is_dir()}
    # A folder can show under several names, as /lib does under /usr/lib.
    hidden = {
        path / secret.relative_to(path.resolve())
        for path in shown
        for secret in secrets
        if path.resolve() in secret.parents
    }
    for path in sorted(shown | hidden):
        covering = max((other for other in shown | hidden if other in path.parents), default=None)
        if path in hidden:
            yield from ("--tmpfs", str(path))
        elif covering is None or covering in hidden:
            parents = reversed(path.parents[:-1])
            yield from (word for parent in parents for word in ("--dir", str(parent)))  # else they are root's alone
            yield from ("--ro-bind", str(path), str(path))
    yield from (word for path in sorted(hidden) for word in ("--remount-ro", str(path)))
