"""Makes text from tests and logs fit to show, and keeps it from being read as Markdown, HTML or a mention."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from urllib.parse import quote

from ci_gen.base.scalars import format_duration
from ci_gen.base.text import without_colours

# Controls, marks that reorder text, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_REDRAWN = re.compile(r"^.*\r(?=.)", re.MULTILINE)


def printable(text: str) -> str:
    """The text without colours or control characters. Of a redrawn progress bar, the last state is kept."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub("", _REDRAWN.sub("", without_colours(re.sub(r"\r+\n", "\n", text))))


def one_line(text: str) -> str:
    return re.sub("[\n\t\u2028\u2029]+", " ", printable(text)).strip()


def table_line(line: str) -> str:
    """One line that keeps its indent."""
    return " " * (len(line) - len(line.lstrip(" "))) + one_line(line)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def tail(log: str, lines: int, width: int = 400) -> list[str]:
    return [shortened(line.rstrip(), width) for line in printable(log).strip("\n").splitlines()[-lines:]]


def duration(seconds: float) -> str:
    if not 0 <= seconds < 1e9:
        return "?"
    return f"{seconds:.1f}s" if seconds < 9.95 else format_duration(seconds)


def gpu_hours(hours: float, sign: str = "") -> str:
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


_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~&$#!{}]")
# The forges find mentions, references, emoji and links in the rendered text, where a backslash is gone.
_REFERENCE = re.compile(r"([@#!~%&$:])(?=[\w/])|(?<=www)(\.)")


def inert(text: str) -> str:
    """One line in which a zero-width space breaks whatever would notify someone or become a link."""
    return _REFERENCE.sub("\\g<0>\u200b", one_line(text))


def prose(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", inert(text))


def with_code(sentence: str, plain: Callable[[str], str], as_code: Callable[[str], str]) -> str:
    """For our own sentences, which put names between backticks."""
    parts = sentence.split("`")
    return "".join(as_code(part) if n % 2 else plain(f".{part}.")[1:-1] for n, part in enumerate(parts))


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
