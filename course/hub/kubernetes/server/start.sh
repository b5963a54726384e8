#!/bin/sh
# Starts a pod's server. What it switches on is only a matter of menus: the Hub and the exchange decide who may do what.
set -eu
here=$(dirname "$0")

if [ "$JUPYTERHUB_USER" = grader ]; then
    role=grader
    if [ ! -d "$COURSE_ID" ]; then
        # Made aside, so that an interrupted start leaves no half of a course.
        rm -rf .new-course
        gradclinic course init ".new-course/$COURSE_ID"
        mv ".new-course/$COURSE_ID" .
        rmdir .new-course
    fi
    cd "$COURSE_ID"
else
    role=student
    lesson=$(python -P -c "from gradclinic.content import built_lessons; print(built_lessons()[0].starter)")
    # A full disk must not lock its owner out.
    [ -e "$(basename "$lesson")" ] || cp "$lesson" . || rm -f "$(basename "$lesson")"
    # For its labextensions/, which make Submit save first.
    JUPYTER_PATH=$(python -P -c "from gradclinic.hub.state import TEMPLATES; print(TEMPLATES / 'student')")
    export JUPYTER_PATH
fi

export JUPYTER_CONFIG_PATH="$here/$role:$here"
exec jupyterhub-singleuser "$@"
