"""Rewrites of a right notebook that keep its meaning never lower its mark without a flag."""

import copy
import random
import re

import pytest
from classes import ONE_WORKER, SECOND, clinic, configured, hand_in, marks, solved
from students import strip_metadata

from gradclinic.classroom.setup import create_course
from gradclinic.content import find_lesson
from notebooks import cell, code

pytestmark = pytest.mark.sandbox

SEEDS = range(24)
# What the answers use, and ways in which earlier cells can give it the name NEW.
VALUES = ["Normal", "torch.randn", "0.5", "0.2"]
DETOURS = [
    ["NEW = VALUE"],
    ["NEW = None", "def setup():\n    global NEW\n    NEW = VALUE", "setup()"],
    ["NEW = %time VALUE"],
    ["%%capture\nNEW = VALUE"],
    ["NEW = 3", "globals().update(NEW=VALUE)"],
    ["exec('NEW = VALUE')"],
    ["box = []", "def fill(into):\n    into.append(VALUE)", "fill(box)", "NEW = box[0]"],
    ["box = {'it': 1}", "alias = box", "alias['it'] = VALUE", "NEW = box['it']"],
    ["VALUE", "NEW = _"],
    ["for NEW in (0, VALUE):\n    pass"],
    ["NEW = 1", "del NEW", "try:\n    NEW\nexcept NameError:\n    NEW = VALUE"],
    ["async def get():\n    return VALUE", "NEW = await get()"],
    ["import builtins\nbuiltins.NEW = VALUE"],
    ["class Settings:\n    it = 0", "setattr(Settings, 'it', VALUE)", "NEW = Settings.it"],
    [
        "%%writefile NEW_file.py\nimport torch\nfrom torch.distributions import *\nNEW = VALUE",
        "NEW = 0",
        "from NEW_file import *",
    ],
    ["!echo 'NEW = VALUE' > NEW_script.py", "%run -i NEW_script.py"],
    ["from absent_package import show", "NEW = show(VALUE)"],
]
SCRATCH = ["1 / 0", "Normal?", "!ls", "import absent", "%who", "print(oops", "mean = std = 3", "%load_ext autoreload"]


def rewritten(notebook, dice):
    cells, needs_a_package = notebook["cells"], False
    names = ["policy_loss", "search_loss", "actor_loss", "test_estimator"]
    for number, name in enumerate(dice.sample(names, 3)):
        answer, detour = cell(notebook, name), dice.choice(DETOURS)
        value = dice.choice([value for value in VALUES if value in answer["source"]])
        answer["source"] = answer["source"].replace(value, f"new{number}")
        sources = [re.sub("VALUE", value, source.replace("NEW", f"new{number}")) for source in detour]
        at = dice.choice([cells.index(answer), 3])
        cells[at:at] = map(code, sources)
        needs_a_package |= detour is DETOURS[-1]
    for _ in range(3):
        answer = cell(notebook, dice.choice(names))
        at = cells.index(answer) + 1
        edit = dice.choice(["scratch", "copy", "time", "drop the check"])
        if edit == "time":
            answer["source"] = "%%time\n" + answer["source"].removeprefix("%%time\n")
        elif edit == "drop the check":
            cells[:] = [c for c in cells if not "".join(c["source"]).startswith('check("01/actor_loss')]
        else:
            cells.insert(at, code(dice.choice(SCRATCH)) if edit == "scratch" else copy.deepcopy(answer))
    if dice.random() < 0.5:
        strip_metadata(notebook)
    return needs_a_package


def test_a_rewrite_keeps_its_mark_and_is_flagged_only_for_a_missing_package(tmp_path):
    course, expected = configured(create_course(tmp_path / "course", [find_lesson("01")]), ONE_WORKER), {}
    for seed in SEEDS:
        notebook = solved(course, SECOND)
        expected[f"seed{seed}"] = None if rewritten(notebook, random.Random(seed)) else 8
        hand_in(course, SECOND, f"seed{seed}", notebook)
    clinic("course", "grade", cwd=course.root, status=1)
    assert {student: mark.score for student, mark in marks(course, SECOND).items()} == expected
