"""The lines that the switches changed."""

import difflib
import html

from gradclinic.common.markup import BLUE, RED

SHADES = {"-": f"background:{RED}26", "+": f"background:{BLUE}30;font-weight:bold", " ": "opacity:.7"}


def changed_lines(before: str, after: str, context: int = 0) -> list[str]:
    lines = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=context, lineterm=""))[3:]
    return [" ⋮" if line.startswith("@@") else line for line in lines]


def changes_as_html(before: str, after: str) -> str:
    lines = changed_lines(before, after)
    return code_block("".join(f'<div style="{SHADES[line[0]]}">{html.escape(line)}</div>' for line in lines))


def code_block(body: str) -> str:
    font = "font-family:var(--jp-code-font-family,monospace);font-size:12.5px;line-height:1.4"
    return f'<pre style="{font};white-space:pre-wrap;margin:4px 0;color:inherit">{body}</pre>' if body else ""
