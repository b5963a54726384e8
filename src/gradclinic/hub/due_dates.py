"""A Jupyter server extension that takes due dates to the students, who cannot read the gradebook.

Formgrader's server keeps a file in the exchange up to date, and a student's server hands it to the Assignment List.
"""

import asyncio
import json
import os
from datetime import UTC
from pathlib import Path
from typing import Any

from jupyter_server.base.handlers import AuthenticatedFileHandler
from nbgrader.api import Gradebook
from tornado.ioloop import PeriodicCallback

from gradclinic.common.files import write_atomically
from gradclinic.hub.state import Hub

FILE = "due_dates.json"
SECONDS = 5  # it looks again and again, because any program may change the gradebook


def publish(coursedir: Any) -> None:
    """Writes the due dates to the exchange. Everyone can read the file, so it has only released assignments."""
    exchange = Hub(Path(coursedir.root)).exchange
    released = {path.name for path in (exchange / coursedir.course_id / "outbound").glob("*")}
    with Gradebook(coursedir.db_url, coursedir.course_id) as gradebook:
        dates = {entry.name: entry.duedate for entry in gradebook.assignments if entry.name in released}
    text = json.dumps({name: date and date.replace(tzinfo=UTC).isoformat() for name, date in dates.items()})
    path = exchange / FILE
    if not path.exists() or path.read_text() != text:
        write_atomically(path, text)
        path.chmod(0o644)


def _load_jupyter_server_extension(server: Any) -> None:
    if exchange := os.environ.get("GRADCLINIC_EXCHANGE"):  # a student's
        server.web_app.add_handlers(
            ".*", [(f"{server.base_url}gradclinic/({FILE})", AuthenticatedFileHandler, {"path": exchange})]
        )
    else:
        settings = server.web_app.settings  # Formgrader is loaded later
        timer = PeriodicCallback(
            lambda: asyncio.to_thread(publish, settings["nbgrader_formgrader"].coursedir), 1000 * SECONDS
        )
        server.io_loop.add_callback(timer.start)
