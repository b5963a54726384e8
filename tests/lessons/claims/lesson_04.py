import pytest
import torch

from claims import FLOWING, NONE, Panel

FAULTY_LINE = "FloatTensor"
CLAIMS = [
    Panel("- C D E ABC ABCE", NONE, cut="means", of="actor"),
    Panel("A", NONE, "only change requires_grad flags of leaf", cut=None, of="actor"),
    Panel("B", NONE, "does not require grad", cut="means", of="actor"),
    Panel("AB", NONE, "a second time", cut="means", of="actor"),
    Panel("AF", NONE, "a second time", cut=None, of="actor"),
    Panel("ABCD", NONE, "modified by an inplace operation", cut="means", of="actor"),
    Panel("ACDF", NONE, "modified by an inplace operation", cut=None, of="actor"),
    Panel("F DF EF ACF", FLOWING, cut=None, of="actor"),
]


def the_leak_changes_the_critics_gradient_and_not_the_actors(lesson):
    sound, leaky = (lesson.outcome(on).readings for on in ("F", "ACF"))
    for one, other in zip(sound, leaky, strict=True):
        assert (one.norm == pytest.approx(other.norm)) == one.name.startswith("actor")


def the_colleague_gets_no_error_a_better_actor_and_a_biased_critic(lesson):
    actor, critic, std = lesson["Actor"](), lesson["new_critic"](), 1.0
    optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.01)
    history = []
    for _ in range(200):
        states = lesson["wishes"](512, 2)
        policy = torch.distributions.Normal(torch.stack(actor(states), dim=1), std)
        actions = policy.sample()
        advantages = lesson["comfort"](states, actions) - critic(states).squeeze(1)
        optimizer.zero_grad()
        (advantages.square() - advantages * policy.log_prob(actions).sum(dim=1)).mean().backward()
        optimizer.step()
        history.append([(policy.mean - states).norm(dim=1).mean().item(), -advantages.mean().item()])
    distance, offset = torch.tensor(history[-40:]).mean(dim=0)
    assert distance < history[0][0] / 2
    assert offset == pytest.approx(1.4, abs=0.1)


def the_offset_adds_noise_to_the_actors_gradient_but_no_bias(lesson):
    count, std = 200_000, lesson["STD"]
    means = torch.full((count, 2), 0.05, requires_grad=True)
    policy = torch.distributions.Normal(means, std)
    actions = policy.sample()
    rewards = lesson["comfort"](torch.zeros(2), actions)
    spreads = []
    for offset in (0, policy.entropy()[0].sum() / 2):
        loss = -((rewards - rewards.mean() - offset) * policy.log_prob(actions).sum(dim=1)).sum()
        (slopes,) = torch.autograd.grad(loss, means)
        spreads.append(slopes.std())
        assert abs(slopes.mean() - 2 * 0.05) < 5 * slopes.std() / slopes.numel() ** 0.5
    assert spreads[1] > 10 * spreads[0]


def the_trackers_loss_falls_while_only_the_doubt_head_learns(lesson):
    tracker = torch.nn.ModuleDict({name: torch.nn.Linear(4, 1) for name in ("x_head", "y_head", "doubt_head")})
    tracker["body"] = torch.nn.Linear(3, 4)
    optimizer = torch.optim.SGD(tracker.parameters(), lr=0.05)
    batch = torch.randn(8, 3), torch.randn(8, 2)
    before = lesson.starter["tracker_loss"](tracker, *batch)
    before.backward()
    optimizer.step()
    assert lesson.starter["tracker_loss"](tracker, *batch) < before
    assert {name.split(".")[0] for name, p in tracker.named_parameters() if p.grad is not None} == {"doubt_head"}
