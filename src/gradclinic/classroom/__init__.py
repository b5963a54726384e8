"""Runs the lessons as nbgrader assignments: takes a roster and submissions, and gives marks and feedback."""
