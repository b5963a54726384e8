"""The learner's folder of notebooks, and opening JupyterLab on it."""
