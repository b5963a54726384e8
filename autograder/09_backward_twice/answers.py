from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.optim import Optimizer

from gradclinic.checking.known import KnownAnswers

answers = KnownAnswers()
Pairs = list[tuple[Tensor, Tensor]]
Run = Callable[[Tensor], Tensor]


def update(optimizer: Optimizer, loss: Tensor, retain: bool = False, clear: bool = True) -> float:
    if clear:
        optimizer.zero_grad()
    loss.backward(retain_graph=retain)
    optimizer.step()
    return loss.item()


def each(change: Callable[[Tensor], Any]) -> Callable[[Any], Any]:
    return lambda state: change(state) if isinstance(state, Tensor) else tuple(map(change, state))


def stream_loop(hand_over: Callable[[Any], Any], **options: bool) -> Callable[..., list[float]]:
    def train_on_stream(model: nn.Module, optimizer: Optimizer, chunks: Pairs) -> list[float]:
        state, losses = None, []
        for inputs, targets in chunks:
            outputs, state = model(inputs, state)
            losses.append(update(optimizer, mse_loss(outputs, targets), **options))
            state = hand_over(state)
        return losses

    return train_on_stream


def steps_with_a_closure(model: nn.Module, optimizer: Optimizer, chunks: Pairs) -> list[float]:
    states = [None]

    def closure() -> float:
        inputs, targets = chunks[len(states) - 1]
        outputs, state = model(inputs, states[-1])
        states.append(each(Tensor.detach)(state))
        optimizer.zero_grad()
        (loss := mse_loss(outputs, targets)).backward()
        return loss.item()

    return [optimizer.step(closure) for _ in chunks]


STREAM = "train_on_stream"
answers.right(STREAM)(steps_with_a_closure)
answers.right(STREAM)(stream_loop(each(lambda part: part.data)))
answers.right(STREAM)(stream_loop(each(Tensor.detach_)))
answers.right(STREAM)(stream_loop(each(lambda part: part.detach().clone().requires_grad_()), retain=True))
answers.wrong(STREAM, "overwritten")(stream_loop(lambda state: state, retain=True))
answers.wrong(STREAM, "second-time")(stream_loop(each(Tensor.clone)))
answers.wrong(STREAM, "second-time")(stream_loop(lambda s: (s[0].detach(), s[1]) if type(s) is tuple else s.detach()))
answers.wrong(STREAM, "forgets")(stream_loop(lambda state: None))
answers.wrong(STREAM, "crashed")(stream_loop(lambda state: state.detach()))
answers.wrong(STREAM, "not-cleared")(stream_loop(each(Tensor.detach), clear=False))
answers.wrong(STREAM, "state-changed-type")(stream_loop(lambda state: tuple(part.detach() for part in state)))
answers.wrong(STREAM, "state-changed-type")(
    stream_loop(lambda state: (part.detach() for part in state) if type(state) is tuple else state.detach())
)


@answers.wrong(STREAM, "losses-with-history")
def keeps_the_loss_tensors(model: nn.Module, optimizer: Optimizer, chunks: Pairs) -> list[Tensor]:
    state, losses = None, []
    for inputs, targets in chunks:
        outputs, state = model(inputs, state)
        losses.append(mse_loss(outputs, targets))
        update(optimizer, losses[-1])
        state = each(Tensor.detach)(state)
    return losses


@answers.wrong(STREAM, "update-count")
def makes_one_update_at_the_end(model: nn.Module, optimizer: Optimizer, chunks: Pairs) -> list[float]:
    inputs, targets = (torch.cat(parts) for parts in zip(*chunks, strict=True))
    return [update(optimizer, mse_loss(model(inputs, None)[0], targets))]


@answers.wrong(STREAM, "losses")
def returns_nothing(model: nn.Module, optimizer: Optimizer, chunks: Pairs) -> None:
    stream_loop(each(Tensor.detach))(model, optimizer, chunks)


@answers.right("train_on_songs")
def encodes_both_at_once(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    for songs, labels in batches:
        vectors, species = encoder(torch.cat([songs, references])).split([len(songs), len(references)])
        update(optimizer, cross_entropy(vectors @ species.T, labels))


@answers.right("train_on_songs")
def refreshes_after_each_step(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    species = encoder(references)
    for songs, labels in batches:
        update(optimizer, cross_entropy(encoder(songs) @ species.T, labels))
        species = encoder(references)


@answers.wrong("train_on_songs", "one-side-only")
def detaches_above_the_loop(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    species = encoder(references).detach()
    for songs, labels in batches:
        update(optimizer, cross_entropy(encoder(songs) @ species.T, labels))


@answers.wrong("train_on_songs", "one-side-only")
def detaches_like_a_state(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    species = encoder(references)
    for songs, labels in batches:
        update(optimizer, cross_entropy(encoder(songs) @ species.T, labels))
        species = species.detach()


@answers.wrong("train_on_songs", "stale-graph")  # a first layer does not save its weight, so nothing raises
def retains_the_graph(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    species = encoder(references)
    for songs, labels in batches:
        update(optimizer, cross_entropy(encoder(songs) @ species.T, labels), retain=True)


@answers.wrong("train_on_songs", "update-count")
def joins_the_batches(encoder: nn.Module, optimizer: Optimizer, references: Tensor, batches: Pairs) -> None:
    songs, labels = (torch.cat(parts) for parts in zip(*batches, strict=True))
    update(optimizer, cross_entropy(encoder(songs) @ encoder(references).T, labels))


def reached(run: Run, inputs: Tensor) -> list[bool]:
    return [bool(slope) for slope in torch.autograd.grad(run(inputs)[-1], inputs)[0]]


def remembers(run: Run, inputs: Tensor) -> bool:
    return not torch.allclose(run(torch.cat([inputs[:4] + 1, inputs[4:]]))[4:], run(inputs)[4:])


@answers.right("test_truncation")
def draws_the_whole_picture(run: Run, inputs: Tensor) -> None:
    slopes = torch.stack([torch.autograd.grad(run(inputs)[step], inputs)[0] for step in range(8)])
    triangle = torch.ones(4, 4).tril()
    assert torch.equal(slopes.cpu() != 0, torch.block_diag(triangle, triangle) != 0)
    assert remembers(run, inputs)


@answers.right("test_truncation")
def looks_at_the_border(run: Run, inputs: Tensor) -> None:
    run(inputs)[5].backward()
    assert inputs.grad is not None and inputs.grad[3] == 0 and inputs.grad[4] != 0
    before = run(inputs)[4].item()
    with torch.no_grad():
        inputs[0] += 1
    assert abs(run(inputs)[4].item() - before) > 0.1


@answers.wrong("test_truncation", "misses-joined")
def looks_only_at_values(run: Run, inputs: Tensor) -> None:
    assert remembers(run, inputs)


@answers.wrong("test_truncation", "misses-forgets")
def looks_only_at_gradients(run: Run, inputs: Tensor) -> None:
    assert reached(run, inputs) == [False] * 4 + [True] * 4


@answers.wrong("test_truncation", "misses-every-step")
def sums_the_second_chunk(run: Run, inputs: Tensor) -> None:
    (gradient,) = torch.autograd.grad(run(inputs)[4:].sum(), inputs)
    assert gradient[4:].all() and not gradient[:4].any() and remembers(run, inputs)


@answers.wrong("test_truncation", "false-alarm")
def wants_the_exact_gradient(run: Run, inputs: Tensor) -> None:
    assert all(reached(run, inputs))
