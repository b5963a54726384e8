"""Adds formgrader.js to Formgrader's pages, and serves it the scores. nbgrader has no setting for either."""

import asyncio
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nbgrader.server_extensions.formgrader.base import BaseApiHandler, BaseHandler
from nbgrader.server_extensions.formgrader.handlers import SubmissionHandler
from tornado import web

from gradclinic.classroom.course import Course, is_course
from gradclinic.classroom.pages.standing import standings
from gradclinic.common.templates import render
from gradclinic.errors import ClinicError

SCRIPT = Path(__file__).with_suffix(".js")


def extend_formgrader(server: Any) -> None:
    if BaseHandler.write is not _write_with_script:  # the configuration is run again and again
        server.web_app.add_handlers(".*", [(f"{server.base_url}gradclinic/scores", ScoresHandler)])
        BaseHandler.write, BaseApiHandler.write_error = _write_with_script, _write_cause


def _write_with_script(handler: Any, chunk: Any) -> None:
    is_page = isinstance(chunk, str) and "</body>" in chunk and not isinstance(handler, BaseApiHandler)
    if is_page and handler.get_status() == 200 and is_course(Path(handler.coursedir.root)):
        hub = getattr(handler.identity_provider, "hub_auth", None)
        page = {"base": handler.base_url, "hub": hub and f"{hub.hub_host}{hub.hub_prefix}home"}
        if isinstance(handler, SubmissionHandler):
            page["marking"] = handler.gradebook.find_submission_notebook_by_id(*handler.path_args).student.id
        before, end, after = chunk.rpartition("</body>")
        script = render("classroom/pages/formgrader", page=page, script=SCRIPT.read_text(encoding="utf-8"))
        chunk = before + script + end + after
    web.RequestHandler.write(handler, chunk)


def _write_cause(handler: Any, status: int, **details: Any) -> None:
    """Sends a ClinicError's message to the page, such as the reason why a due date is refused."""
    _, error, _ = details.get("exc_info", (None, None, None))
    if isinstance(error, ClinicError):
        handler.finish({"error": str(error)})
    else:
        BaseHandler.write_error(handler, status, **details)


class ScoresHandler(BaseApiHandler):
    @web.authenticated
    async def get(self) -> None:
        config = self.settings["nbgrader_formgrader"].load_config()  # the late policy may have changed
        course = Course(self.coursedir, config)
        wanted = self.get_argument("assignment", None), self.get_argument("student", None)
        try:
            reply: dict[str, Any] = {"scores": await asyncio.to_thread(_scores, course, *wanted)}
        except (ClinicError, OSError) as error:
            reply = {"error": str(error)}
        self.set_header("Cache-Control", "no-store")
        self.finish(reply)


def _scores(course: Course, assignment: str | None, student: str | None) -> list[dict[str, Any]]:
    with course.gradebook() as gradebook:
        notebooks = {entry.name: len(entry.notebooks) for entry in gradebook.assignments}
    return [
        asdict(standing) | {"notebooks": count}
        for name, count in notebooks.items()
        if assignment in (None, name)
        for standing in standings(course, name, student)
    ]
