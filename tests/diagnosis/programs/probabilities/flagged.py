import torch
import torch.nn.functional as F
from torch.distributions import Categorical


def probabilities_to_nll(body, head, x, learn):
    p = body(x).softmax(1)  # problem: probs-as-log-probs
    learn(F.nll_loss(p, torch.zeros(8).long()) + head(x[:, [0, 1, 2, 2]]).mean())


def probabilities_to_cross_entropy(body, x):
    p = body(x).softmax(1)  # problem: double-softmax
    F.cross_entropy(p, torch.zeros(8).long()).backward()


def log_probabilities_to_probs(body, x):
    policy = Categorical(probs=body(x).log_softmax(1))  # problem: log-probs-as-probs
    policy.log_prob(torch.zeros(8).long()).sum().backward()


def probabilities_to_logits(body, x):
    p = body(x).softmax(1)  # problem: double-softmax "a distribution's `logits`"
    Categorical(logits=p.clone()).log_prob(torch.zeros(8).long()).sum().backward()


def classes_in_the_second_of_three_dimensions(body, x):
    p = body(x).T[None].softmax(1)  # problem: double-softmax
    F.cross_entropy(p, torch.zeros(1, 8).long()).backward()


def sigmoid_before_a_loss_with_logits(body, x):
    p = body(x).sigmoid()  # problem: double-softmax
    F.binary_cross_entropy_with_logits(p, torch.ones(8, 4)).backward()
