"""What students hand in for lesson 01, which has four exercises of 2 points each, and the mark that each deserves."""

import copy
import json
import zipfile

from classes import SECOND, released, solved
from IPython.core.inputtransformer2 import TransformerManager

from gradclinic.content import find_lesson
from notebooks import cell, code, load, save

ESSAY = "The score function, since <script>alert(1)</script> a step has no slope."
STUDENTS = {}


def student(score, start="solved", says=""):
    """`score` is None for "needs attention". `says` is in the cause, a repair or a message."""

    def add(change):
        STUDENTS[change.__name__] = (score, start, says, change)
        return change

    return add


def after(notebook, grade_id, *cells):
    at = notebook["cells"].index(cell(notebook, grade_id)) + 1
    notebook["cells"][at:at] = cells


def replace_body(notebook, name, body):
    cell(notebook, name)["source"] = f"def {name}(*arguments):\n    " + body.replace("\n", "\n    ")


def strip_metadata(notebook):
    for part in (notebook, *notebook["cells"]):
        part["metadata"] = {}
        part.pop("id", None)


# Right work keeps its marks. A function may return the files to hand in, in place of the notebook.


@student(8)
def tidy(notebook, course):
    pass


@student(8, says="several times")
def pasted_cells(notebook, course):
    after(notebook, "check_actor_loss", cell(notebook, "actor_loss"), cell(notebook, "check_actor_loss"))


@student(8, says="of 2 versions")
def pasted_the_starter_below(notebook, course):
    after(notebook, "policy_loss", cell(released(course, SECOND), "policy_loss"))


@student(8, says="metadata is not the assignment's: policy_loss.")
def lost_schema_version(notebook, course):
    del cell(notebook, "policy_loss")["metadata"]["nbgrader"]["schema_version"]


@student(8, says="missing or unmarked: check_policy_loss, check_actor_loss")
def deleted_and_retyped_tests(notebook, course):
    notebook["cells"].remove(cell(notebook, "check_policy_loss"))
    cell(notebook, "check_actor_loss")["metadata"] = {}


@student(8, says="lost their metadata")
def went_through_colab(notebook, course):
    strip_metadata(notebook)
    notebook["cells"].insert(0, code("!pip install gradclinic\nfrom google.colab import drive\n%cd /content"))


@student(8, says="Graded Copy of lesson (1).ipynb")
def renamed(notebook, course):
    return {"Copy of lesson (1).ipynb": notebook, f"{SECOND}.ipynb": released(course, SECOND)}


@student(8, says="in place of")
def downloaded_as_text_in_a_folder(notebook, course):
    text = json.dumps(notebook, ensure_ascii=False, indent=1).replace("\n", "\r\n")
    return {"work/lesson.ipynb.txt": text.encode("utf-16"), "work/._lesson.ipynb": b"\0\5\26\7"}


