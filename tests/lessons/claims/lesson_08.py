import pytest
import torch

from claims import Diagnosis, Panel, Training
from gradclinic.running.isolation import Isolation

FAULTY_LINE = "out += x"
CLAIMS = [
    Panel("- B C", error="is at version 2; expected version 1"),
    Panel("A", error="is at version 1; expected version 0"),
    Diagnosis("-", "one_backward(device)", "modified-in-place", {"text": "out += x"}, raises=True),
    Diagnosis("-", "train_with(residual, device)", None),
    Training("-", "audited(residual, device)", "loss", high=0.11, last=20),
    Training("-", "audited(residual, device)", "error of the gradient", high=1e-4, last=200),
    Training("-", "audited(silenced_block, device)", "loss", low=0.11, last=20),
    Training("-", "audited(silenced_block, device)", "error of the gradient", low=0.5, last=200),
]


def mish_changes_the_loss_and_data_only_the_gradient(lesson):
    def outcome(on):
        program = lesson.switched(on)
        with Isolation(0).turn() as place:
            detector = program["Detector"](program["reported_block"], program["relu"])
            loss = program["ring_loss"](detector, *program["ring_batch"](place))
            return loss.item(), torch.autograd.grad(loss, detector.stem.weight)[0]

    mish, data, new, clone = map(outcome, "DEFG")
    assert mish[0] != data[0] == new[0] == clone[0]
    assert torch.allclose(new[1], clone[1])
    assert (data[1] - new[1]).norm() > 0.5 * new[1].norm()


def the_picture_and_the_two_measurements(lesson):
    assert [lesson["watch"](addition)[1] for addition in lesson["ADDITIONS"]] == [None, [0, 1, 1], [1, 0, 1]]
    for layer in (torch.nn.Mish(), torch.nn.BatchNorm1d(3)):
        assert [lesson["survives"](layer, side) for side in ("input", "output")] == ["error", "fine"]
    kept, plain = lesson["kept_for_backward"], lesson["plain_block"]
    assert kept(lesson["reported_block"], torch.nn.Mish) == kept(plain, torch.nn.Mish)
    assert kept(plain, lesson["relu"]) == kept(plain, torch.nn.ReLU)


def anomaly_detection_names_the_line_that_saved(_):
    with pytest.warns(UserWarning) as caught, torch.autograd.detect_anomaly(), pytest.raises(RuntimeError):
        out = torch.ones(2, requires_grad=True).relu()
        out += 1
        out.sum().backward()
    assert ".relu()" in str(caught[-1].message)
    assert "out += 1" not in str(caught[-1].message)


def the_message_names_the_last_writer_of_a_saved_input(_):
    saved = torch.ones((), requires_grad=True) + 1
    loss = saved.sin()
    saved.mul_(2)
    with pytest.raises(RuntimeError, match="output 0 of Mul"):
        loss.backward()
