"""Sets up and runs a JupyterHub for one course, on one Linux server."""
