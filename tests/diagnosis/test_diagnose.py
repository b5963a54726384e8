"""What `diagnose` finds, and what it leaves alone."""

import json
import random
import textwrap
from pathlib import Path

import pytest
import torch

from gradclinic.diagnosis.kinds import KINDS
from gradclinic.diagnosis.script import run_script

HERE = Path(__file__).parents[1]
CASES = {path.parent.name: json.loads(path.read_text()) for path in sorted(HERE.glob("cases/*/case.json"))}
PRELUDE = """\
import math, numpy as np, torch, torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
body, head, x, y = nn.Linear(3, 4), nn.Linear(4, 1), torch.randn(8, 3), torch.randn(8, 1)
optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)
def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""

pytestmark = pytest.mark.filterwarnings("ignore")


def diagnosed(source):
    Path("train.py").write_text(source)
    report = run_script(Path("train.py"), [], None)
    torch.set_grad_enabled(True)
    assert not any("tracer failed" in " ".join(finding.evidence) for finding in report.findings), report
    return report


def marked(source):
    return [number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# here")]


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case["needs_intent"]])
def test_every_problem_in_a_reported_bug_is_at_a_right_line(name):
    problems = run_script(HERE / "cases" / name / "broken.py", [], None).problems
    assert problems and {problem.line for problem in problems} <= set(CASES[name]["lines"])


@pytest.mark.parametrize(
    "path",
    [*HERE.glob("cases/*/fixed.py"), *HERE.glob("healthy/*.py")],
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_sound_programs_have_no_problem(path):
    report = run_script(path, [], None)
    assert not report.problems and (report.status == "healthy" or path.stem == "func_per_sample"), report


FAULTS = {
    "rewrapped": "h = body(x)\nh = torch.autograd.Variable(h, requires_grad=True)  # here\nlearn(head(h).mean())",
    "rewrapped as a Parameter": "h = nn.Parameter(body(x))  # here\nlearn(head(h).mean())",
    "python-number, through math": """
        size = body.weight.square().sum().item()  # here
        penalty = 0.1 * math.sqrt(size)
        learn(F.mse_loss(head(body(x)), y) + penalty)""",
    "numpy-round-trip": """
        h = body(x).detach().numpy()  # here
        h = np.tanh(h)
        learn(F.mse_loss(head(torch.from_numpy(h)), y))""",
    "detach, hidden by requires_grad": """
        loss = F.mse_loss(head(body(x)).detach(), y)  # here
        loss.requires_grad = True
        learn(loss)""",
    "detach, beside a target's": """
        target = 1 + 0.9 * head(body(x + 1)).detach()
        guess = head(body(x)).detach()  # here
        learn((target - guess).square().mean())""",
    "no-grad, left on": "torch.set_grad_enabled(False)  # here\nh = body(x)\nlearn(head(h).mean())",
    "sample, in a VAE": """
        mean = body(x)
        code = torch.distributions.Normal(mean, 1.0).sample()  # here
        learn(F.mse_loss(head(code), y) + mean.square().mean())""",
    "no-create-graph": """
        points = x.clone().requires_grad_()
        (slope,) = torch.autograd.grad(head(body(points)).sum(), points)  # here
        learn(head(body(x)).mean() + (slope.norm(dim=1) - 1).square().mean())""",
    "non-finite, late": """
        spread = torch.tensor(2.5 - step)
        scale = spread.log()  # here
        learn((head(body(x)) * scale).mean())""",
    "non-finite, in the data": """
        x.numpy()[0, 0] = math.nan if step == 3 else 0
        h = body(x)  # here
        learn(F.mse_loss(head(h.relu()), y))""",
    "non-finite, only in backward": """
        h = head(body(x))
        gap = (h - h.detach() * (step == 3)).square().sqrt()  # here
        learn(gap.mean() + h.square().mean())""",
    "loss-broadcast, by hand": "error = head(body(x)) - y.flatten()  # here\nlearn(error.square().mean())",
    "probs-as-log-probs": "p = body(x).softmax(1)  # here\nlearn(F.nll_loss(p, torch.zeros(8).long()))",
    "parameter-made-in-forward": """
        class Late(nn.Module):
            def forward(self, h):
                return nn.Linear(4, 4)(h)  # here
        learn(head(Late()(body(x))).mean())""",
    "unregistered-parameter, a plain tensor": """
        if not step:
            body.gain = torch.ones(4, requires_grad=True)  # here
        learn(head(body.gain * body(x)).mean())""",
    "no-grad, beside a soft update": """
        if not step:
            slow = nn.Linear(3, 4)
        with torch.no_grad():  # here
            h = body(x)
        learn((head(h.tanh()) - slow(x).mean().detach()).square().mean())
        slow.weight.data.lerp_(body.weight.data, 0.1)""",
    "zero-grad-misplaced": "head(body(x)).mean().backward()\noptimizer.zero_grad()  # here\noptimizer.step()",
    "no-step": "optimizer.zero_grad()  # here\nhead(body(x)).mean().backward()",
    "nothing-clipped, after the step": """
        learn(head(body(x)).mean())
        nn.utils.clip_grad_norm_(body.parameters(), 1.0)  # here""",
    "modified-in-place, by a step": """
        h = head(body(x))
        h.mean().backward(retain_graph=True)
        optimizer.step()  # here
        h.square().mean().backward()""",
    "backward-twice, as in a GAN": """
        fake = body(x)
        judge = torch.optim.SGD(head.parameters(), lr=0.1)
        head(fake).mean().backward()  # here
        judge.step()
        (-head(fake).mean()).backward()""",
    "non-leaf-parameter, refused": "w = torch.ones(2, requires_grad=True).double()  # here\ntorch.optim.Adam([w])",
    "missing-from-optimizer": """
        if not step:
            extra = nn.Linear(4, 4)
            optimizer = torch.optim.SGD([*body.parameters(), *head.parameters()], lr=0.1)  # here
        learn(head(extra(body(x))).mean())""",
    "zero-grad-missing, in a closure": """
        def closure():
            loss = F.mse_loss(head(body(x)), y)
            loss.backward()  # here
            return loss
        optimizer = torch.optim.LBFGS([*body.parameters(), *head.parameters()], max_iter=3)
        optimizer.zero_grad()
        optimizer.step(closure)""",
    "backward-ignores-gradient": """
        class Double(torch.autograd.Function):
            @staticmethod
            def forward(context, h):
                return 2 * h
            @staticmethod
            def backward(context, incoming):
                return torch.full((8, 4), 2.0)  # here
        learn(head(Double.apply(body(x))).mean())""",
}


