import torch
import torch.nn.functional as F
from torch.distributions import Categorical


def softmax_along_another_dimension(body, x):
    F.cross_entropy(body(x).softmax(0), torch.zeros(8).long()).backward()


def a_distribution_from_probabilities(body, x):
    policy = Categorical(probs=body(x).softmax(1))
    policy.log_prob(torch.zeros(8).long()).sum().backward()


def log_probabilities_as_logits(body, x):
    F.cross_entropy(body(x).log_softmax(1), torch.zeros(8).long()).backward()
    F.nll_loss(body(x).log_softmax(1), torch.zeros(8).long()).backward()


def sums_by_hand(body, x):
    body(x).log_softmax(1).sum().backward()
    body(x).softmax(1).logsumexp(1).sum().backward()


def probabilities_as_soft_labels(body, x):
    F.cross_entropy(body(x), body(x + 1).detach().softmax(1)).backward()


def fixed_probabilities_sharpened(body, x):
    (body(x) * torch.randn(8, 4).softmax(1).softmax(1)).sum().backward()


def scaled_in_between(body, x):
    F.binary_cross_entropy_with_logits(10 * body(x).sigmoid() - 5, torch.ones(8, 4)).backward()


def log_probabilities_as_binary_logits(body, x):
    F.binary_cross_entropy_with_logits(body(x).log_softmax(1), torch.ones(8, 4)).backward()


def sigmoids_that_sum_to_one(head, x):
    score = head(torch.randn(8, 4))
    F.cross_entropy(torch.cat([score, -score], 1).sigmoid(), torch.zeros(8).long()).backward()
