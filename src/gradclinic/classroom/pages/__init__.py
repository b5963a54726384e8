"""What people read in a browser: the feedback page, and what is added to Formgrader's pages."""
