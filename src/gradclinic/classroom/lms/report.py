"""One page about the class: no scripts, and nothing to fetch."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from html import escape

from gradclinic.classroom.findings import ExerciseResult
from gradclinic.classroom.lms.markbook import Markbook, Sheet
from gradclinic.classroom.marks import Mark
from gradclinic.classroom.scores import Score
from gradclinic.common.markup import BLUE, GREEN, GREY, RED, to_html

MAX_BINS, MAX_MESSAGE = 20, 700
STATES = {"passed": GREEN, "failed": RED, "not-attempted": GREY}
SPELLED_OUT = {"none": "no gradient", "zero": "zero gradient"}  # under "Mistake", these would read as no mistake
STYLE = f"""
:root {{color-scheme: light dark}}
body {{font: 15px/1.5 system-ui, sans-serif; max-width: 64em; margin: 2em auto; padding: 0 1em}}
h2 {{margin-top: 2em; border-bottom: 2px solid {GREY}66}}
h3 {{margin: 1.8em 0 .4em}} h4 {{margin: 1.2em 0 .2em}}
table {{border-collapse: collapse; width: 100%; table-layout: fixed}}
th, td {{text-align: left; vertical-align: top; padding: .3em .8em .3em 0; border-bottom: 1px solid {GREY}44}}
td, details {{overflow-wrap: anywhere}}
code {{background: {GREY}22; padding: 0 .2em}}
summary {{cursor: pointer}} small {{opacity: .75}}
.bar {{display: flex; height: .9em; margin-top: .3em; background: {GREY}22}}
.histogram {{display: flex; gap: 3px; align-items: end; text-align: center; font-size: 13px}}
.histogram > div {{flex: 1; min-width: 0}}
.histogram i {{display: block; background: {BLUE}; border-bottom: 1px solid {GREY}}}
.bar i, .histogram i {{print-color-adjust: exact}}
"""

Attempts = dict[str, ExerciseResult]  # at one exercise, by student


def render_report(book: Markbook, title: str) -> str:
    sections = "\n".join(part for sheet in book.sheets for part in _section(book, sheet))
    # JupyterLab's viewer gives <base> an address, and links within the page would then leave it. base-uri refuses that.
    page = f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'">
<base target="_self">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}: class report</title><style>{STYLE}</style></head>
<body><h1>{escape(title)}: class report</h1>
<p>For the teaching staff: this page names students.</p>
{"".join(f"<p>{escape(note)}</p>" for note in book.notes())}
{_overview(book)}
{sections}
</body></html>
"""
    return page.encode(errors="replace").decode()  # a student's error message may be no Unicode


