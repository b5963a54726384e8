"""Helps a probe turn a case into inputs, and an answer's result into plain numbers. The sandbox can read it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gradclinic.devices import MACHINE_ERROR, MPS_LACKS
from gradclinic.errors import describe

# Plain data only: None, bools, numbers, strings, CPU tensors, and lists and dicts of these.
Record = dict[str, Any]
Probe = Callable[[Any, Record, torch.device], Record]
Weights = dict[str, Tensor]
Gradients = dict[str, Tensor | None]
M = TypeVar("M", bound=nn.Module)


class Mistake(Exception):
    """What is wrong with an answer. `kind` is a stable name for the misconception."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def loaded(module: M, weights: Mapping[str, Tensor], device: torch.device) -> M:
    module.load_state_dict(weights)
    return module.to(device)


def leaf(values: Tensor, device: torch.device) -> Tensor:
    return values.to(device).clone().requires_grad_()


def leaves_of(tensors: Mapping[str, Tensor], device: torch.device, *only: str) -> Weights:
    return {name: leaf(tensors[name], device) for name in only or tensors}


def batches_on(batches: Sequence[Sequence[Tensor]], device: torch.device) -> list[tuple[Tensor, ...]]:
    return [tuple(tensor.to(device) for tensor in batch) for batch in batches]


def scale_gradient(tensor: Tensor, factor: float | None) -> Tensor:
    """The same values. None or 0 cuts the gradient."""
    return tensor.detach() + factor * (tensor - tensor.detach()) if factor else tensor.detach()


def only_call(name: str, arguments: list[Tensor]) -> Tensor:
    """What the answer passed to the callback `name`, which it must call once."""
    if len(arguments) != 1:
        raise Mistake("not-called-once", f"Call `{name}` once. It was called {len(arguments)} times.")
    return arguments[0]


def gradients_of(loss: Any, targets: nn.Module | Mapping[str, Tensor]) -> Gradients:
    """What `loss.backward()` leaves in `.grad`. A loss with no history gives None throughout."""
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"a tensor of shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"`{loss!r:.60}`"
        raise Mistake("not-a-loss", f"The loss should be a tensor that holds one number, but it is {found}.")
    if loss.requires_grad:
        loss.backward()
    return {name: tensor.grad for name, tensor in _named(targets).items()}


def value_and_gradients(loss: Any, targets: nn.Module | Mapping[str, Tensor]) -> Record:
    return {"gradients": gradients_of(loss, targets), "value": loss.item()}


def copied_gradients(targets: nn.Module | Mapping[str, Tensor]) -> Gradients:
    """What is in `.grad` now, safe from a later step or `zero_grad`."""
    return {name: None if x.grad is None else x.grad.clone() for name, x in _named(targets).items()}


def before_update(note: Callable[[Any], None]) -> Callable[..., Any]:
    """A step pre-hook that calls `note(optimizer)` once the gradients are there: after the closure, if there is one."""

    def hook(optimizer: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")  # args[0] is the optimizer
        if closure is None:
            return note(optimizer)

        def noted() -> Any:
            loss = closure()
            note(optimizer)
            return loss

        return args[:1], kwargs | {"closure": noted}

    return hook


def vjp(output: Tensor, targets: nn.Module | Mapping[str, Tensor], upstream: Tensor | None = None) -> Gradients:
    """The gradients when `upstream` is that of `output`. It keeps the graph, and writes to no `.grad`."""
    named = _named(targets)
    if not output.requires_grad:
        return dict.fromkeys(named)
    found = torch.autograd.grad(output, list(named.values()), upstream, retain_graph=True, allow_unused=True)
    return dict(zip(named, plain(found), strict=True))


def run_test(test: Callable[..., Any], *arguments: Any) -> Record:
    """Whether a learner's test objected. As under pytest, any error fails a test, such as tripping over a None."""
    try:
        returned = test(*arguments)
    except AssertionError:
        return {"objected": True, "error": ""}
    except Exception as error:
        if MPS_LACKS.search(str(error)) or MACHINE_ERROR.search(describe(error)):
            raise  # the device objected, not the test
        return {"objected": True, "error": describe(error)}
    except BaseException as error:
        if type(error).__name__ != "Failed":  # from `pytest.fail` and `pytest.raises`
            raise
        return {"objected": True, "error": ""}
    verdict = returned.item() if getattr(returned, "shape", None) in ((), (1,)) else returned  # torch's or NumPy's
    return {"objected": False, "error": "", "returned": verdict if isinstance(verdict, bool) else None}


def plain(value: Any) -> Any:
    """A copy of a record that shares nothing with the code that made it."""
    if isinstance(value, Tensor):
        return value.detach().cpu().clone()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(item) for item in value]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise Mistake("not-plain-data", f"Expected numbers or tensors, but got a `{type(value).__name__}`.")


def _named(targets: nn.Module | Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    return dict(targets.named_parameters()) if isinstance(targets, nn.Module) else targets
