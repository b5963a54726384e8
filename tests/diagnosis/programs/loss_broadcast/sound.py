import torch
import torch.nn.functional as F


def all_pairs_asked_for(body, head, x, y, learn):
    scores = head(body(x)).flatten()
    learn((scores[:, None] - y.flatten()).square().mean())


def each_against_each_other(body, head, x):
    scores = head(body(x))
    flat = scores.flatten()
    (scores - flat).square().mean().backward()


def a_row_against_a_vector(body, head, x, y):
    (head(body(x)).T - y.flatten()).square().mean().backward()


def table_weighted_by_another_table(body, head, x, y):
    gaps = head(body(x)) - y.flatten()
    (gaps * torch.eye(8)).sum().backward()


def table_against_another_table(body, head, x, y):
    gaps = head(body(x)) - y.flatten()
    F.mse_loss(gaps, torch.eye(8)).backward()


def table_reduced_by_rows(body, head, x, y):
    gaps = head(body(x)) - y.flatten()
    gaps.square().sum(1).sqrt().mean().backward()


def table_of_pairwise_probabilities(body, head, x, y):
    gaps = head(body(x)) - y.flatten()
    gaps.sigmoid().mean().backward()


def one_entry_of_the_table(body, head, x, y):
    gaps = head(body(x)) - y.flatten()
    gaps.max().backward()


def a_column_of_weights_for_a_matrix(body, head, x, y):
    (body(x) * y).mean().backward()
    (head(body(x))[:, :, None] * y.flatten()).mean().backward()


def outer_product(body, head, x, y):
    torch.maximum(head(body(x)), y.flatten()).mean().backward()


def column_passed_on_in_the_same_line(body, head, x, y):
    scores = head(body(x)).flatten()
    (scores.unsqueeze(1).exp() - y.flatten()).square().mean().backward()


def two_columns(body, head, x, y):
    (head(body(x)) - y.view(1, 8, 1)).square().mean().backward()
