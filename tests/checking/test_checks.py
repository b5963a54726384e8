import random
import sys
import time
import warnings
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from gradclinic import check, devices, hint, second_device, solution
from gradclinic.checking import observing, wire
from gradclinic.checking.interactive import CheckFailed
from gradclinic.checking.judging import expect_gradients, finite_differences
from gradclinic.checking.probing import Mistake, run_test
from gradclinic.checking.verdict import judge_answer
from gradclinic.common import progress
from gradclinic.content import find_lesson
from gradclinic.errors import ClinicError
from gradclinic.running.cells import definitions, new_namespace, run_cell
from gradclinic.running.timelimit import Interrupted, time_limit

EXERCISE = "00/penalized_loss"
STARTER = find_lesson("00").outline().answer_cell("penalized_loss").source
RIGHT = definitions(find_lesson("00").solution)["penalized_loss"]


def typed(source):
    namespace = new_namespace() | {"torch": torch, "Tensor": torch.Tensor}
    run_cell(source, namespace)
    return namespace["penalized_loss"]


def test_a_pass_names_both_devices_explains_and_returns_nothing(capsys, tmp_path):
    assert check(EXERCISE, RIGHT) is None
    shown = capsys.readouterr().out
    assert f"cpu and {second_device().name}" in shown and "constant" in shown
    assert progress.states(tmp_path, [EXERCISE]) == {EXERCISE: "passed"}


@pytest.mark.parametrize(
    ("source", "state"),
    [
        (STARTER, "not-attempted"),
        ("# my notes\n\n" + STARTER.replace(".item()", ".item()  # suspicious"), "not-attempted"),
        (STARTER.replace(".item()", ".detach()"), "failed"),
    ],
)
def test_a_starter_and_a_wrong_attempt_both_raise(source, state):
    with pytest.raises(CheckFailed, match="penalty adds nothing") as failure:
        check(EXERCISE, typed(source))
    assert failure.value.verdict.state == state


def test_a_check_leaves_the_kernel_as_it_was(capsys):
    def rude(*arguments):
        warnings.warn("noise", stacklevel=1)
        print("noise", file=sys.stderr)
        torch.manual_seed(5), np.random.seed(5), random.seed(5)
        return RIGHT(*arguments)

    def state():
        rngs = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
        return rngs, torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()

    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(2)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="error"):
            before = state()
            check(EXERCISE, rude)
            assert state() == before
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(1)
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(
    ("body", "mistake", "words"),
    [
        ("return 1 / 0", "crashed", "ZeroDivisionError: division by zero\nAt the line `return 1 / 0`"),
        ("raise SystemExit", "crashed", "SystemExit"),
        ("return None", "not-a-loss", "`None`"),
        ("return weight", "not-a-loss", r"shape (3,)"),
        ("return (weight * float('nan')).sum()", "not-finite", "NaN"),
        ("while True: pass", "too-slow", "never ends"),
        ("while True:\n        try: weight = weight + 0.0\n        except Exception: pass", "too-slow", "never ends"),
    ],
)
def test_broken_answers_get_a_clear_message(body, mistake, words):
    seconds = 0.3 if mistake == "too-slow" else 20
    result = judge_answer(EXERCISE, typed(f"def penalized_loss(weight, x, y, strength):\n    {body}"), seconds=seconds)
    assert (result.state, result.mistake) == ("failed", mistake) and words in result.message


def test_something_that_is_no_function_fails():
    assert judge_answer(EXERCISE, 3).mistake == "crashed"


def test_an_answer_that_only_works_on_the_cpu_is_told_so():
    result = judge_answer(EXERCISE, lambda weight, *rest: RIGHT(weight * torch.ones(len(weight)), *rest))
    assert result.devices == {"cpu": True, second_device().name: False} and "passes on cpu" in result.message