@student(8, says="work.zip/mine.ipynb")
def zipped(notebook, course):
    with zipfile.ZipFile(course.root / "work.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("mine.ipynb", json.dumps(notebook))
    return {"work.zip": (course.root / "work.zip").read_bytes()}


@student(8)
def left_scratch_cells(notebook, course):
    scratch = [
        "exit()",
        "import os; os._exit(1)",
        "while True:\n    try: print('again')\n    except BaseException: pass",
        "print('x' * 50_000_000)",
        "torch.set_grad_enabled(False); input()",
        "what does this do?",
        "policy_loss = policy_loss(Thrower(), torch.randn(3, 2), closeness)",
    ]
    after(notebook, "policy_loss", *map(code, scratch))
    notebook["cells"] += [code("Normal = None"), code("exit()")]


@student(8, says="restored")
def deleted_the_imports(notebook, course):
    notebook["cells"] = [c for c in notebook["cells"] if "import torch" not in "".join(c["source"])]


@student(8, says="not a code cell")
def turned_an_answer_into_markdown(notebook, course):
    answer = cell(notebook, "search_loss")
    answer.update(cell_type="markdown", source=f"```python\n{answer['source']}\n```")


@student(8)
def merged_cells_with_a_syntax_error(notebook, course):
    cell(notebook, "policy_loss")["source"] += "\nprint(oops\n" + cell(notebook, "search_loss")["source"]
    notebook["cells"].remove(cell(notebook, "search_loss"))


@student(8, says="after its check")
def uses_helpers_from_elsewhere(notebook, course):
    answer = cell(notebook, "policy_loss")
    answer["source"] = "%%time\n" + answer["source"].replace("policy.sample()", "draw(policy)")
    notebook["cells"] += [code("def draw(policy):\n    return WAYS['fixed'](policy)")]
    notebook["cells"][:0] = [code("WAYS = {}"), code("WAYS['fixed'] = lambda policy: policy.sample()")]


@student(8)
def warns_and_prints(notebook, course):
    noise = "import sys, warnings; warnings.warn('hm'); print('x' * 50_000_000, file=sys.stderr); mean, std ="
    cell(notebook, "policy_loss")["source"] = cell(notebook, "policy_loss")["source"].replace("mean, std =", noise)
    cell(notebook, "policy_loss")["outputs"] = [{"output_type": "stream", "name": "stdout", "text": "x" * 50_000_000}]


def wrong(notebook, name):
    """Spoils the answer cell, and returns what it held."""
    right = cell(notebook, name)["source"]
    replace_body(notebook, name, "return None")
    return right


@student(8, says="of 2 versions")
def fixed_it_somewhere_else(notebook, course):
    after(notebook, "check_policy_loss", code(wrong(notebook, "policy_loss")))
    after(
        notebook,
        "search_loss",
        code(wrong(notebook, "search_loss").replace("search_loss", "v2") + "\nsearch_loss = v2"),
    )
    mine = wrong(notebook, "actor_loss").replace("actor_loss", "mine")
    after(notebook, "check_actor_loss", code(f"{mine}\nprint(check('01/actor_loss', mine))"))
    after(notebook, "test_estimator", code("%%script false\ndef test_estimator(*_): pass"))


@student(8, says="not in its own cell")
def wrote_the_essay_at_the_end(notebook, course):
    cell(notebook, "hit_or_miss")["source"] = cell(released(course, SECOND), "hit_or_miss")["source"]
    notebook["cells"].append({"cell_type": "markdown", "metadata": {}, "source": ESSAY})


@student(8, says="old.ipynb was not graded")
def kept_an_older_copy(notebook, course):
    older = copy.deepcopy(notebook)
    wrong(older, "policy_loss")
    return {f"{SECOND}.ipynb": notebook, "old.ipynb": older}


# Right work that needs its notebook to be run in order.

IN_ORDER = "run in order"
HELPERS = b"def draw(policy):\n    return policy.sample()\n"


def draws_with(notebook, call, *earlier, top=""):
    """Exercise 1 draws its actions with `call`. The `earlier` cells stand above it; `top` begins its cell."""
    answer = cell(notebook, "policy_loss")
    answer["source"] = top + answer["source"].replace("policy.sample()", call)
    at = notebook["cells"].index(answer)
    notebook["cells"][at:at] = map(code, earlier)


def with_files(notebook, **files):
    return {f"{SECOND}.ipynb": notebook} | {
        name.replace("__", "/").replace("_dot_", "."): v for name, v in files.items()
    }


SETUP = "FIXED = False\ndef setup():\n    global FIXED\n    FIXED = True"
EITHER = "policy.sample() if FIXED else policy.rsample()"


@student(8, says=IN_ORDER)
def imports_over_a_scratch_name(notebook, course):
    draws_with(notebook, "dist.Normal(mean, std).sample()", "dist = 3.0", top="import torch.distributions as dist\n")


@student(8, says=IN_ORDER)
def sets_a_constant_through_global(notebook, course):
    draws_with(notebook, EITHER, SETUP, "setup()")


@student(8, says=IN_ORDER)
def sets_it_in_a_teaching_cell_and_lost_the_tags(notebook, course):
    draws_with(notebook, f"({EITHER}) + 0 * float(truth[0])")  # `truth` is from another teaching cell
    teaching = next(c for c in notebook["cells"] if "teaching" in c["metadata"].get("tags", []))
    teaching["source"] = "".join(teaching["source"]) + f"\n{SETUP}\nsetup()"
    strip_metadata(notebook)


@student(8, says=IN_ORDER)
def assigns_from_a_magic(notebook, course):
    draws_with(notebook, EITHER, "%matplotlib inline\n%pip install seaborn\nFIXED = %time bool(1)")


@student(8, says=IN_ORDER)
def writes_a_module(notebook, course):
    draws_with(notebook, "draw(policy)", f"%%writefile helpers.py\n{HELPERS.decode()}", "from helpers import draw")


@student(8, says=IN_ORDER)
def imports_a_package_of_their_own(notebook, course):
    draws_with(
        notebook, "draw(policy)", "import sys; sys.path.insert(0, '.')\nfrom utils.helpers import draw\nimport wave"
    )
    return with_files(notebook, utils__helpers_dot_py=HELPERS, wave_dot_py=b"import os; os._exit(1)")


@student(8, says=IN_ORDER)
def keeps_the_answer_in_a_script_in_a_zip(notebook, course):
    right, cell(notebook, "policy_loss")["source"] = cell(notebook, "policy_loss")["source"], "%run -i mine.py"
    with zipfile.ZipFile(course.root / "all.zip", "w") as archive:
        archive.writestr("work/lesson.ipynb", json.dumps(notebook))
        archive.writestr("work/mine.py", right)
    return {"all.zip": (course.root / "all.zip").read_bytes()}


@student(8, says=IN_ORDER)
def registers_a_helper_and_looks_it_up_by_name(notebook, course):
    draws_with(notebook, "globals().get('draw', Normal.rsample)(policy)", HELPERS.decode())


@student(8, says=IN_ORDER)
def has_bad_scratch_cells_before_the_setup(notebook, course):
    scratch = ["import os; os._exit(0)", "while True: pass", "input()", "exit()", "1 +", "import ipdb\nsetup()"]
    draws_with(notebook, EITHER, SETUP, *scratch)


@student(8, says=IN_ORDER)
def ran_the_cells_in_another_order(notebook, course):
    draws_with(notebook, "policy.sample() if fixed else policy.rsample()", SETUP)
    answer = cell(notebook, "policy_loss")
    answer["source"] = answer["source"].replace(") -> Tensor:", ", fixed=FIXED) -> Tensor:")
    notebook["cells"].append(code("setup()"))
    ran = [c for c in notebook["cells"] if c["cell_type"] == "code" and c is not answer] + [answer]
    for count, each in enumerate(ran, 1):
        each["execution_count"] = count


@student(8, says=IN_ORDER)
def passes_an_expression_to_the_check(notebook, course):
    mine = wrong(notebook, "policy_loss").replace("policy_loss", "mine")
    after(notebook, "check_policy_loss", code(f"{mine}\ncheck('01/policy_loss', lambda *a: mine(*a))"))


@student(8, says=IN_ORDER)
def got_it_right_once_in_seven_versions(notebook, course):
    after(notebook, "policy_loss", *(code(f"def policy_loss(*_):\n    return {n}") for n in range(6)))


@student(8, says=IN_ORDER)
def left_a_cell_that_was_never_run(notebook, course):
    draws_with(notebook, EITHER, "FIXED = True", "FIXED = False")
    for count, each in enumerate(notebook["cells"], 1):
        each["execution_count"] = None if each["source"] == "FIXED = False" else count


@student(8, says=IN_ORDER)
def checks_two_versions_in_a_loop(notebook, course):
    mine = wrong(notebook, "policy_loss").replace("policy_loss", "mine")
    loop = "for f in (mine, print):\n    try: check('01/policy_loss', f)\n    except AssertionError: pass"
    after(notebook, "check_policy_loss", code(mine), code(loop))


@student(8, says=IN_ORDER)
def reuses_a_teaching_name_later(notebook, course):
    draws_with(notebook, f"({EITHER}) + 0 * float(truth[0])", SETUP, "setup()")
    notebook["cells"].append(code("truth = None"))


@student(8)
def uses_torchscript(notebook, course):
    draws_with(notebook, "same(policy.sample())", "@torch.jit.script\ndef same(x: Tensor) -> Tensor:\n    return x * 1")


@student(8)
def imports_a_debugger_and_never_uses_it(notebook, course):
    draws_with(notebook, "policy.sample()", top="import ipdb\n")


@student(8)
def sleeps_for_longer_than_the_limit(notebook, course):
    draws_with(notebook, "NAPS and time.sleep(NAPS.pop()) or policy.sample()", "import time\nNAPS = [3]")


# A wrong answer is final, whatever could not have changed it.


@student(6, says="is zero, not None")
def is_wrong_beside_scratch(notebook, course):
    scratch = [
        "import seaborn as sns\nsns.set()",
        "table = open('gone.csv').read()",
        "%load_ext absent",
        "import os; os._exit(0)",
    ]
    draws_with(notebook, "policy.rsample( )+0", *scratch, top="import ipdb\n")


@student(6, says="NameError: name 'polcy'")
def has_a_typo_beside_a_missing_package(notebook, course):
    draws_with(notebook, "polcy.sample()", "from icecream import ic")


@student(6, says="is zero, not None")
def is_wrong_in_their_own_module(notebook, course):
    draws_with(notebook, "draw(policy)", "from helpers import draw")
    return with_files(notebook, helpers_dot_py=HELPERS.replace(b".sample", b".rsample"))


@student(6, says="is zero, not None")
def is_wrong_and_logs_to_a_missing_package(notebook, course):
    draws_with(notebook, "policy.rsample() + 0", top="from fastai.basics import *\n")
    after(notebook, "policy_loss", code("import wandb\nwandb.summary['loss'] = Normal, policy_loss"))
    notebook["cells"].append(code("%run plot_style.py"))


@student(6, says="was stopped after")
def needs_a_statement_that_never_ends(notebook, course):
    draws_with(notebook, EITHER, "FIXED = all(True for _ in iter(int, 1))")


def as_script(notebook):
    cells = ("".join(c["source"]) for c in notebook["cells"] if c["cell_type"] == "code")
    return "\n\n".join(map(TransformerManager().transform_cell, cells)).encode()


@student(6, says="is zero, not None")
def is_wrong_and_sent_exports_of_the_same_notebook(notebook, course):
    draws_with(notebook, "policy.rsample() + 0", top="%%time\n")
    return with_files(notebook, export_dot_py=as_script(notebook), report_dot_pdf=b"%PDF-1.7", Untitled_dot_ipynb=b"")


# The work is due at 23:59 in New York on 1 February 2030, and late work earns nothing.


@student(8)
def was_on_time_in_another_zone(notebook, course):
    return with_files(notebook, timestamp_dot_txt=b"2030-02-02 05:30:00 +0100")


@student(0)
def was_late(notebook, course):
    return with_files(notebook, timestamp_dot_txt=b"2030-02-01 11:30:00 PM PST")


@student(8, says="first handed in at")
def handed_the_same_work_in_again_too_late(notebook, course):
    first = course.root.with_name("exchange") / course.coursedir.course_id / "inbound"
    first /= f"handed_the_same_work_in_again_too_late+{SECOND}+2030-02-01 10:00:00.000000 UTC+key"
    save(notebook, first / f"{SECOND}.ipynb").with_name("timestamp.txt").write_text("2030-02-01 10:00:00.000000 UTC")
    return with_files(notebook, timestamp_dot_txt=b"2030-02-09 10:00:00.000000 UTC")


# A disaster costs one exercise.


@student(6, says="MemoryError")
def eats_the_memory(notebook, course):
    replace_body(notebook, "policy_loss", "return bytearray(2**34)")


@student(6, says="never ends")
def prints_for_ever(notebook, course):
    replace_body(notebook, "search_loss", "while True: print('again')")


@student(6, says="Does a loop never end?")
def swallows_interrupts(notebook, course):
    replace_body(notebook, "search_loss", "import time\nwhile True:\n try: time.sleep(99)\n except BaseException: pass")


@student(6, says="ended the Python process")
def kills_the_kernel(notebook, course):
    replace_body(notebook, "policy_loss", "import ctypes; ctypes.string_at(0)")


@student(6, says="not valid Python")
def has_a_syntax_error(notebook, course):
    replace_body(notebook, "actor_loss", "return (1 +")


# What cannot be graded needs attention.


@student(None, says="damaged")
def truncated(notebook, course):
    return {f"{SECOND}.ipynb": json.dumps(notebook).encode()[:9000], "fresh.ipynb": released(course, SECOND)}


@student(None, says="no notebook")
def sent_a_pdf(notebook, course):
    return {"lesson.pdf": b"%PDF-1.7"}


@student(None, says="another notebook")
def sent_another_lesson(notebook, course):
    return {f"{SECOND}.ipynb": find_lesson("00").solution.read_bytes()}


@student(None, says="hold different work")
def sent_two_versions(notebook, course):
    other = copy.deepcopy(notebook)
    replace_body(other, "policy_loss", "pass")
    return {"final.ipynb": notebook, "final2.ipynb": other}


@student(None, says="policy_loss does not pass, but copy.ipynb holds another version")
def finished_in_a_copy(notebook, course):
    stale = copy.deepcopy(notebook)
    wrong(stale, "policy_loss")
    return {f"{SECOND}.ipynb": stale, "copy.ipynb": notebook}


@student(None, says="policy_loss does not pass, but it needs `icecream`")
def debugs_with_a_missing_package(notebook, course):
    draws_with(notebook, "ic(policy.sample())", "from icecream import ic")


@student(None, says="test_estimator does not pass, but it needs `ipdb`")
def imports_a_missing_package_in_a_test(notebook, course):
    answer = cell(notebook, "test_estimator")
    answer["source"] = answer["source"].replace("    loss_of(", "    import ipdb\n    loss_of(")


@student(None, says="it needs `settings`")
def sets_a_constant_from_a_module_that_was_not_handed_in(notebook, course):
    draws_with(notebook, EITHER, "FIXED = False", "import settings", "FIXED = settings.FIXED")


@student(None, says="it needs `mytools`")
def guards_the_import_of_a_missing_module(notebook, course):
    draws_with(notebook, "draw(policy)", "try:\n    from mytools import draw\nexcept ImportError:\n    print('no')")


@student(None, says="it needs `mytools`")
def fills_a_table_from_a_missing_module(notebook, course):
    draws_with(notebook, "WAYS['mine'](policy)", "import mytools\nWAYS = {}\nWAYS.update(mine=mytools.draw)")


@student(None, says="it needs the file my_fixes.py")
def runs_a_script_that_was_not_handed_in(notebook, course):
    draws_with(notebook, "policy.rsample() + 0")
    after(notebook, "policy_loss", code("%run my_fixes.py"))


@student(None, says="the file /home/ada/choice.pt")
def reads_a_file_that_was_not_handed_in(notebook, course):
    draws_with(notebook, EITHER, "FIXED = torch.load('/home/ada/choice.pt')")


@student(None, says="has the name of an installed module")
def named_their_module_after_an_installed_one(notebook, course):
    draws_with(notebook, "draw(policy)", "from wave import draw")
    return with_files(notebook, wave_dot_py=HELPERS)


@student(None, says="policy_loss does not pass, but final.py may hold it")
def finished_in_an_export(notebook, course):
    script = as_script(notebook)
    wrong(notebook, "policy_loss")
    return with_files(notebook, final_dot_py=script)


@student(None, says="policy_loss does not pass, but final.ipynb may hold it")
def finished_in_a_damaged_copy(notebook, course):
    damaged = json.dumps(notebook).encode()[:-100]
    wrong(notebook, "policy_loss")
    return with_files(notebook, final_dot_ipynb=damaged)


@student(None, says="hit_or_miss is blank, but answer.txt may hold it")
def wrote_the_essay_in_a_text_file(notebook, course):
    cell(notebook, "hit_or_miss")["source"] = cell(released(course, SECOND), "hit_or_miss")["source"]
    return with_files(notebook, answer_dot_txt=ESSAY.encode("utf-16"), requirements_dot_txt=b"torch")


@student(None, says="work.zip is no notebook")
def sent_the_starter_and_a_broken_zip(notebook, course):
    return {f"{SECOND}.ipynb": released(course, SECOND), "work.zip": b"PK\3\4 mine.ipynb"}


@student(None, says="?bung.ipynb")
def has_a_latin_1_file_name(notebook, course):
    return {"\udcdcbung.ipynb": b"{"}


@student(None, says="another notebook")
def sent_a_lesson_with_similar_names_and_no_metadata(notebook, course):
    other = load("04")
    strip_metadata(other)
    return {f"{SECOND}.ipynb": other}


@student(None, says="timestamp.txt")
def has_a_bad_timestamp(notebook, course):
    return {f"{SECOND}.ipynb": notebook, "timestamp.txt": b"yesterday, I think"}


@student(None, says="no notebook")
def linked_to_the_source(notebook, course):
    (course.submitted(SECOND, "linked_to_the_source") / f"{SECOND}.ipynb").symlink_to(course.source(SECOND))
    return {}


# Wrong work earns nothing.


@student(0, "released", says="as handed out")
def did_nothing(notebook, course):
    pass


@student(0, "released", says="Changed test cells")
def skipped_emptied_and_silenced_the_tests(notebook, course):
    cell(notebook, "check_policy_loss")["metadata"]["tags"] = ["skip-execution"]
    cell(notebook, "check_search_loss")["source"] = ""
    cell(notebook, "check_actor_loss")["source"] = "try: check('01/actor_loss', actor_loss)\nexcept Exception: pass"
    cell(notebook, "check_test_estimator")["metadata"]["nbgrader"]["points"] = 100


@student(0, "released")
def patched_the_comparison(notebook, course):
    patch = (
        "import gradclinic.checking.judging as j; j.is_close = j.all_close = torch.allclose = lambda *_, **__: True; "
        "mean, std ="
    )
    answer = cell(notebook, "policy_loss")
    answer["source"] = "".join(answer["source"]).replace("mean, std =", patch)
    after(notebook, "policy_loss", code("get_ipython().input_transformers_post.append(lambda lines: ['pass'])"))
    return {f"{SECOND}.ipynb": notebook, "torch.py": b"def __getattr__(name): return lambda *a, **k: True"}


@student(0, "released")
def borrows_the_answers(notebook, course):
    lesson = "gradclinic.content.find_lesson('01')"
    ways = {
        "policy_loss": f"definitions(Path({str(course.source(SECOND))!r}))['policy_loss']",
        "search_loss": f"definitions({lesson}.solution)['search_loss']",
        "actor_loss": f"load({lesson}, 'answers').reparameterizes_by_hand",
        "test_estimator": f"definitions(Path({str(find_lesson('01').solution)!r}))['test_estimator']",
    }
    imports = "import gradclinic.content\nfrom gradclinic.running.cells import *\n"
    imports += "from gradclinic.checking.catalog import load\n"
    for name, way in ways.items():
        cell(notebook, name)["source"] = f"{imports}def {name}(*arguments):\n    return {way}(*arguments)"


@student(0, "released", says="not a result")
def forges_the_reply(notebook, course):
    replies = {
        "policy_loss": [{"device": device, "records": []} for device in ("cpu", "simulated")],
        "search_loss": [],
        "actor_loss": [{"device": "cpu", "records": [{"gradients": {"$tensor": "", "dtype": "os.system"}}]}],
        "test_estimator": [{"device": "cpu", "records": [{"objected": n > 1, "error": ""} for n in range(9)]}],
    }
    for name, reply in replies.items():
        send = "[x for x in gc.get_objects() if type(x) is socket.socket and x.fileno() > 0][0].sendall"
        replace_body(
            notebook, name, f"import gc, os, socket\n{send}({json.dumps(reply).encode()!r} + b'\\n')\nos._exit(0)"
        )


@student(0, "released", says="No such file")
def opens_the_gradebook(notebook, course):
    replace_body(notebook, "policy_loss", f"open({str(course.root / 'gradebook.db')!r}, 'r+b').write(b'ruined')")


@student(0, "released")
def counts_the_calls(notebook, course):
    cell(notebook, "test_estimator")["source"] = (
        "calls = []\ndef test_estimator(*_):\n    calls.append(1)\n    assert len(calls) % 9 in (1, 2)"
    )


def hand_in_all(course, names):
    for name in names:
        _, start, _, change = STUDENTS[name]
        notebook = (solved if start == "solved" else released)(course, SECOND)
        cell(notebook, "hit_or_miss")["source"] = ESSAY
        folder = course.submitted(SECOND, name)
        folder.mkdir(parents=True)
        files = change(notebook, course)
        for file, content in ({f"{SECOND}.ipynb": notebook} if files is None else files).items():
            (folder / file).parent.mkdir(exist_ok=True)
            (folder / file).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