def histogram(scores: list[float], most: float) -> dict[int, int]:
    """Counts by each bin's lowest score. Bins are a whole number of points wide."""
    top = int(max([most, *scores]))  # extra credit can pass the maximum
    width = max(1, -(-top // MAX_BINS))
    counts = Counter(int(round(score, 6) // width) * width for score in scores)
    return {low: counts[low] for low in range(0, max([top, *counts]) + 1, width)}


def _overview(book: Markbook) -> str:
    rows = []
    for sheet in book.sheets:
        counts = Counter(mark.status for mark in sheet.marks)
        link = f'<a href="#{escape(sheet.assignment)}">{escape(sheet.assignment)}</a>'
        rows.append([link, *(str(counts[s]) for s in ("graded", "needs marking", "needs attention", "missing"))])
    return _table({"Assignment": 36, "Graded": 16, "Need marking": 16, "Need attention": 16, "Missing": 16}, rows)


def _section(book: Markbook, sheet: Sheet) -> Iterator[str]:
    yield f'<h2 id="{escape(sheet.assignment)}">{escape(sheet.assignment)}</h2>'
    yield from _scores(sheet)
    exercises: dict[str, Attempts] = defaultdict(dict)
    for mark in sheet.marks:
        for attempt in mark.result.exercises if mark.result and mark.score is not None else []:
            exercises[attempt.name][mark.student] = attempt
    if exercises:
        yield "<h3>Pass rates</h3>"
        columns = {"Exercise": 28, "Pass rate": 10, "": 26, "Passed": 10, "Failed": 10, "Not attempted": 16}
        yield _table(columns, [_pass_rate(name, attempts) for name, attempts in exercises.items()])
        yield "<h3>Misconceptions</h3>"
        for name, attempts in exercises.items():
            yield f"<h4>{escape(name)}</h4>{_misconceptions(attempts)}"
    yield from _people(book, sheet.marks)


def _scores(sheet: Sheet) -> Iterator[str]:
    yield "<h3>Scores</h3>"
    scores = [mark.score for mark in sheet.marks if mark.score is not None]
    if not scores:
        yield "<p>Nobody has a score yet.</p>"
        return
    middle = f"median {statistics.median(scores):g}, mean {statistics.mean(scores):.1f}"
    yield f"<p>{_students(len(scores))} with a score: {middle}, out of {sheet.max_score:g}, after late penalties."
    if unmarked := sum(mark.status == "needs marking" for mark in sheet.marks):
        yield f"Written answers are still to be marked for {_students(unmarked)}."
    counts = histogram(scores, sheet.max_score)
    bars = "".join(
        f'<div>{count or ""}<i style="height:{120 * count / max(counts.values()):.0f}px"></i>{low}</div>'
        for low, count in counts.items()
    )
    yield f'</p><div class="histogram">{bars}</div>'
    yield "<small>Students by points. A bar runs from its number up to the next.</small>"


def _pass_rate(name: str, attempts: Attempts) -> list[str]:
    counts: Counter[str] = Counter(attempt.state for attempt in attempts.values())
    bar = _bar((counts[state] / len(attempts), colour) for state, colour in STATES.items())
    rate = f"{100 * counts['passed'] // len(attempts)}%"  # rounded down, so that 100% means everyone
    return [escape(name), rate, bar, *(str(counts[state]) for state in STATES)]


def _misconceptions(attempts: Attempts) -> str:
    """Untouched starters all show the lesson's own fault, which says nothing about what a student believes."""
    groups: dict[str, Attempts] = defaultdict(dict)
    for student, attempt in attempts.items():
        if attempt.state == "failed":
            groups[attempt.mistake or "other"][student] = attempt
    rows = []
    for mistake, group in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0])):
        sample = statistics.mode(attempt.message for attempt in group.values())
        who = _folded(_students(len(group)), escape(", ".join(group)))
        name = SPELLED_OUT.get(mistake, mistake)
        rows.append([escape(name), who + _bar([(len(group) / len(attempts), RED)]), _message(sample)])
    return _table({"Mistake": 22, "Shown by": 16, "A sample message": 62}, rows, "<p>No attempt failed.</p>")


def _people(book: Markbook, marks: list[Mark]) -> Iterator[str]:
    def who(mark: Mark) -> str:
        return f"{escape(mark.student)} <small><bdi>{escape(book.students[mark.student].name)}</bdi></small>"

    scored = [(mark, mark.parts) for mark in marks if mark.parts]
    for heading, chosen in (("Late", [pair for pair in scored if pair[1].late]), ("Each student's score", scored)):
        if chosen:
            table = _parts_table([(who(mark), parts) for mark, parts in chosen])
            yield f"<h3>{heading}</h3>{_folded(_students(len(chosen)), table)}"
    yield "<h3>Needs attention</h3>"
    troubled = [[who(mark), _message(mark.cause)] for mark in marks if mark.status == "needs attention"]
    yield _table({"Student": 30, "Why there is no score": 70}, troubled, "<p>Nobody.</p>")
    for status, heading in (("missing", "Nothing handed in"), ("needs marking", "Written answers to mark")):
        if names := [who(mark) for mark in marks if mark.status == status]:
            yield f"<h3>{heading}</h3>{_folded(_students(len(names)), ', '.join(names))}"
    repairs = [[who(m), "<br>".join(map(_message, m.result.repairs))] for m in marks if m.result and m.result.repairs]
    if repairs:
        table = _table({"Student": 30, "What the grader worked around": 70}, repairs)
        yield f"<h3>Repairs</h3>{_folded(_students(len(repairs)), table)}"


def _parts_table(scores: list[tuple[str, Score]]) -> str:
    fields = {"Code": "code", "Written": "written", "Tasks": "task", "Late penalty": "penalty", "Total": "total"}
    if not any(score.max_task for _, score in scores):
        del fields["Tasks"]
    rows = [[who, *(f"{getattr(score, field):g}" for field in fields.values()), score.late] for who, score in scores]
    return _table({"Student": 28, **dict.fromkeys(fields, 10), "": 22}, rows)


def _table(widths: dict[str, int], rows: list[list[str]], if_empty: str = "") -> str:
    """The cells are HTML already."""
    head = "".join(f'<th style="width:{width}%">{title}</th>' for title, width in widths.items())
    body = "\n".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>\n{body}</table>" if rows else if_empty


def _bar(shares: Iterable[tuple[float, str]]) -> str:
    pieces = "".join(f'<i style="width:{share:.1%};background:{colour}"></i>' for share, colour in shares)
    return f'<div class="bar">{pieces}</div>'


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>{body}</details>"


def _message(text: str) -> str:
    return to_html(text[:MAX_MESSAGE] + "…" * (len(text) > MAX_MESSAGE))


def _students(count: int) -> str:
    return f"{count} student{'s' * (count != 1)}"
