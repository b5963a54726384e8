"""Generates mystery cases: whole training programs with hidden faults."""
