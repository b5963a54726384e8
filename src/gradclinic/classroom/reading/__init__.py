"""Takes a folder that a student handed in, and returns their answers. Nothing here runs their code."""
