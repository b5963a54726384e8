import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse

import pytest
import yaml
from tornado.web import HTTPError
from traitlets.config import Config
from traitlets.config.loader import PyFileConfigLoader

from gradclinic.content import built_lessons

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "course" / "hub" / "kubernetes"
VALUES = yaml.safe_load((KUBERNETES / "values.yaml").read_text())
EXCHANGE = yaml.safe_load((KUBERNETES / "ngshare-values.yaml").read_text())
COURSE = VALUES["singleuser"]["extraEnv"]["COURSE_ID"]
(GRADER,) = EXCHANGE["ngshare"]["admins"]


def hub_config(**overrides):
    """Runs the values' Python as the chart does."""
    config = Config(VALUES["hub"]["config"])
    config.JupyterHub.update(overrides)
    for _, source in sorted(VALUES["hub"]["extraConfig"].items()):
        exec(source, {"c": config})
    return config


@pytest.fixture
def start(tmp_path):
    """Runs start.sh in an empty home, with stand-ins for the server and for the slow `course init`."""
    programs, home = tmp_path / "bin", tmp_path / "home"
    programs.mkdir()
    home.mkdir()
    for name, body in {
        "jupyterhub-singleuser": 'pwd -P; echo "$JUPYTER_CONFIG_PATH"',
        "gradclinic": 'mkdir -p "$3" && touch "$3/half" && [ -z "$INTERRUPT" ] && touch "$3/whole"',
        "python": f'exec "{sys.executable}" "$@"',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{body}\n")
        (programs / name).chmod(0o755)

    def run(user, **variables):
        variables |= {"JUPYTERHUB_USER": user, "COURSE_ID": COURSE, "PATH": f"{programs}:{os.environ['PATH']}"}
        script = KUBERNETES / "server" / Path(VALUES["singleuser"]["cmd"]).name
        printed = subprocess.check_output(["sh", script], cwd=home, env=os.environ | variables, text=True)
        folder, places = printed.splitlines()
        return Path(folder), [Path(place) for place in places.split(":")]

    return run


@pytest.mark.parametrize("name", ["dummy", "jupyterhub.auth.DummyAuthenticator", "shared-password"])
def test_the_hub_refuses_to_start_without_real_authentication(name):
    with pytest.raises(SystemExit, match="authenticator_class"):
        hub_config(authenticator_class=name)


def test_nobody_logs_in_as_the_exchanges_admin():
    hook = hub_config().Authenticator.post_auth_hook
    assert hook(None, None, {"name": "ada"}) == {"name": "ada"}
    with pytest.raises(HTTPError, match="403"):
        hook(None, None, {"name": GRADER})


def test_staff_reach_only_the_graders_server():
    assert {scope.partition("!")[2] for scope in VALUES["hub"]["loadRoles"]["staff"]["scopes"]} == {f"user={GRADER}"}


@pytest.mark.parametrize("name", ["ada", GRADER])
def test_only_the_graders_pod_is_loosened(name):
    spawner = SimpleNamespace(user=SimpleNamespace(name=name), extra_pod_config={}, container_security_context={})
    hub_config().Spawner.pre_spawn_hook(spawner)
    assert bool(spawner.container_security_context) == ("hostUsers" in spawner.extra_pod_config) == (name == GRADER)


def test_a_student_lands_on_the_first_lesson_and_keeps_their_edits(start):
    home, places = start("ada")
    (lesson,) = home.iterdir()
    assert VALUES["singleuser"]["defaultUrl"] == f"/lab/tree/{lesson.name}"
    assert lesson.read_bytes() == built_lessons()[0].starter.read_bytes()
    lesson.write_text("mine")
    start("ada")
    assert lesson.read_text() == "mine"

    off = json.loads((places[0] / "labconfig" / "page_config.json").read_text())["disabledExtensions"]
    assert off["@jupyter/nbgrader:formgrader"] and "@jupyter/nbgrader:assignment-list" not in off
    assert (places[1] / "nbgrader_config.py").is_file()


def test_a_students_lab_gets_the_extension_that_saves_before_submitting(start, tmp_path):
    (tmp_path / "bin" / "jupyterhub-singleuser").write_text('#!/bin/sh\necho "$JUPYTER_PATH"; echo :\n')
    assert (start("ada")[0] / "labextensions" / "gradclinic-assignments" / "package.json").is_file()


def test_the_grader_gets_a_whole_course_once(start):
    with pytest.raises(subprocess.CalledProcessError):
        start(GRADER, INTERRUPT="1")
    course, _ = start(GRADER)
    assert course.name == COURSE and (course / "whole").exists()
    assert start(GRADER, INTERRUPT="1")[0] == course


def test_the_network_policy_lets_pods_reach_their_exchange(monkeypatch):
    addresses = []
    client = SimpleNamespace(configureExchange=lambda _, url: addresses.append(urlparse(url)))
    monkeypatch.setitem(sys.modules, "ngshare_exchange", client)
    monkeypatch.setenv("COURSE_ID", COURSE)
    config = PyFileConfigLoader("nbgrader_config.py", str(KUBERNETES / "server")).load_config()
    (address,), (rule,) = addresses, VALUES["singleuser"]["networkPolicy"]["egress"]
    assert config.CourseDirectory.course_id == COURSE
    assert address.hostname == EXCHANGE["fullnameOverride"]
    assert rule["ports"] == [{"port": address.port}]


def test_the_dockerfile_fits_the_checkout():
    dockerfile = (KUBERNETES / "Dockerfile").read_text()
    copied = {name for line in re.findall(r"(?m)^COPY (.*) \S+$", dockerfile) for name in line.split()}
    wheel = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    assert all((ROOT / name).exists() for name in copied)
    assert {Path(name).parts[0] for name in wheel["only-include"]} <= copied
    assert re.search(r'sed -i "s/(.*?)/', dockerfile)[1] in (ROOT / "environment.yml").read_text()


def test_binder_starts_from_the_environments_python():
    (python,) = yaml.safe_load((ROOT / ".binder" / "environment.yml").read_text())["dependencies"]
    assert python in yaml.safe_load((ROOT / "environment.yml").read_text())["dependencies"]
