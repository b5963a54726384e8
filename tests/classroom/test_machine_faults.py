"""A fault of the machine costs no student a point. Faults are put into the course's copy of the probes."""

import errno
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from classes import FIRST, clinic, configured, hand_in, marks, released, solved

from gradclinic.classroom.setup import create_course
from gradclinic.cli import main
from gradclinic.content import find_lesson
from notebooks import cell

pytestmark = pytest.mark.sandbox

NAME = "penalized_loss"


@pytest.fixture
def course(tmp_path):
    made = configured(create_course(tmp_path / "course", [find_lesson("00")]), "c.Clinic.seconds = 1")
    hand_in(made, FIRST, "idle", released(made, FIRST))
    return made


def hand_in_right(course, student, first_line="pass"):
    notebook = solved(course, FIRST)
    wrapper = f"def {NAME}(*arguments):\n    import os, time\n    {first_line}\n    return right(*arguments)"
    cell(notebook, NAME)["source"] = f"{cell(notebook, NAME)['source'].replace(NAME, 'right')}\n{wrapper}"
    hand_in(course, FIRST, student, notebook)


def add_to_probes(course, code):
    with (course.lesson(FIRST).autograder / "probes.py").open("a") as file:
        file.write(f"\nimport os\nsound = {NAME}\n{code}\n")


def graded(course, *options, status=0):
    printed = clinic("course", "grade", *options, cwd=course.root, status=status)
    return {student: mark.score for student, mark in marks(course, FIRST).items()}, printed


def test_a_gpu_that_cannot_start_is_given_up_loudly(course):
    hand_in_right(course, "ada")
    add_to_probes(course, "torch.cuda.is_available = lambda: 'CUDA_VISIBLE_DEVICES' not in os.environ")
    scores, printed = graded(course)
    assert scores == {"ada": 1, "idle": 0} and printed.count("THE GPU IS NOT USED") == 1
    assert marks(course, FIRST)["ada"].result.exercises[0].message == "Passed on cpu and simulated."


def test_what_fails_once_is_run_again_and_what_fails_alone_too_is_final(course, tmp_path):
    faults = {
        "device": "raise RuntimeError('CUDA error: unspecified launch failure')",
        "memory": "raise MemoryError",
        "killed": "os.kill(os.getpid(), 9)",
        "stalled": "time.sleep(999)",
    }
    for name, fault in faults.items():
        once = f"if not os.path.exists({str(tmp_path / name)!r}): os.mkdir({str(tmp_path / name)!r}); {fault}"
        hand_in_right(course, f"{name}_once", once)
        hand_in_right(course, f"{name}_always", fault)
    scores, _ = graded(course, "--unconfined")  # the faults keep count in a folder
    assert scores == {f"{name}_{when}": when == "once" for name in faults for when in ("once", "always")} | {"idle": 0}


def test_a_crash_is_no_zero_once_the_solution_crashes_too(course, tmp_path):
    hand_in_right(course, "ada", f"open({str(tmp_path / 'failing')!r}, 'w'); os._exit(1)")
    add_to_probes(course, f"if os.path.exists({str(tmp_path / 'failing')!r}):\n    {NAME} = lambda *_: os._exit(1)")
    scores, printed = graded(course, "--unconfined", status=1)
    assert scores["ada"] is None and "Its own solution fails" in printed
    assert not (course.root / "results" / FIRST / "ada.json").exists()  # so the next run tries again


def test_a_full_disk_stops_grading_with_one_line(course, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.chdir(course.root)
    monkeypatch.setattr(os, "fsync", full)
    assert main(["course", "grade"]) == 2
    assert "No space left" in capsys.readouterr().err.splitlines()[-1] and marks(course, FIRST)["idle"].score is None


@pytest.mark.parametrize("fault", ["kill the runner", "suspend everything"])
def test_an_answer_survives_what_is_done_from_outside(course, fault):
    hand_in_right(course, "ada", "import ctypes; ctypes.CDLL(None).prctl(15, b'answer'); time.sleep(0.3)")
    run = psutil.Popen(
        [sys.executable, "-m", "gradclinic", "course", "grade"], cwd=course.root, stderr=subprocess.DEVNULL
    )
    answer = None
    while not answer:  # it has given its process that name
        time.sleep(0.05)
        assert run.poll() is None
        with suppress(psutil.Error):
            answer = next((child for child in run.children(recursive=True) if child.name() == "answer"), None)
    if fault == "kill the runner":
        answer.parent().parent().kill()
    else:
        family = [run, *run.children(recursive=True)]
        for action, seconds in ((psutil.Process.suspend, 16), (psutil.Process.resume, 0)):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    action(process)
            time.sleep(seconds)
    assert run.wait(300) == 0 and marks(course, FIRST)["ada"].score == 1
