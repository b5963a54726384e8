"""Who is running the notebook, when it is not a person."""

import os

GRADING = "NBGRADER_EXECUTION"  # nbgrader's own variable; `gradclinic check` sets it too
BUILDING = "GRADCLINIC_BUILDING"
SIMULATE = "GRADCLINIC_SIMULATE"  # chooses the simulated device, even where there is a GPU


def grading() -> bool:
    """Nobody will look at panels, and results are not the learner's progress."""
    return bool(os.environ.get(GRADING))


def building() -> bool:
    """The outputs will be read on a git host, so panels draw static pictures."""
    return bool(os.environ.get(BUILDING))
