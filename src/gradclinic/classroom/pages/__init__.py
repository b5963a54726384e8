"""Turns marks into what people read in a browser: the feedback page, and additions to Formgrader's pages."""
