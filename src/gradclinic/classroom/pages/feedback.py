"""Turns a graded notebook into the student's feedback page. The page has no scripts and fetches nothing."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Undefined
from markupsafe import Markup
from nbconvert.exporters import Exporter, HTMLExporter
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from gradclinic.classroom.course import Course, is_course
from gradclinic.classroom.pages.standing import standings
from gradclinic.common.templates import TEMPLATES

LENIENT = TEMPLATES.overlay(undefined=Undefined)  # most fields of a notebook's cell are optional


class FeedbackExporter(HTMLExporter):
    """Writes our page for a lesson. Other assignments, and courses with their own template, get nbconvert's page."""

    def from_notebook_node(self, nb: NotebookNode, resources: Any = None, **options: Any) -> Any:
        converter: Any = self.parent
        course = Course(converter.coursedir, self.config)
        assignment, student = resources["nbgrader"]["assignment"], resources["nbgrader"]["student"]
        if not (is_course(course.root) and assignment in course.assignments()) or self._has_own_template():
            return super().from_notebook_node(nb, resources, **options)
        nb, resources = Exporter.from_notebook_node(self, nb, resources)  # nbgrader's preprocessors add the comments
        [standing] = standings(course, assignment, student)
        if standing.cause:
            self.log.warning("%s has no score in %s: %s", student, assignment, standing.cause)
        style = Markup(HtmlFormatter().get_style_defs(".highlight"))
        page = LENIENT.get_template("classroom/pages/feedback.html.j2")
        return page.render(cells=nb.cells, standing=standing, style=style, markdown=markdown, python=python), resources

    def _has_own_template(self) -> bool:
        folders = [folder for folder in self.extra_template_basedirs if "formgrader" not in Path(folder).parts]
        chosen = {"template_file", "raw_template", "template_paths"} & {*self.config.HTMLExporter}
        return bool(self.template_name != "feedback" or folders or chosen)


class WithMathML(IPythonRenderer):
    """Renders TeX as MathML, which browsers draw without a script from the network."""

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline") or super().inline_math(body)

    def block_math(self, body: str) -> str:
        return _mathml(body, "block") or super().block_math(body)

    def latex_environment(self, name: str, body: str) -> str:
        return _mathml(rf"\begin{{{name}}}{body}\end{{{name}}}", "block") or super().latex_environment(name, body)


def _mathml(tex: str, display: str) -> str:
    tex = re.sub(r"\\arg(?![a-z])", r"\\operatorname{arg}", tex)  # latex2mathml does not know it
    try:
        from latex2mathml.converter import convert

        mathml: str = convert(tex, display=display)
    except Exception:  # of many kinds, for TeX that it cannot read; that is shown as it was written
        return ""
    return re.sub("<mi>(?=[a-z]{2,}<)", '<mi style="margin:0 .17em">', mathml)  # it leaves no space around log or tanh


def markdown(source: str, attachments: Any = None) -> Markup:
    """Renders the staff's Markdown, and trusts its HTML. A student's text was escaped when it was recorded."""
    renderer = WithMathML(escape=False, exclude_anchor_links=True, attachments=attachments)
    return Markup(MarkdownWithMath(renderer=renderer).render(source))


def python(source: str) -> Markup:
    return Markup(highlight(source, PythonLexer(), HtmlFormatter()))
