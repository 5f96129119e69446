"""Remarks that hold for many jobs or files. Each is shown once, with their names."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass

from ci_gen.base.text import and_n_more, list_some
from ci_gen.reports.escaping import escape_markdown, markdown_code_span, one_line, shortened

_MAX_NAMES_SHOWN = 3
_MAX_TEXT_LENGTH = 400


@dataclass(frozen=True)
class Remark:
    """A text, and the jobs or files that it holds for."""

    text: str
    subjects: tuple[str, ...]  # ids or files

    @property
    def words(self) -> str:
        """The text as one printable line of limited length."""
        return shortened(one_line(self.text), _MAX_TEXT_LENGTH)


def group_remarks(subjects_and_texts: Iterable[tuple[str, str]]) -> tuple[Remark, ...]:
    """Return one remark for each distinct text, with the distinct subjects that it was paired with."""
    subjects_by_text: dict[str, list[str]] = {}
    for subject, text in subjects_and_texts:
        subjects_by_text.setdefault(text, []).append(subject)

    remarks = []
    for text, subjects in subjects_by_text.items():
        distinct_subjects = tuple(dict.fromkeys(subjects))
        remarks.append(Remark(text, distinct_subjects))
    return tuple(remarks)


def remark_lines(remarks: Iterable[Remark]) -> list[str]:
    """Return an indented line of plain text for each remark."""
    lines = []
    for remark in remarks:
        names = one_line(list_some(remark.subjects, _MAX_NAMES_SHOWN))
        lines.append(f"  {names}: {remark.words}")
    return lines


def markdown_item(remark: Remark) -> str:
    """Return a remark as an item of a Markdown list."""
    names = ", ".join(markdown_code_span(subject) for subject in remark.subjects[:_MAX_NAMES_SHOWN])
    names += and_n_more(remark.subjects, _MAX_NAMES_SHOWN)
    return f"- {names}: {escape_markdown(remark.words)}"


def html_list(remarks: Iterable[Remark]) -> str:
    """Return the remarks as an HTML list."""
    items = []
    for remark in remarks:
        names = [f"<code>{html.escape(one_line(subject))}</code>" for subject in remark.subjects]
        items.append(f"<li><b>{html.escape(remark.words)}</b> {html_names(names)}</li>")
    return f"<ul>{''.join(items)}</ul>"


def html_names(names: list[str]) -> str:
    """Join names that are already HTML. If there are many, all but the first few are folded away."""
    if len(names) <= 2 * _MAX_NAMES_SHOWN:
        return ", ".join(names)
    visible = ", ".join(names[:_MAX_NAMES_SHOWN])
    folded = ", ".join(names[_MAX_NAMES_SHOWN:])
    return f"{visible}<details><summary>{and_n_more(names, _MAX_NAMES_SHOWN)}</summary>{folded}</details>"
