"""Turns a lesson's source, course/lessons/NN_slug.py, into the learner's notebook and the solution."""
