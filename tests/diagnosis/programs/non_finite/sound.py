import math

import torch
import torch.nn.functional as F


def masked_scores(body, head, x, y, learn):
    for _ in range(4):
        scores = body(x).masked_fill(torch.arange(4) == 0, -math.inf)
        learn(F.mse_loss(head(scores.softmax(1)), y))


def a_bad_batch_that_is_skipped_last(body, head, x, optimizer):
    for step in range(3):
        optimizer.zero_grad()
        loss = head(body(x)).mean() * torch.tensor(1.5 - step).log()  # note: non-finite
        loss.backward()
        if loss.isfinite():
            optimizer.step()


def a_bad_batch_that_is_skipped(body, head, x, optimizer):
    for step in range(3):
        optimizer.zero_grad()
        loss = head(body(x)).mean() / torch.tensor(1.0 - step)
        loss.backward()
        if loss.isfinite():
            optimizer.step()


def a_scaler_that_is_still_looking(body, x):
    optimizer, scaler = torch.optim.SGD(body.parameters(), lr=0.1), torch.amp.GradScaler("cpu", init_scale=2.0**40)
    for _ in range(5):
        optimizer.zero_grad()
        scaler.scale(body(x).half().float().square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()


def a_scaler_with_a_fused_optimizer(body, x):
    optimizer = torch.optim.Adam(body.parameters(), fused=True)
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**20)
    for _ in range(12):
        optimizer.zero_grad()
        scaler.scale(body(x).half().float().square().mean()).backward()
        scaler.step(optimizer)
        scaler.update()


def tensors_without_values(body, x):
    torch.ones(2, device="meta").exp()
    body(x).sum().backward()
