"""Reads what a backward pass left behind: each parameter's gradient, and the autograd graph."""
