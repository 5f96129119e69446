"""The section of a report on what a change does to its own tests, as plain text, Markdown and HTML."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import counted
from ci_gen.base.text import and_n_more
from ci_gen.golden.diff import GoldenChange
from ci_gen.reports import golden_diff
from ci_gen.reports.escaping import escape_markdown, indented_line, markdown_code_block, one_line
from ci_gen.reports.remarks import Remark, html_list, markdown_item, remark_lines

_TITLE = "What this change does to its tests"
_MAX_UNFOLDED_REMARKS = 10
_BYTES_AROUND_A_PART = 300  # set aside in Markdown for each part's heading and markup
_BYTES_AROUND_AN_ENTRY = 2


@dataclass(frozen=True)
class Concern(Remark):
    """A change to the tests that is not proven equal or stricter."""

    certain: bool  # True: it checks less. False: it may or may not.


@dataclass(frozen=True)
class Review:
    """What a change does to its own tests. The fields are keys of the JSON report."""

    base: str  # the commit that the change is compared with
    checks_less: tuple[Concern, ...] = ()
    goldens: tuple[GoldenChange, ...] = ()
    lint: tuple[Remark, ...] = ()  # what lint finds now, and did not find at the base
    others: tuple[Remark, ...] = ()  # added tests, and changes that are equal or stricter
    gaps: tuple[str, ...] = ()  # what could not be looked at

    @property
    def is_empty(self) -> bool:
        """Whether the review has nothing to show."""
        return not (self.checks_less or self.goldens or self.lint or self.others or self.gaps)


@dataclass(frozen=True)
class _Part:
    """A heading of the section, with either remarks or preformatted lines below it."""

    heading: str
    remarks: Sequence[Remark] = ()
    lines: Sequence[str] = ()
    is_folded: bool = False  # The reader has to open it, where the format allows that.


def unproven_heading(count: int) -> str:
    """Return the heading for the changes that may or may not check less."""
    return f"{counted(count, 'change')} to review, which ci-gen cannot prove equal or stricter"


def terminal(review: Review) -> str:
    """Return the section as plain text. A folded part shows only its first few remarks."""
    lines = [f"{_TITLE}:", *_opening_sentences(review)]
    for part in _parts(review):
        remarks = part.remarks
        if part.is_folded:
            remarks = remarks[:_MAX_UNFOLDED_REMARKS]
        lines.append(part.heading)
        lines += remark_lines(remarks)
        lines += [f"  {line}".rstrip() for line in part.lines]
        if len(remarks) < len(part.remarks):
            lines.append(f" {and_n_more(part.remarks, _MAX_UNFOLDED_REMARKS)}; the HTML page has all")
    return "\n".join(lines)


def markdown(review: Review, max_bytes: float = math.inf) -> str:
    """Return the section as Markdown of at most `max_bytes`.

    Each part keeps its heading. The remaining space goes to the entries of the earlier parts first.
    """
    text = f"\n### {_TITLE}\n"
    for sentence in _opening_sentences(review):
        text += f"\n{escape_markdown(sentence)}\n"

    parts = _parts(review)
    free_bytes = max_bytes - len(text.encode()) - _BYTES_AROUND_A_PART * len(parts)
    for part in parts:
        entries = [markdown_item(remark) for remark in part.remarks]
        entries += part.lines
        fitting_entries = []
        for entry in entries:
            size = len(entry.encode()) + _BYTES_AROUND_AN_ENTRY
            if size > free_bytes:
                break
            free_bytes -= size
            fitting_entries.append(entry)
        text += _markdown_part(part, fitting_entries, left_out=len(entries) - len(fitting_entries))
    return text


def _markdown_part(part: _Part, entries: list[str], left_out: int) -> str:
    """Return a part with the entries that fit, and a count of those that did not. A long list is folded."""
    if part.is_folded:
        text = ""
        fold_label = html.escape(part.heading)
        folded_entries = list(entries)
    else:
        if part.lines:
            visible = markdown_code_block(entries)
            folded_entries = []
        else:
            visible = "\n".join(entries[:_MAX_UNFOLDED_REMARKS])
            folded_entries = entries[_MAX_UNFOLDED_REMARKS:]
        text = f"\n**{escape_markdown(part.heading)}**\n\n{visible}\n"
        fold_label = "The others"

    if left_out:
        folded_entries.append(f"\n{left_out:,} more did not fit here; the HTML page has all.")
    if folded_entries:
        text += "\n".join(
            [f"\n<details><summary>{fold_label}</summary>\n", *folded_entries, "\n</details>\n"]
        )
    return text


def page(review: Review) -> str:
    """Return the section for the HTML page, which leaves nothing out."""
    body = "".join(f"<p>{html.escape(sentence)}</p>" for sentence in _opening_sentences(review))
    for part in _parts(review, with_all_tables=True):
        preformatted = html.escape("\n".join(part.lines))
        content = ""
        if part.remarks:
            content = html_list(part.remarks)
        elif preformatted:
            content = f"<pre>{preformatted}</pre>"
        start_tag = "<details>" if part.is_folded else "<details open>"
        body += f"{start_tag}<summary>{html.escape(part.heading)}</summary>{content}</details>"

    # The panel borrows its colour from the CSS class of an outcome.
    color_class = "skipped"
    if review.checks_less or review.gaps:
        color_class = "no_golden"
    return f'<section class="panel review {color_class}"><h2>{_TITLE}</h2>{body}</section>'


def _opening_sentences(review: Review) -> list[str]:
    """Return what stands before the parts: that nothing changed, or what could not be looked at."""
    if review.is_empty:
        return [f"It changes no test, rule or golden since {review.base[:10]}."]
    return [one_line(gap) for gap in review.gaps]


def _parts(review: Review, with_all_tables: bool = False) -> list[_Part]:
    """Return the parts that have content, the most important first."""
    weaker = [concern for concern in review.checks_less if concern.certain]
    unproven = [concern for concern in review.checks_less if not concern.certain]
    parts = []
    if weaker:
        parts.append(_Part(f"It checks less, in {counted(len(weaker), 'way')}", weaker))
    if unproven:
        parts.append(_Part(unproven_heading(len(unproven)), unproven))
    if review.goldens:
        parts += _golden_parts(review, with_all_tables)
    if review.lint:
        parts.append(_Part("New findings of lint", review.lint))
    if review.others:
        parts.append(_Part("Added tests, and changes that check no less", review.others, is_folded=True))
    return parts


def _golden_parts(review: Review, with_all_tables: bool) -> list[_Part]:
    """Return what `ci-gen golden diff` prints. If that is an overview, `with_all_tables` adds the tables."""
    usual_part = _golden_diff_part(review, show_all=False)
    if not with_all_tables:
        return [usual_part]
    all_tables = _golden_diff_part(review, show_all=True).lines
    if all_tables == usual_part.lines:
        return [usual_part]
    return [usual_part, _Part("Every changed golden", lines=all_tables, is_folded=True)]


def _golden_diff_part(review: Review, show_all: bool) -> _Part:
    """Return the text of `ci-gen golden diff` as a part, with its first line for a heading."""
    lines = golden_diff.terminal(review.goldens, review.base[:10], show_all).splitlines()
    body = lines[2:]  # A blank line follows the heading.
    return _Part(lines[0], lines=[indented_line(line) for line in body])
