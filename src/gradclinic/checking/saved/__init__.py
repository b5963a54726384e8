"""Checks the answers in a saved notebook. `gradclinic check` and the class grader both come here."""
