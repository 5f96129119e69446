"""What holds for many jobs or files is said once, with their names."""

from __future__ import annotations

import html
from collections.abc import Iterable
from dataclasses import dataclass

from ci_gen.base.text import more, some
from ci_gen.reports.escaping import code, one_line, prose, shortened

_NAMED = 3
_LONGEST = 400


@dataclass(frozen=True)
class Remark:
    text: str
    subjects: tuple[str, ...]  # ids or files

    @property
    def words(self) -> str:
        return shortened(one_line(self.text), _LONGEST)


def grouped(found: Iterable[tuple[str, str]]) -> tuple[Remark, ...]:
    """From pairs of a subject and a text."""
    subjects: dict[str, dict[str, None]] = {}
    for subject, text in found:
        subjects.setdefault(text, {})[subject] = None
    return tuple(Remark(text, tuple(names)) for text, names in subjects.items())


def remark_lines(remarks: Iterable[Remark]) -> list[str]:
    return [f"  {one_line(some(remark.subjects, _NAMED))}: {remark.words}" for remark in remarks]


def markdown_item(remark: Remark) -> str:
    named = ", ".join(map(code, remark.subjects[:_NAMED]))
    return f"- {named}{more(remark.subjects, _NAMED)}: {prose(remark.words)}"


def html_list(remarks: Iterable[Remark]) -> str:
    def item(remark: Remark) -> str:
        names = [f"<code>{html.escape(one_line(name))}</code>" for name in remark.subjects]
        return f"<li><b>{html.escape(remark.words)}</b> {html_names(names)}</li>"

    return f"<ul>{''.join(map(item, remarks))}</ul>"


def html_names(names: list[str]) -> str:
    """The first few, and the others behind a fold."""
    if len(names) <= 2 * _NAMED:
        return ", ".join(names)
    rest = f"<details><summary>{more(names, _NAMED)}</summary>{', '.join(names[_NAMED:])}</details>"
    return ", ".join(names[:_NAMED]) + rest