@pytest.mark.parametrize("name", FAULTS)
def test_one_cause_gives_one_problem_at_its_line(name):
    source = PRELUDE + "for step in range(5):\n" + textwrap.indent(textwrap.dedent(FAULTS[name]), "    ")
    problems = diagnosed(source).problems
    assert [(p.kind, p.line) for p in problems] == [(name.replace(",", "").split()[0], *marked(source))], problems


def test_a_layer_that_starts_from_anothers_weights_is_no_cut():
    replace = "wider = nn.Linear(4, 2)  # here\nwith torch.no_grad(): wider.weight[:1] = head.weight\n"
    loop = "for step in range(3): learn(wider(body(x)).square().mean())"
    assert [(p.kind, p.line) for p in diagnosed(PRELUDE + replace + loop).problems] == [("stale-optimizer", 10)]
    added = "optimizer.add_param_group({'params': wider.parameters()})\n"
    assert diagnosed(PRELUDE + replace + added + loop).problems == []


def test_torchs_own_layers_are_sound_and_a_cut_among_them_is_found():
    source = """
import torch
from torch import nn
embed, lstm, norm = nn.Embedding(9, 8, padding_idx=0), nn.LSTM(8, 8, 2, batch_first=True), nn.BatchNorm1d(8)
transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
model = nn.ModuleList([embed, lstm, norm, transformer])
optimizer = torch.optim.AdamW(model.parameters())
for step in range(4):
    tokens = torch.randint(9, (4, 5))
    memory, _ = lstm(embed(tokens))
    memory = norm(memory.transpose(1, 2)).transpose(1, 2)  # here
    scores = transformer(memory, embed(tokens), tgt_mask=transformer.generate_square_subsequent_mask(5))
    loss = nn.functional.cross_entropy((scores @ embed.weight.T).flatten(0, 1), tokens.flatten())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
    assert diagnosed(source).findings == []
    [problem] = diagnosed(source.replace("  # here", ".detach()")).problems
    assert [problem.line] == marked(source) and len(problem.parameters) == 10


STAGES = [
    "layers[{n}](h).tanh()",
    "h + F.gelu(layers[{n}](h))",
    "layers[{n}](h) * h.sigmoid()",
    "F.layer_norm(layers[{n}](h), (6,))",
]
DECOYS = [
    "log.append(h.norm().item())",
    "log.append(h.detach().numpy().mean())",
    "h = h / (1 + h.detach().abs().mean())",
    "h = h + (h.round() - h).detach()",
    "h = h * (h > h.min()).float().clamp(min=0.5)",
    "h = h.reshape(2, -1).clone().reshape(-1, 6)",
    "with torch.no_grad(): log.append(layers[0](h).argmax())",
]
CUTS = [
    "h.detach()",
    "h.data",
    "torch.tensor(h.tolist())",
    "torch.from_numpy(h.detach().numpy() * 1)",
    "h.detach().clone().requires_grad_()",
    "torch.autograd.Variable(h)",
    "(h * 64).long() / 64",
    "torch.distributions.Normal(h, 0.1).sample()",
]


def random_program(dice):
    count = dice.randint(2, 5)
    lines = ["h = torch.randn(4, 6)"]
    for n in range(count):
        lines += [f"h = {dice.choice(STAGES).format(n=n)}", *dice.sample(DECOYS, dice.randint(0, 2))]
    lines += [
        "loss = F.mse_loss(head(h), torch.randn(4, 1))",
        "optimizer.zero_grad()",
        "loss.backward()",
        "optimizer.step()",
    ]
    start = [
        "import torch, torch.nn.functional as F",
        f"torch.manual_seed({dice.randrange(1000)})",
        f"layers = torch.nn.ModuleList(torch.nn.Linear(6, 6) for _ in range({count}))",
        "head, log = torch.nn.Linear(6, 1), []",
        f"optimizer = torch.optim.{dice.choice(['SGD', 'Adam'])}([*layers.parameters(), *head.parameters()], lr=0.01)",
        "for step in range(3):",
    ]
    return start + [f"    {line}" for line in lines]


@pytest.mark.parametrize("seed", range(60))
def test_a_random_program_is_sound_until_a_cut_is_planted(seed):
    dice = random.Random(seed)
    lines = random_program(dice)
    assert diagnosed("\n".join(lines)).status == "healthy"
    place = dice.randint(8, len(lines) - 4)
    lines.insert(place, f"    h = {dice.choice(CUTS)}")
    assert [problem.line for problem in diagnosed("\n".join(lines)).problems] == [place + 1], "\n".join(lines)


def test_the_manual_lists_every_kind():
    manual = (HERE.parent / "docs" / "diagnose.md").read_text(encoding="utf-8")
    assert [kind for kind in KINDS if f"`{kind}`" not in manual] == []
