"""Starts the Jupyter server of one person, or of Formgrader. The Hub runs this as that Unix account."""

import os
import shlex
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from gradclinic.content import built_lessons


def main() -> None:
    is_student = sys.argv[1:2] == ["--student"]
    options = ["--KernelManager.transport=ipc"]  # any account could listen to a kernel's output on a loopback port
    # The login shell resets PATH, so this environment's commands are put back after it.
    shell = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH exec /bin/bash"
    options += [f"--ServerApp.terminado_settings=shell_command=/bin/bash -lc {shlex.quote(shell)}"]
    if is_student:
        first = built_lessons()[0].starter
        if not os.path.lexists(Path.home() / first.name):
            with suppress(OSError):  # with a full disk, the student must still get in to clear it
                (Path.home() / first.name).write_bytes(first.read_bytes())
        os.environ.setdefault("JUPYTERHUB_DEFAULT_URL", f"/lab/tree/{first.name}")
    sys.argv[1:] = [*options, *sys.argv[1 + is_student :]]
    with tempfile.TemporaryDirectory() as runtime:  # under the home, a socket's path would be too long
        os.environ.update(JUPYTER_RUNTIME_DIR=runtime, SHELL="/bin/bash")
        from jupyterhub.singleuser import main as serve

        serve()


if __name__ == "__main__":
    main()
