"""Runs the learner's training loops and test, and records the gradients that each `step()` used."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gradclinic.checking.probing import Gradients, Mistake, Record, batches_on, copied_gradients, leaf, loaded, run_test


class Recurrent(nn.Module):
    """Written out, because cuDNN's recurrent layers may round to TF32. With `paired`, the state is a tuple."""

    def __init__(self, size: int, paired: bool) -> None:
        super().__init__()
        self.input_weight = nn.Parameter(torch.empty(size))
        self.state_weight = nn.Parameter(torch.empty(size, size))
        self.paired = paired

    def forward(self, inputs: Tensor, state: Any = None) -> tuple[Tensor, Any]:
        if state is None:
            hidden = cell = inputs.new_zeros(inputs.shape[1], len(self.input_weight))
        elif not isinstance(state, (tuple, list) if self.paired else Tensor):
            raise Mistake(
                "state-changed-type",
                f"The model returned its state as a {'tuple' if self.paired else 'tensor'}, and got back a "
                f"`{type(state).__name__}`. Hand the state over in the form in which it came.",
            )
        else:
            hidden, cell = state if self.paired else (state, state)
        outputs = []
        for step in inputs:
            drive = step * self.input_weight + hidden @ self.state_weight
            cell = drive + 0.5 * cell if self.paired else drive
            hidden = cell.tanh()
            outputs.append(hidden.sum(dim=1, keepdim=True))
        return torch.stack(outputs), (hidden, cell) if self.paired else hidden


def _train(model: nn.Module, case: Record, loop: Callable[[torch.optim.Optimizer], Any]) -> tuple[Record, Any]:
    updates: list[Gradients] = []
    optimizer = torch.optim.SGD(model.parameters(), lr=case["rate"])
    optimizer.register_step_post_hook(lambda *_: updates.append(copied_gradients(model)))
    try:
        result = loop(optimizer)
    except RuntimeError as error:
        if "a second time" in str(error):
            raise Mistake(
                "second-time",
                "`backward()` ran into a graph that an earlier call had freed. Which tensor with a history outlives "
                "an iteration? If it is a tuple, look at each part.",
            ) from None
        if "modified by an inplace operation" in str(error):
            raise Mistake(
                "overwritten",
                "`backward()` needed a tensor that has been changed in place. If you kept an old graph, that is a "
                "weight which `step()` has overwritten: the iterations are still joined.",
            ) from None
        raise
    return {"updates": updates, "gradients": updates[-1] if updates else {}}, result


def train_on_stream(answer: Any, case: Record, device: torch.device) -> Record:
    model = loaded(Recurrent(len(case["weights"]["input_weight"]), case["paired"]), case["weights"], device)
    chunks = batches_on(case["batches"], device)
    seen, losses = _train(model, case, lambda optimizer: answer(model, optimizer, chunks))
    if not isinstance(losses, (list, tuple)):
        return {**seen, "losses": None}
    with_history = any(isinstance(loss, Tensor) and loss.requires_grad for loss in losses)
    return {**seen, "losses": [float(loss) for loss in losses], "with_history": with_history}


def train_on_songs(answer: Any, case: Record, device: torch.device) -> Record:
    size, features = case["weights"]["0.weight"].shape
    encoder = loaded(nn.Sequential(nn.Linear(features, size), nn.Tanh()), case["weights"], device)
    references, batches = case["references"].to(device), batches_on(case["batches"], device)
    return _train(encoder, case, lambda optimizer: answer(encoder, optimizer, references, batches))[0]


def test_truncation(answer: Any, case: Record, device: torch.device) -> Record:
    def run(inputs: Tensor) -> Tensor:
        state, outputs = inputs.new_zeros(()), []
        for step, value in enumerate(inputs):
            if step == 4 and case["fault"] == "forgets":
                state = torch.zeros_like(state)
            elif case["fault"] == "every-step" or step == 4 and case["fault"] != "joined":
                state = state.detach()
            state = case["decay"] * state + value
            outputs.append(state)
        return torch.stack(outputs)

    return run_test(answer, run, leaf(case["inputs"], device))
