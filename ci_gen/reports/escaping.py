"""Makes values fit to show in a report.

Text from tests and logs is cleaned, shortened, and kept from being read as Markdown, a link or a mention.
Durations and GPU time get a unit that suits their size.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from urllib.parse import quote

from ci_gen.base.scalars import format_duration
from ci_gen.base.text import without_colours

# Control characters, marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# The part of a line that a carriage return lets later text overwrite.
_OVERWRITTEN = re.compile(r"^.*\r(?=.)", re.MULTILINE)
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&$#!{}]")
# The character that starts a mention, a reference, an emoji or a link. GitLab and GitHub look for these in
# the rendered text, so a backslash does not stop them.
_REFERENCE_START = re.compile(r"([@#!~%&$:])(?=[\w/])|(?<=www)(\.)")
_ZERO_WIDTH_SPACE = "\u200b"


def printable(text: str) -> str:
    """Return the text without colours or control characters. A redrawn progress bar keeps its last state."""
    if text.isprintable():
        return text
    text = re.sub(r"\r+\n", "\n", text)
    text = without_colours(text)
    text = _OVERWRITTEN.sub("", text)
    return _UNPRINTABLE.sub("", text)


def one_line(text: str) -> str:
    """Return the printable text with spaces for its line breaks and tabs, and none at its ends."""
    return re.sub("[\n\t\u2028\u2029]+", " ", printable(text)).strip()


def indented_line(line: str) -> str:
    """Return the text as one printable line that keeps its indent."""
    indent = len(line) - len(line.lstrip(" "))
    return " " * indent + one_line(line)


def shortened(text: str, length: int) -> str:
    """Return the text, truncated to `length` characters with "..." at the end if it is longer."""
    if len(text) <= length:
        return text
    return text[: length - 3] + "..."


def log_tail(log: str, lines: int, width: int = 400) -> list[str]:
    """Return the last lines of a log, each printable and at most `width` characters long."""
    all_lines = printable(log).strip("\n").splitlines()
    return [shortened(line.rstrip(), width) for line in all_lines[-lines:]]


def format_seconds(seconds: float) -> str:
    """Return a duration as text, with tenths if it is under ten seconds, or "?" if it is implausible."""
    if not 0 <= seconds < 1e9:
        return "?"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    return format_duration(seconds)


def format_gpu_hours(hours: float, sign: str = "") -> str:
    """Return an amount of GPU time, in minutes or seconds if it is small. `sign` is "+" for a change."""
    if not hours and sign:
        return "the same GPU time"
    if not hours:
        return "no GPU time"
    if abs(hours) >= 1:
        return f"{hours:{sign},.1f} GPU-hours"
    if abs(hours) * 60 >= 1.5:
        return f"{hours * 60:{sign}.0f} GPU-minutes"
    return f"{hours * 3600:{sign}.2g} GPU-seconds"


def without_mentions(text: str) -> str:
    """Return one line in which a zero-width space breaks whatever would notify someone or become a link."""
    return _REFERENCE_START.sub(r"\g<0>" + _ZERO_WIDTH_SPACE, one_line(text))


def escape_markdown(text: str) -> str:
    """Return the text as one line of Markdown that shows it literally, with no mentions or links."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", without_mentions(text))


def markdown_code_span(text: str) -> str:
    """Return the text as a Markdown code span, whatever backticks it contains."""
    text = one_line(text)
    delimiter = _backtick_delimiter(text, min_length=1)
    if "`" in text or not text:
        text = f" {text} "  # Otherwise backticks could run into the delimiter.
    return f"{delimiter}{text}{delimiter}"


def markdown_code_block(lines: Sequence[str]) -> str:
    """Return the lines as a Markdown code block that nothing in them can end."""
    safe_lines = []
    for line in lines:
        if line.startswith("/"):
            line = f" {line}"  # GitLab would run it as a quick action.
        safe_lines.append(line)
    text = "\n".join(safe_lines)
    fence = _backtick_delimiter(text, min_length=3)
    return f"{fence}text\n{text}\n{fence}"


def web_address(url: str | None) -> str | None:
    """Return the address in a form that cannot break out of a link, or None if it is not a web address."""
    if not url or not re.match(r"https?://", url):
        return None
    return quote(one_line(url), safe="%/:?=&#+@,;~")


def _backtick_delimiter(text: str, min_length: int) -> str:
    """Return a row of backticks that is longer than any in the text."""
    longest = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    return "`" * max(min_length, longest + 1)
