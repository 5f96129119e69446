"""The section on what a change does to its own tests."""

from __future__ import annotations

import html
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.base.text import more
from ci_gen.golden.diff import GoldenChange
from ci_gen.reports import golden_diff
from ci_gen.reports.escaping import fenced, one_line, prose, table_line
from ci_gen.reports.remarks import Remark, html_list, markdown_item, remark_lines

TITLE = "What this change does to its tests"
_UNFOLDED = 10


@dataclass(frozen=True)
class Concern(Remark):
    """A change to the tests that is not proven equal or stricter."""

    certain: bool  # True: it checks less. False: it may or may not.


@dataclass(frozen=True)
class Review:
    base: str
    checks_less: tuple[Concern, ...] = ()
    goldens: tuple[GoldenChange, ...] = ()
    lint: tuple[Remark, ...] = ()  # what it finds now, and did not at the base
    others: tuple[Remark, ...] = ()  # added tests, and changes that are equal or stricter
    gaps: tuple[str, ...] = ()  # what could not be looked at

    @property
    def is_empty(self) -> bool:
        return not (self.checks_less or self.goldens or self.lint or self.others or self.gaps)


@dataclass(frozen=True)
class _Part:
    heading: str
    edits: Sequence[Remark] = ()
    lines: Sequence[str] = ()
    is_folded: bool = False


def unproven_heading(count: int) -> str:
    return f"{counted(count, 'change')} to review, which ci-gen cannot prove equal or stricter"


def _parts(review: Review, in_full: bool = False) -> Iterator[_Part]:
    weaker = [concern for concern in review.checks_less if concern.certain]
    unproven = [concern for concern in review.checks_less if not concern.certain]
    if weaker:
        yield _Part(f"It checks less, in {counted(len(weaker), 'way')}", weaker)
    if unproven:
        yield _Part(unproven_heading(len(unproven)), unproven)
    if review.goldens:
        heading, *lines = golden_diff.terminal(review.goldens, review.base[:10]).splitlines()
        yield _Part(heading, lines=[table_line(line) for line in lines[1:]])
        tables = (
            golden_diff.terminal(review.goldens, "", show_all=True).splitlines()[1:] if in_full else lines
        )
        if tables != lines:
            yield _Part(
                "Every changed golden", lines=[table_line(line) for line in tables[1:]], is_folded=True
            )
    if review.lint:
        yield _Part("New findings of lint", review.lint)
    if review.others:
        yield _Part("Added tests, and changes that check no less", review.others, is_folded=True)


def _sentences(review: Review) -> list[str]:
    if review.is_empty:
        return [f"It changes no test, rule or golden since {review.base[:10]}."]
    return [one_line(gap) for gap in review.gaps]


def terminal(review: Review) -> str:
    lines = [f"{TITLE}:", *_sentences(review)]
    for part in _parts(review):
        edits = part.edits[:_UNFOLDED] if part.is_folded else part.edits
        lines += [part.heading, *remark_lines(edits), *(f"  {line}".rstrip() for line in part.lines)]
        if len(edits) < len(part.edits):
            lines.append(f" {more(part.edits, _UNFOLDED)}; the HTML page has all")
    return "\n".join(lines)


def markdown(review: Review, max_bytes: float = math.inf) -> str:
    """Each part keeps its heading, and the first has the first claim to the room."""
    text = "\n".join([f"\n### {TITLE}\n", *(f"{prose(sentence)}\n" for sentence in _sentences(review))])
    parts = list(_parts(review))
    room = max_bytes - len(text.encode()) - 300 * len(parts)
    for part in parts:
        entries = [*map(markdown_item, part.edits), *part.lines]
        kept = []
        for entry in entries:
            if len(entry.encode()) + 2 > room:
                break
            room -= len(entry.encode()) + 2
            kept.append(entry)
        split = 0 if part.is_folded else len(kept) if part.lines else _UNFOLDED
        shown, folded = fenced(kept) if part.lines else "\n".join(kept[:split]), kept[split:]
        if len(kept) < len(entries):
            folded.append(f"\n{len(entries) - len(kept):,} more did not fit here; the HTML page has all.")
        text += "" if part.is_folded else f"\n**{prose(part.heading)}**\n\n{shown}\n"
        if folded:
            label = html.escape(part.heading) if part.is_folded else "The others"
            text += "\n".join([f"\n<details><summary>{label}</summary>\n", *folded, "\n</details>\n"])
    return text


def page(review: Review) -> str:
    body = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in _sentences(review))
    for part in _parts(review, in_full=True):
        table = html.escape("\n".join(part.lines))
        content = html_list(part.edits) if part.edits else f"<pre>{table}</pre>" * bool(table)
        state = "" if part.is_folded else " open"
        body += f"<details{state}><summary>{html.escape(part.heading)}</summary>{content}</details>"
    tone = "no_golden" if review.checks_less or review.gaps else "skipped"
    return f'<section class="panel review {tone}"><h2>{TITLE}</h2>{body}</section>'
