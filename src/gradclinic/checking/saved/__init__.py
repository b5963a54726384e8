"""Takes a saved notebook, and returns a verdict for each exercise. `gradclinic check` and the grader use it."""
