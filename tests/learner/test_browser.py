"""A learner in real JupyterLab."""

import urllib.error
import urllib.request

import pytest
from lab import open_lab

from gradclinic import second_device
from gradclinic.common import progress
from gradclinic.content import find_lesson

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("my notebooks")


@pytest.fixture(scope="module")
def lab(folder):
    with open_lab(folder) as opened:
        yield opened


def test_the_server_wants_its_token(lab):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="403"):
        direct.open(f"{lab.address}/api/contents")


def test_the_first_lesson_from_the_start_page_to_a_pass(lab, folder):
    requested = []
    lab.page.on("request", lambda request: requested.append(request.url))
    lab.open()
    lab.notebook.get_by_role("heading", name="00 · Start here").wait_for()
    assert "Nbgrader" not in lab.page.locator("#jp-MainMenu").inner_text()
    lab.run_all()

    panel = lab.panel()
    panel.get_by_text("gradient cut").wait_for()
    assert panel.get_by_text("None: backward never got here").count() == 2
    panel.get_by_label("Remove detach()").check()
    panel.get_by_text("norm of .grad").wait_for()
    assert panel.get_by_text("None: backward").count() == panel.get_by_text("gradient cut").count() == 0
    panel.get_by_label("Device").press("ArrowDown")
    panel.get_by_text(f"run on {second_device().name}").wait_for()
    what_to_run = lab.notebook.get_by_text("This panel is not running")
    assert what_to_run.count() == 1 and not what_to_run.is_visible()

    answer, check = lab.cell("def penalized_loss"), lab.cell('check("00/penalized_loss"')
    check.get_by_text("Your turn").wait_for()
    hints = lab.cell('hint("00/penalized_loss")')
    assert not hints.get_by_text("Hint 2").is_visible()
    hints.get_by_text("Hint 1").click()
    hints.get_by_text("Hint 2").wait_for()

    starter = find_lesson("00").outline().answer_cell("penalized_loss").source
    for repair, words in ((".detach()", "Not yet"), ("", f"Passed on cpu and {second_device().name}")):
        lab.retype(answer, starter.replace(".item()", repair))
        lab.run(answer)
        lab.run(check)
        check.get_by_text(words).wait_for()
    assert progress.states(folder, ["00/penalized_loss"]) == {"00/penalized_loss": "passed"}

    course_map = lab.cell("course_map()")
    lab.run(course_map)
    course_map.get_by_text("1 of 1").wait_for()
    course_map.get_by_role("link", name="01 The mean").click()
    lab.notebook.get_by_role("heading", name="01 · ").wait_for()
    assert all(url.startswith((lab.address, "data:", "blob:")) for url in requested)


def test_training_draws_curves_that_follow_the_theme(lab):
    lab.open("01_zero_mean_gradient")
    lab.run_all()
    panel = lab.panel()
    panel.get_by_label("Draw with").check()
    panel.get_by_text("Changed lines").wait_for()
    panel.get_by_role("button", name="Train").click()
    panel.get_by_text("Finished after").wait_for()

    def brightness():
        fill = panel.get_by_text("with the switches").evaluate("text => getComputedStyle(text).fill")
        return int(fill.partition("(")[2].partition(",")[0])

    assert brightness() < 80
    lab.dark()
    assert brightness() > 200


def test_a_reopened_notebook_says_what_to_run(lab):
    lab.open("12_column_against_row")
    lab.run_all()
    lab.menu("File", "Save Notebook")
    lab.page.get_by_text("Saving completed").wait_for()
    lab.menu("Kernel", "Shut Down Kernel")
    lab.page.locator("#jp-main-statusbar").get_by_text("No Kernel").wait_for()
    lab.open("12_column_against_row")
    lab.notebook.get_by_text("This panel is not running").first.wait_for()
