"""Reads rosters and bulk downloads from Canvas or Moodle (an LMS), and writes grades and the class report."""
