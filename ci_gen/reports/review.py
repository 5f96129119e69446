"""The section on what a change does to its own tests."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.base.text import more, some
from ci_gen.golden.diff import GoldenChange
from ci_gen.reports import golden_diff
from ci_gen.reports.escaping import code, fenced, one_line, prose, shortened, table_line

TITLE = "What this change does to its tests"
_UNFOLDED = 10
_NAMED = 3
_LONGEST = 300


@dataclass(frozen=True)
class Edit:
    text: str
    subjects: tuple[str, ...]  # ids or files


@dataclass(frozen=True)
class Review:
    base: str
    checks_less: tuple[Edit, ...] = ()
    goldens: tuple[GoldenChange, ...] = ()
    lint: tuple[Edit, ...] = ()  # what it finds now, and did not at the base
    others: tuple[Edit, ...] = ()
    gpu_hours: float = 0.0
    gaps: tuple[str, ...] = ()  # what could not be looked at

    @property
    def is_empty(self) -> bool:
        return not (self.checks_less or self.goldens or self.lint or self.others or self.gaps)


def grouped(found: Iterable[tuple[str, str]]) -> tuple[Edit, ...]:
    """One edit for all the subjects of which the same is said."""
    subjects: dict[str, dict[str, None]] = {}
    for subject, text in found:
        subjects.setdefault(text, {})[subject] = None
    return tuple(Edit(text, tuple(names)) for text, names in subjects.items())


@dataclass(frozen=True)
class _Part:
    heading: str
    edits: Sequence[Edit] = ()
    lines: Sequence[str] = ()
    is_folded: bool = False


def _parts(review: Review) -> Iterator[_Part]:
    if review.checks_less:
        yield _Part(f"It checks less, in {counted(len(review.checks_less), 'way')}", review.checks_less)
    if review.goldens:
        heading, *lines = golden_diff.terminal(review.goldens, review.base[:10]).splitlines()
        yield _Part(heading, lines=[table_line(line) for line in lines[1:]])
    if review.lint:
        yield _Part("New findings of lint", review.lint)
    if review.others:
        cost = f" ({review.gpu_hours:+,.1f} GPU-hours)" if review.gpu_hours else ""
        yield _Part(f"Added tests and changed settings{cost}", review.others, is_folded=True)


def _remarks(review: Review) -> list[str]:
    if review.is_empty:
        return [f"It changes no test, rule or golden since {review.base[:10]}."]
    return [one_line(gap) for gap in review.gaps]


def _words(edit: Edit) -> str:
    return shortened(one_line(edit.text), _LONGEST)


def edit_lines(edits: Iterable[Edit]) -> list[str]:
    return [f"  {one_line(some(edit.subjects, _NAMED))}: {_words(edit)}" for edit in edits]


def terminal(review: Review) -> str:
    lines = [f"{TITLE}:", *_remarks(review)]
    for part in _parts(review):
        edits = part.edits[:_UNFOLDED] if part.is_folded else part.edits
        lines += [part.heading, *edit_lines(edits), *(f"  {line}".rstrip() for line in part.lines)]
        lines += [f" {more(part.edits, _UNFOLDED)}; 'ci-gen diff' lists them"] * (
            len(edits) < len(part.edits)
        )
    return "\n".join(lines)


def markdown(review: Review, max_bytes: float = math.inf) -> str:
    """Each part keeps its heading, and the first has the first claim to the room."""
    text = "\n".join([f"\n### {TITLE}\n", *(f"{prose(remark)}\n" for remark in _remarks(review))])
    parts = list(_parts(review))
    room = max_bytes - len(text.encode()) - 300 * len(parts)
    for part in parts:
        entries = [*map(_markdown_item, part.edits), *part.lines]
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


def _markdown_item(edit: Edit) -> str:
    named = ", ".join(map(code, edit.subjects[:_NAMED]))
    return f"- {named}{more(edit.subjects, _NAMED)}: {prose(_words(edit))}"


def page(review: Review) -> str:
    def item(edit: Edit) -> str:
        names = [f"<code>{html.escape(one_line(name))}</code>" for name in edit.subjects]
        rest = f"<details><summary>{more(names, _NAMED)}</summary>{', '.join(names[_NAMED:])}</details>"
        listed = ", ".join(names[:_NAMED]) + rest * (len(names) > _NAMED)
        return f"<li><b>{html.escape(_words(edit))}</b> {listed}</li>"

    body = "".join(f"<p>{html.escape(remark)}</p>" for remark in _remarks(review))
    for part in _parts(review):
        table = html.escape("\n".join(part.lines))
        content = (
            f"<ul>{''.join(map(item, part.edits))}</ul>"
            if part.edits
            else f"<pre>{table}</pre>" * bool(table)
        )
        state = "" if part.is_folded else " open"
        body += f"<details{state}><summary>{html.escape(part.heading)}</summary>{content}</details>"
    tone = "no_golden" if review.checks_less or review.gaps else "skipped"
    return f'<section class="panel review {tone}"><h2>{TITLE}</h2>{body}</section>'
