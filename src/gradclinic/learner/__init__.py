"""Makes the learner's folder of notebooks, and opens JupyterLab in it."""
