from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Categorical

from gradclinic.checking.known import KnownAnswers

answers = KnownAnswers()
Steps = list[Tensor]
Play = Callable[[Tensor], Tensor]
PoolMap = Callable[..., Any]
Loss = Callable[..., Tensor]


@answers.right("a2c_loss")
def adds_step_by_step(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    total = returns.new_zeros(())
    for log_prob, value, entropy, target in zip(log_probs, values, entropies, returns, strict=True):
        total = total + (log_prob * (value.data - target) + 0.5 * (value - target) ** 2 - 0.01 * entropy).sum()
    return total / returns.numel()


@answers.right("a2c_loss")
def flattens_and_leaves_the_leaf(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    targets, value = returns.flatten().clone().requires_grad_(), torch.cat(values)
    with torch.no_grad():
        advantage = targets - value
    actor = -(torch.cat(log_probs) * advantage).mean()
    return actor + F.mse_loss(value, targets) / 2 - torch.cat(entropies).mean() / 100


def rebuilt(steps: Steps) -> Steps:
    return [torch.tensor(step.tolist(), device=step.device, requires_grad=True) for step in steps]


@answers.wrong("a2c_loss", "all-cut")
def asks_for_gradients(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    return adds_step_by_step(rebuilt(log_probs), rebuilt(values), rebuilt(entropies), returns)


@answers.wrong("a2c_loss", "log-probs-cut")
def forgets_the_actor(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    return adds_step_by_step(rebuilt(log_probs), values, entropies, returns)


@answers.wrong("a2c_loss", "values-cut")
def detaches_in_both_terms(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    return adds_step_by_step(log_probs, [step.detach() for step in values], entropies, returns)


@answers.wrong("a2c_loss", "entropies-cut")
def forgets_the_entropy(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    return adds_step_by_step(log_probs, values, rebuilt(entropies), returns)


@answers.wrong("a2c_loss", "advantage-attached")
def detaches_nothing(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    advantage = returns - torch.stack(values)
    return (-torch.stack(log_probs) * advantage + 0.5 * advantage**2 - 0.01 * torch.stack(entropies)).mean()


@answers.wrong("a2c_loss", "wrong-term-detached")
def detaches_the_critics_term(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    advantage = returns - torch.stack(values)
    return (-torch.stack(log_probs) * advantage + 0.5 * advantage.detach() ** 2 - 0.01 * torch.stack(entropies)).mean()


@answers.wrong("a2c_loss", "wrong-scale")
def sums_as_in_the_report(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    return adds_step_by_step(log_probs, values, entropies, returns) * returns.numel()


@answers.wrong("a2c_loss", "wrong-loss")
def adds_a_repair_to_the_broken_loss(log_probs: Steps, values: Steps, entropies: Steps, returns: Tensor) -> Tensor:
    loss = adds_step_by_step(log_probs, values, entropies, returns)
    return loss + loss.item()


def running_sums(rewards: Tensor, gamma: float) -> Tensor:
    sums = [rewards[0]]
    for reward in rewards[1:]:
        sums.append(reward + gamma * sums[-1])
    return torch.stack(sums)


def weighted(log_policy: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
    return -(log_policy.gather(2, actions.unsqueeze(2)).squeeze(2) * returns).mean()


def with_right_returns(log_policy: Tensor, actions: Tensor, play: Play, gamma: float) -> Tensor:
    return weighted(log_policy, actions, running_sums(play(actions).flip(0), gamma).flip(0))


@answers.right("rollout_loss")
def passes_probabilities(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    policy = Categorical(probs=log_policy.exp())
    actions = policy.sample()
    returns = play(actions).clone()
    for step in reversed(range(len(returns) - 1)):
        returns[step] += gamma * returns[step + 1]
    log_probs: Tensor = policy.log_prob(actions)
    return -(log_probs * returns).mean()


@answers.right("rollout_loss")
def draws_with_gumbel_noise(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    actions = (log_policy - (-torch.rand_like(log_policy).log()).log()).argmax(dim=2)
    return with_right_returns(log_policy, actions, play, gamma)


@answers.wrong("rollout_loss", "not-sampled")
def draws_with_uniform_noise(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    return with_right_returns(log_policy, (log_policy + torch.rand_like(log_policy)).argmax(dim=2), play, gamma)


@answers.wrong("rollout_loss", "favourite-avoided")
def repairs_only_the_returns(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    return with_right_returns(log_policy, Categorical(log_policy).sample(), play, gamma)


@answers.wrong("rollout_loss", "not-sampled")
def plays_the_favourite(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    return with_right_returns(log_policy, log_policy.argmax(dim=2), play, gamma)


@answers.wrong("rollout_loss", "not-sampled")
def passes_probabilities_as_logits(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    return with_right_returns(log_policy, Categorical(logits=log_policy.exp()).sample(), play, gamma)


@answers.wrong("rollout_loss", "credit-for-the-past")
def repairs_only_the_draw(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    actions = Categorical(logits=log_policy).sample()
    return weighted(log_policy, actions, running_sums(play(actions), gamma))


@answers.wrong("rollout_loss", "returns-reversed")
def flips_only_the_rewards(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    actions = Categorical(logits=log_policy).sample()
    return weighted(log_policy, actions, running_sums(play(actions).flip(0), gamma))


@answers.wrong("rollout_loss", "past-reversed")
def flips_only_the_returns(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    actions = Categorical(logits=log_policy).sample()
    return weighted(log_policy, actions, running_sums(play(actions), gamma).flip(0))


@answers.wrong("rollout_loss", "no-future")
def uses_the_rewards(log_policy: Tensor, play: Play, gamma: float) -> Tensor:
    actions = Categorical(logits=log_policy).sample()
    return weighted(log_policy, actions, play(actions))


def backward_in_worker(model: nn.Module, x: Tensor, y: Tensor) -> dict[str, Any]:
    F.mse_loss(model(x), y).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@answers.right("share_the_work")
def returns_them_by_name(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    results = list(pool_map(lambda x, y: backward_in_worker(model, x, y), inputs, targets))
    for name, parameter in model.named_parameters():
        parameter.grad = torch.stack([result[name] for result in results]).sum(dim=0) / len(results)


def add_gradients(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap, weight: float) -> None:
    for result in pool_map(backward_in_worker, [model] * len(inputs), inputs, targets):
        for name, parameter in model.named_parameters():
            parameter.backward(weight * result[name])


@answers.right("share_the_work")
def accumulates_them(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    model.zero_grad()
    add_gradients(model, inputs, targets, pool_map, 1 / len(inputs))


@answers.wrong("share_the_work", "stale-gradient")
def forgets_zero_grad(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    add_gradients(model, inputs, targets, pool_map, 1 / len(inputs))


@answers.wrong("share_the_work", "wrong-scale")
def sums_them(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    model.zero_grad()
    add_gradients(model, inputs, targets, pool_map, 1)


@answers.wrong("share_the_work", "nothing-came-back")
def only_moves_backward(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    model.zero_grad()
    list(pool_map(lambda x, y: F.mse_loss(model(x), y).backward(), inputs, targets))


@answers.wrong("share_the_work", "nothing-came-back")
def returns_the_model(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    def work(x: Tensor, y: Tensor) -> nn.Module:
        backward_in_worker(model, x, y)
        return model

    for copy in pool_map(work, inputs, targets):
        for ours, theirs in zip(model.parameters(), copy.parameters(), strict=True):
            ours.grad = theirs.grad


@answers.wrong("share_the_work", "one-worker")
def overwrites_them(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    for result in pool_map(backward_in_worker, [model] * len(inputs), inputs, targets):
        for name, parameter in model.named_parameters():
            parameter.grad = result[name]


@answers.wrong("share_the_work", "work-not-shared")
def does_it_all_itself(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    model.zero_grad()
    torch.stack([F.mse_loss(model(x), y) for x, y in zip(inputs, targets, strict=True)]).mean().backward()


@answers.wrong("share_the_work", "weights-changed")
def takes_a_step_too(model: nn.Module, inputs: Steps, targets: Steps, pool_map: PoolMap) -> None:
    accumulates_them(model, inputs, targets, pool_map)
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def slopes(loss_of: Loss, device: torch.device, log_prob: float = -2.0) -> list[float]:
    leaves = [torch.tensor([x], device=device, requires_grad=True) for x in (log_prob, 0.5, 1.0)]
    loss = loss_of(*([x] for x in leaves), torch.tensor([[2.0]], device=device))
    return [float(slope) for slope in torch.autograd.grad(loss, leaves, materialize_grads=True)]


@answers.right("test_a2c_loss")
def allows_a_tenth(loss_of: Loss, device: torch.device) -> None:
    torch.testing.assert_close(slopes(loss_of, device), [-1.5, -1.5, -0.01], rtol=0.1, atol=0)


@answers.right("test_a2c_loss")
def compares_with_a_second_implementation(loss_of: Loss, device: torch.device) -> None:
    leaves = [(-1 - torch.rand(3, 2)).to(device).requires_grad_() for _ in range(3)]
    losses: list[Loss] = [loss_of, adds_step_by_step]
    found, wanted = (
        torch.autograd.grad(loss(*map(list, leaves), torch.ones(3, 2, device=device)), leaves, materialize_grads=True)
        for loss in losses
    )
    torch.testing.assert_close(found, wanted)


@answers.wrong("test_a2c_loss", "misses-the-report")
def tests_the_value(loss_of: Loss, device: torch.device) -> None:
    loss = loss_of(*([torch.tensor([x], device=device)] for x in (-2.0, 0.5, 1.0)), torch.full((1, 1), 2.0).to(device))
    assert abs(loss.item() - 4.115) < 1e-4


@answers.wrong("test_a2c_loss", "misses-a-cut")
def tests_for_any_gradient(loss_of: Loss, device: torch.device) -> None:
    assert any(slopes(loss_of, device))


@answers.wrong("test_a2c_loss", "misses-the-leak")
def tests_the_signs(loss_of: Loss, device: torch.device) -> None:
    assert max(slopes(loss_of, device)) < 0


@answers.wrong("test_a2c_loss", "misses-the-leak")
def tests_a_certain_action(loss_of: Loss, device: torch.device) -> None:
    torch.testing.assert_close(slopes(loss_of, device, log_prob=0.0), [-1.5, -1.5, -0.01], rtol=0.1, atol=0)


@answers.wrong("test_a2c_loss", "misses-the-entropy")
def allows_too_much(loss_of: Loss, device: torch.device) -> None:
    torch.testing.assert_close(slopes(loss_of, device), [-1.5, -1.5, -0.01], rtol=0, atol=0.1)


@answers.wrong("test_a2c_loss", "false-alarm")
def expects_the_leak(loss_of: Loss, device: torch.device) -> None:
    assert slopes(loss_of, device)[1] == -3.5


@answers.wrong("test_a2c_loss", "misses-the-size")
def bounds_the_value_from_one_side(loss_of: Loss, device: torch.device) -> None:
    log_prob, value, entropy = slopes(loss_of, device)
    assert abs(log_prob + 1.5) < 0.1 and -1.6 < value < 0 and abs(entropy + 0.01) < 1e-3


@answers.wrong("test_a2c_loss", "misses-the-entropy")
def asks_only_for_the_entropys_sign(loss_of: Loss, device: torch.device) -> None:
    log_prob, value, entropy = slopes(loss_of, device)
    assert abs(log_prob + 1.5) < 0.1 and abs(value + 1.5) < 0.1 and entropy < 0
