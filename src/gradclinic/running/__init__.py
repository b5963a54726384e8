"""Runs someone else's code from a known state and under a time limit."""
