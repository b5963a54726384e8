"""What an answer can reach. Each attempt is also made without confinement, to show that it could succeed."""

import pickle
import socket
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from gradclinic.checking import wire
from gradclinic.checking.saved.session import NoReply, Session
from gradclinic.classroom.sandbox import client, confinement
from gradclinic.classroom.sandbox.client import Sandbox, Terms
from gradclinic.classroom.sandbox.confinement import PACKAGE, Unconfinable, import_paths
from gradclinic.content import find_lesson

pytestmark = pytest.mark.sandbox

LIMITS = {"memory_mb": 300, "disk_mb": 2, "processes": 16}
PROBES = "def attempt(answer, case, device):\n    return {'value': answer()}"
PRIVATE = PACKAGE / "learner" / "jupyter"  # stands for a course inside a folder that the sandbox has to show


@pytest.fixture(scope="module")
def sandboxes():
    both = [Sandbox(Terms(confined, (PRIVATE,), 5, LIMITS)) for confined in (True, False)]
    yield both
    for sandbox in both:
        sandbox.close()


@pytest.fixture
def confined(sandboxes):
    return sandboxes[0]


def attempt(sandbox, body):
    """What the code returned, or its error."""
    source = "def attempt():\n    import ctypes, os, socket, time\n" + textwrap.indent(textwrap.dedent(body), "    ")
    with closing(Session(sandbox.connect, 2)) as session:
        session.begin(probes=PROBES, seed=0)
        assert session.run([source]) == []
        on_cpu = wire.decode(session.ask(2, observe={"name": "attempt", "cases": "[{}]"}))[0]
    return on_cpu["message"] or on_cpu["records"][0]["value"]


def test_files_of_the_course_and_the_answers_are_out_of_sight(sandboxes, tmp_path):
    (tmp_path / "gradebook.db").write_text("marks")
    lesson = find_lesson("01")
    paths = [tmp_path / "gradebook.db", lesson.solution, lesson.autograder / "judge.py", PRIVATE / "labconfig"]
    code = f"return [os.path.exists(path) for path in {list(map(str, paths))}]"
    assert [attempt(sandbox, code) for sandbox in sandboxes] == [[False] * 4, [True] * 4]


def test_the_home_directory_shows_nothing_but_python(confined):
    home = Path.home()
    shown = attempt(confined, f"return os.listdir({str(home)!r}) if os.path.exists({str(home)!r}) else []")
    python = [Path(entry) for entry in attempt(confined, "import sys; return [sys.prefix, sys.base_prefix]")]
    assert all(any(path.is_relative_to(home / name) for path in (*python, *import_paths(), PACKAGE)) for name in shown)


def test_the_instructors_environment_is_not_passed_on(monkeypatch):
    monkeypatch.setenv("COURSE_TOKEN", "secret")
    sandbox = Sandbox(Terms(True, (), 5, LIMITS))
    try:
        assert attempt(sandbox, "return 'COURSE_TOKEN' in os.environ") is False
    finally:
        sandbox.close()


