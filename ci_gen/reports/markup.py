"""Keeps outside text from being read as Markdown, as HTML, or as a mention."""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

from ci_gen.reports.plain import one_line

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$#!{}]")
# The forges find mentions, references, emoji and links in the rendered text, where a backslash is gone.
_REFERENCE = re.compile(r"([@#!~%&$:])(?=[\w/])|(?<=www)(\.)")


def inert(text: str) -> str:
    """One line in which a zero-width space breaks whatever would notify someone or become a link."""
    return _REFERENCE.sub("\\g<0>\u200b", one_line(text))


def prose(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", inert(text))


def code(text: str) -> str:
    text = one_line(text)
    ticks, space = _ticks(text, 1), " " if "`" in text or not text else ""
    return f"{ticks}{space}{text}{space}{ticks}"


def fenced(lines: Sequence[str]) -> str:
    # GitLab runs a line that starts with a slash as a quick action; indenting rules that out.
    text = "\n".join(f" {line}" if line.startswith("/") else line for line in lines)
    fence = _ticks(text, 3)
    return f"{fence}text\n{text}\n{fence}"


def web_address(url: str | None) -> str | None:
    """The address in a form that cannot break out of a link, or None if it is not a web address."""
    if not url or not re.match(r"https?://", url):
        return None
    return quote(one_line(url), safe="%/:?=&#+@,;~")


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