@pytest.fixture
def mps_without_float64(monkeypatch):
    class WithoutFloat64(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.double:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype as the MPS framework doesn't support it")
            return args[0] if func is torch.Tensor.to else func(*args, **(kwargs or {}))

        def __enter__(self):
            super().__enter__()
            return torch.device("mps", 0)

    mock = type("MockMps", (), {"name": "mps:0", "is_gpu": False, "note": "", "use": lambda self: WithoutFloat64()})()
    monkeypatch.setattr(observing, "second_device", lambda: mock)


def test_where_mps_lacks_float64_a_learners_test_is_not_taken_to_object(mps_without_float64):
    solution = definitions(find_lesson("01").solution)["test_estimator"]
    result = judge_answer("01/test_estimator", lambda loss_of, _: (torch.ones(1).double(), solution(loss_of, "cpu")))
    assert (result.state, result.devices) == ("passed", {"cpu": True}) and "mps:0 lacks" in result.message


def test_a_gpu_that_cannot_start_gives_way_to_the_simulated_device(monkeypatch):
    monkeypatch.setattr(devices, "reported_gpu", lambda: "mtia")  # torch knows the name, and has no driver for it
    result = judge_answer(EXERCISE, RIGHT)
    assert result.devices == {"cpu": True, "simulated": True} and "mtia:0 does not work" in result.message


def test_a_device_error_is_retried():
    errors = [RuntimeError("CUDA error: unknown error")]

    def unlucky(weight, *rest):
        if str(weight.device) != "cpu" and errors:
            raise errors.pop()
        return RIGHT(weight, *rest)

    assert judge_answer(EXERCISE, unlucky).state == "passed" and not errors


def test_waiting_and_importing_do_not_count_against_the_limit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    spin = "import time\nend = time.process_time() + 1.5\nwhile time.process_time() < end: pass"
    (tmp_path / "slow_to_import.py").write_text(spin)
    with time_limit(0.6):
        time.sleep(1)
        import_module("slow_to_import")
    with pytest.raises(Interrupted), time_limit(0.6):
        exec(spin)


def test_where_mps_lacks_float64_the_cpus_result_stands(mps_without_float64):
    result = judge_answer(EXERCISE, lambda w, x, y, strength: RIGHT(w.double(), x.double(), y.double(), strength))
    assert (result.state, result.devices) == ("passed", {"cpu": True})
    assert "mps:0 lacks" in result.message and "float64" in result.message


def test_the_hidden_test_uses_other_inputs():
    seen = {}

    def memorizing(weight, *rest):
        seen[str(weight.tolist())] = True
        return RIGHT(weight, *rest)

    check(EXERCISE, memorizing)
    with pytest.raises(CheckFailed):
        check(EXERCISE, lambda weight, *rest: seen[str(weight.tolist())] * RIGHT(weight, *rest), hidden=True)


def test_grading_records_no_progress(monkeypatch, tmp_path):
    monkeypatch.setenv("NBGRADER_EXECUTION", "autograde")
    check(EXERCISE, RIGHT)
    assert not list(tmp_path.iterdir())


def test_hints_and_solutions(capsys):
    hint(EXERCISE)
    assert [line[:6] for line in capsys.readouterr().out.splitlines()] == ["Hint 1", "Hint 2", "Hint 3"]
    solution(EXERCISE)
    assert judge_answer(EXERCISE, typed(capsys.readouterr().out)).state == "passed"
    solution("01/hit_or_miss")
    assert "Rubric" in capsys.readouterr().out


@pytest.mark.parametrize("call", [hint, solution, lambda name: check(name, RIGHT)])
@pytest.mark.parametrize("name", ["00/typo", "99/penalized_loss", ""])
def test_an_unknown_exercise_lists_the_known_ones(call, name):
    with pytest.raises(ClinicError, match="Choose from: 00"):
        call(name)


@pytest.mark.parametrize("seed", range(10))
def test_finite_differences_agree_with_autograd_and_each_distortion_is_named(seed):
    torch.manual_seed(seed)
    rows, columns = torch.randint(2, 6, (2,)).tolist()
    point = {"w": torch.randn(rows, columns).double(), "b": torch.randn(()).double()}

    def loss(p):
        return (p["w"].sin() * p["b"] + p["w"] ** 2).sum()

    exact, slopes = torch.func.grad(loss)(point), finite_differences(loss, point)
    torch.testing.assert_close(slopes, exact, atol=1e-6, rtol=0)
    expect_gradients({name: gradient.float() for name, gradient in exact.items()}, slopes)
    w = exact["w"]
    distortions = {"none": None, "zero": 0 * w, "not-finite": w / 0, "wrong-sign": -w, "wrong-scale": 1.02 * w}
    for kind, gradient in (distortions | {"wrong-values": w.flip(0)}).items():
        with pytest.raises(Mistake) as mistake:
            expect_gradients(exact | {"w": gradient}, slopes)
        assert mistake.value.kind == kind


@pytest.mark.parametrize("dtype", wire.DTYPES.values(), ids=str)
def test_records_cross_the_wire_unchanged(dtype):
    torch.manual_seed(0)
    tensors = [(5 * torch.rand(shape)).to(dtype) for shape in ((), (0, 3), (1,), (2, 3))]
    record = {"tensors": [*tensors, tensors[-1].T], "plain": {"none": None, "inf": float("inf"), "text": "π\n"}}
    received = wire.decode(wire.encode(record))
    torch.testing.assert_close(received["tensors"], record["tensors"], rtol=0, atol=0)
    assert received["plain"] == record["plain"]


def test_a_test_may_object_as_pytest_does():
    assert run_test(pytest.fail, "no gradient") == {"objected": True, "error": ""}

    def skips(*_):
        pytest.skip("later")

    assert judge_answer("00/penalized_loss", skips).mistake == "crashed"