def test_there_is_no_network(sandboxes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        code = f"socket.create_connection({server.getsockname()}, timeout=2).close(); return 'connected'"
        inside, outside = (attempt(sandbox, code) for sandbox in sandboxes)
    assert "ConnectionRefusedError" in inside and outside == "connected"


def test_only_the_scratch_folders_are_writable(confined):
    folders = ["/", "/dev", "/usr/lib", str(PACKAGE), str(PRIVATE), "/scratch", "/dev/shm"]
    assert attempt(confined, f"return [f for f in {folders} if os.access(f, os.W_OK)]") == ["/scratch", "/dev/shm"]


def test_nothing_is_left_for_the_next_answer(confined):
    look = """
        import builtins
        shared = ctypes.CDLL(None).shmget(4242, 0, 0) != -1
        sleeping = any(open(f"/proc/{p}/comm").read() == "sleep\\n" for p in os.listdir("/proc") if p.isdigit())
        return [os.path.exists("left"), os.path.exists("/dev/shm/left"), shared, sleeping, hasattr(builtins, "left")]
    """
    leave = """
        import builtins, subprocess
        builtins.left = [open(name, "w").close() for name in ("left", "/dev/shm/left")]
        ctypes.CDLL(None).shmget(4242, 1024, 0o1666)
        subprocess.Popen(["sleep", "60"], start_new_session=True)
        time.sleep(0.2)
    """
    assert attempt(confined, leave + look) == [True] * 5
    assert attempt(confined, look) == [False] * 5


def test_an_answer_sees_only_its_own_process_and_has_no_rights(confined):
    code = """
        rights = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("CapEff"))
        return [[p for p in os.listdir("/proc") if p.isdigit()], os.getppid(), int(rights, 16)]
    """
    assert attempt(confined, code) == [["1"], 0, 0]


def test_a_thread_can_be_named_through_proc_as_cuda_does(confined):
    code = "import threading; return open(f'/proc/self/task/{threading.get_native_id()}/comm', 'w', 1).write('cuda\\n')"
    assert attempt(confined, code) == 5


def test_a_gpu_is_hidden_while_simulating(sandboxes, monkeypatch):
    monkeypatch.setattr(confinement, "gpu_files", lambda: ["/dev/nvidia0"])
    assert ["/dev/nvidia0" in confinement.bubblewrap((), 1, gpu) for gpu in (True, False)] == [True, False]
    assert [attempt(sandbox, "return os.environ['CUDA_VISIBLE_DEVICES']") for sandbox in sandboxes] == ["", ""]


def test_an_unconfined_answer_does_not_find_the_last_ones_files(sandboxes):
    attempt(sandboxes[1], "open('helpers.py', 'w').close()")
    assert attempt(sandboxes[1], "return os.listdir()") == []


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return len(bytearray(2**30))", "MemoryError"),
        ("import torch; return torch.ones(2**28).sum()", "allocate"),
        ("open('big', 'wb').write(bytes(3 * 2**20))", "OSError"),
        ("for n in range(6): open(str(n), 'wb', 0).write(bytes(2**20))", "No space left"),
        ("for _ in range(40):\n    if not os.fork(): time.sleep(30); os._exit(0)", "BlockingIOError"),
    ],
)
def test_limits(confined, body, words):
    assert words in attempt(confined, body)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("os._exit(0)", "ended the Python process"),
        ("return 'x' * 2**25", "returned over 32 MB"),
        ("time.sleep(600)", "ended after 11 s"),
    ],
)
def test_the_sandbox_outlives_an_answer_that_gives_no_reply(confined, body, words):
    with pytest.raises(NoReply, match=words):
        attempt(confined, body)
    assert attempt(confined, "return 1 + 1") == 2


def test_without_bubblewrap_it_refuses_and_names_the_flag(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unconfinable, match="--unconfined"):
        Sandbox(Terms(True, (), 5, LIMITS)).wait_until_ready()
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(Unconfinable, match="No permissions.*--unconfined"):
        Sandbox(Terms(True, (), 5, LIMITS)).wait_until_ready()


def test_without_nested_namespaces_each_student_gets_a_new_sandbox(monkeypatch):
    real = client.bubblewrap
    # With no /proc, the runner cannot set up a namespace, as on a system that forbids it.
    swaps = {"--proc": "--dir", "CAP_SYS_ADMIN": "CAP_SETUID"}
    monkeypatch.setattr(client, "bubblewrap", lambda *terms: [swaps.get(word, word) for word in real(*terms)])
    sandbox = Sandbox(Terms(True, (), 5, LIMITS))
    try:
        attempt(sandbox, "open('/scratch/left', 'w').close()")
        assert attempt(sandbox, "return os.path.exists('/scratch/left')") is True
        sandbox.next_submission()
        assert attempt(sandbox, "return os.path.exists('/scratch/left')") is False
    finally:
        sandbox.close()


def test_the_refusal_reads_the_same_when_it_comes_from_a_worker():
    refusal = Unconfinable("no namespaces")
    assert str(pickle.loads(pickle.dumps(refusal))) == str(refusal)
