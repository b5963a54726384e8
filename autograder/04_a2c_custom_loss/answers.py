from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from gradclinic.checking.known import KnownAnswers

answers = KnownAnswers()
Losses = tuple[Tensor, Tensor]
Reward = Callable[[Tensor, Tensor], Tensor]
LossesOf = Callable[[], Losses]
STD = 0.1


def play(means: Tensor, critic: Any, state: Tensor, reward_of: Reward) -> tuple[Tensor, Tensor]:
    """The log-probability and the advantage of one action."""
    policy = Normal(means, STD)
    action = policy.sample()
    return policy.log_prob(action).sum(), reward_of(state, action) - critic(state)


def sound(log_prob: Tensor, advantage: Tensor) -> Losses:
    return -advantage.detach() * log_prob, advantage.square()


def copied(actor: Any, state: Tensor) -> Tensor:
    return torch.tensor([mean.item() for mean in actor(state)], device=state.device)


@answers.right("a2c_losses")
def fills_an_empty_tensor(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    means = torch.empty(2, device=state.device)
    means[0], means[1] = actor(state)
    return sound(*play(means, critic, state, reward_of))


@answers.right("a2c_losses")
def never_packs_the_means(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    heat, flow = (Normal(mean, STD) for mean in actor(state))
    second, first = flow.sample(), heat.sample()
    advantage = reward_of(state, torch.stack([first, second])) - critic(state)
    return -advantage.item() * (heat.log_prob(first) + flow.log_prob(second)), advantage**2


def draws(noise: Callable[[], Tensor], name: str) -> Callable[..., Losses]:
    def a2c_losses(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
        means = torch.stack(actor(state))
        action = means.detach() + STD * noise().to(state.device)
        return sound(Normal(means, STD).log_prob(action).sum(), reward_of(state, action) - critic(state))

    a2c_losses.__name__ = name
    return a2c_losses


answers.right("a2c_losses")(draws(lambda: torch.randn(2), "draws_by_hand"))
not_sampled = answers.wrong("a2c_losses", "not-sampled")
not_sampled(draws(lambda: torch.rand(2), "draws_uniform_noise"))
not_sampled(draws(lambda: 12**0.5 * (torch.rand(2) - 0.5), "draws_uniform_noise_of_the_right_spread"))
not_sampled(draws(lambda: STD * torch.randn(2), "scales_by_the_variance"))
not_sampled(draws(lambda: torch.randn(()), "draws_one_number_for_both"))
not_sampled(draws(lambda: torch.tensor([1.0, -1.0]), "always_adds_the_same"))


@answers.wrong("a2c_losses", "leaf-loss")
def goes_back_to_the_report(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    actor_loss, critic_loss = sound(*play(copied(actor, state), critic, state, reward_of))
    return actor_loss.requires_grad_(), critic_loss


@answers.wrong("a2c_losses", "actor-cut")
def flags_the_means(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    return sound(*play(copied(actor, state).requires_grad_(), critic, state, reward_of))


@answers.wrong("a2c_losses", "leak")
def only_stacks(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    log_prob, advantage = play(torch.stack(actor(state)), critic, state, reward_of)
    return -advantage * log_prob, advantage.square()


@answers.wrong("a2c_losses", "critic-cut")
def detaches_for_both(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    log_prob, advantage = play(torch.stack(actor(state)), critic, state, reward_of)
    return sound(log_prob, advantage.detach())


@answers.wrong("a2c_losses", "critic-leak")
def returns_the_total_for_the_critic(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    actor_loss, critic_loss = fills_an_empty_tensor(actor, critic, state, reward_of)
    return actor_loss, actor_loss + critic_loss


@answers.wrong("a2c_losses", "zero")
def blames_sample(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    policy = Normal(torch.stack(actor(state)), STD)
    action = policy.rsample()
    return sound(policy.log_prob(action).sum(), reward_of(state, action) - critic(state))


@answers.wrong("a2c_losses", "wrong-scale")
def drops_the_advantage(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    log_prob, advantage = play(torch.stack(actor(state)), critic, state, reward_of)
    return -log_prob, advantage.square()


@answers.wrong("a2c_losses", "not-sampled")
def acts_at_the_mean(actor: Any, critic: Any, state: Tensor, reward_of: Reward) -> Losses:
    means = torch.stack(actor(state))
    return sound(Normal(means, STD).log_prob(means.detach()).sum(), reward_of(state, means) - critic(state))


def track(tracker: Any, frames: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The features and the squared errors, both with their history."""
    features = tracker.body(frames)
    positions = torch.cat([tracker.x_head(features), tracker.y_head(features)], dim=1)
    return features, (positions - targets).square().sum(dim=1)


def doubt(tracker: Any, features: Tensor, errors: Tensor) -> Tensor:
    return nn.functional.mse_loss(tracker.doubt_head(features).squeeze(1), errors)


@answers.right("tracker_loss")
def concatenates(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.mean() + doubt(tracker, features.detach(), errors.detach())


@answers.right("tracker_loss")
def tracks_again_without_grad(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    with torch.no_grad():
        features, errors = track(tracker, frames, targets)
    return track(tracker, frames, targets)[1].mean() + doubt(tracker, features, errors)


@answers.wrong("tracker_loss", "positions-cut")
def blames_the_detach(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.detach().mean() + doubt(tracker, features, errors.detach())


@answers.wrong("tracker_loss", "label-leak")
def only_mends_the_positions(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.mean() + doubt(tracker, features.detach(), errors)


@answers.wrong("tracker_loss", "label-leak")
def removes_every_cut(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.mean() + doubt(tracker, features, errors)


@answers.wrong("tracker_loss", "feature-leak")
def moves_the_detach(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.mean() + doubt(tracker, features, errors.detach())


@answers.wrong("tracker_loss", "none")
def detaches_the_second_term(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    features, errors = track(tracker, frames, targets)
    return errors.mean() + doubt(tracker, features, errors).detach()


@answers.wrong("tracker_loss", "value-changed")
def drops_the_second_term(tracker: Any, frames: Tensor, targets: Tensor) -> Tensor:
    return track(tracker, frames, targets)[1].mean()


def forward(net: Any, *batch: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The log-probabilities, the values and the targets, all with their history."""
    states, actions, rewards, next_states, gamma = batch
    policy, values = net(states)
    return policy.log_prob(actions), values, rewards + gamma * net(next_states)[1]


@answers.right("shared_loss")
def regresses_on_fixed_targets(net: Any, *batch: Any) -> Tensor:
    log_probs, values, targets = forward(net, *batch)
    return nn.functional.mse_loss(values, targets.detach()) - ((targets - values).detach() * log_probs).mean()


@answers.right("shared_loss")
def transcribes_the_formula(net: Any, *batch: Any) -> Tensor:
    log_probs, values, targets = forward(net, *batch)
    return (-(targets - values).detach() * (log_probs + 2 * values)).mean()


@answers.wrong("shared_loss", "leak")
def fixes_only_the_target(net: Any, *batch: Any) -> Tensor:
    log_probs, values, targets = forward(net, *batch)
    advantages = targets.detach() - values
    return (-advantages * log_probs + advantages.square()).mean()


@answers.wrong("shared_loss", "target-moves")
def fixes_only_the_weight(net: Any, *batch: Any) -> Tensor:
    log_probs, values, targets = forward(net, *batch)
    return (-(targets - values).detach() * log_probs + (targets - values).square()).mean()


@answers.wrong("shared_loss", "critic-cut")
def detaches_the_advantage_at_once(net: Any, *batch: Any) -> Tensor:
    log_probs, values, targets = forward(net, *batch)
    advantages = (targets - values).detach()
    return (-advantages * log_probs + advantages.square()).mean()


@answers.wrong("shared_loss", "body-wrong")
def shields_the_body_from_the_critic(net: Any, *batch: Any) -> Tensor:
    log_probs, _, targets = forward(net, *batch)
    advantages: Tensor = targets.detach() - net.value_head(net.body(batch[0]).detach()).squeeze(1)
    return (-advantages.detach() * log_probs + advantages.square()).mean()


@answers.wrong("shared_loss", "wrong-scale")
def sums_over_the_batch(net: Any, *batch: Any) -> Tensor:
    return len(batch[0]) * transcribes_the_formula(net, *batch)


def sent(losses_of: LossesOf, index: int, network: nn.Module) -> list[Tensor | None]:
    network.zero_grad()
    losses_of()[index].backward()
    return [parameter.grad for parameter in network.parameters()]


def trains(losses_of: LossesOf, index: int, network: nn.Module) -> list[bool]:
    return [slope is not None and bool(slope.norm() > 1e-8) for slope in sent(losses_of, index, network)]


@answers.right("test_wiring")
def uses_backward(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert all(trains(losses_of, 0, actor)) and not any(trains(losses_of, 0, critic))
    assert all(trains(losses_of, 1, critic)) and not any(trains(losses_of, 1, actor))


@answers.right("test_wiring")
def lets_autograd_raise(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    for index, (own, other) in enumerate(((actor, critic), (critic, actor))):
        assert all(slope.any() for slope in torch.autograd.grad(losses_of()[index], list(own.parameters())))
        assert all(slope is None for slope in sent(losses_of, index, other))


@answers.wrong("test_wiring", "misses-the-reply")
def tests_for_a_leaf(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert not any(loss.is_leaf for loss in losses_of())


@answers.wrong("test_wiring", "misses-the-leak")
def tests_only_the_diagonal(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert all(trains(losses_of, 0, actor)) and all(trains(losses_of, 1, critic))


@answers.wrong("test_wiring", "misses-one-layer")
def is_content_with_any_gradient(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert any(trains(losses_of, 0, actor)) and not any(trains(losses_of, 0, critic))


@answers.wrong("test_wiring", "misses-zeros")
def tests_only_for_none(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert all(slope is not None for slope in sent(losses_of, 0, actor)) and not any(trains(losses_of, 0, critic))


@answers.wrong("test_wiring", "misses-the-critic")
def tests_only_the_actor_loss(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert all(trains(losses_of, 0, actor)) and not any(trains(losses_of, 0, critic))


@answers.wrong("test_wiring", "false-alarm")
def forgets_that_grad_accumulates(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    for loss, other in zip(losses_of(), (critic, actor), strict=True):
        loss.backward()
        assert all(parameter.grad is None for parameter in other.parameters())


@answers.wrong("test_wiring", "crashed")
def forgets_allow_unused(losses_of: LossesOf, actor: nn.Module, critic: nn.Module) -> None:
    assert not any(torch.autograd.grad(losses_of()[0], list(critic.parameters())))
