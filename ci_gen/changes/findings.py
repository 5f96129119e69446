"""Decides what each edit does to the tests. An edit that nothing accounts for may check less."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ci_gen.changes.edits import Edit, Key, as_text
from ci_gen.changes.shell_text import new_ways_to_succeed
from ci_gen.reports.remarks import Remark, grouped
from ci_gen.reports.review import Concern

# One edit, a pattern of keys, or the literal start of keys. A name that the user chose needs the last.
Cover = Edit | str | Key


class Effect(enum.Enum):
    WEAKER = "weaker"
    UNKNOWN = "unknown"
    NOT_WEAKER = "not weaker"


@dataclass(frozen=True)
class ReviewFinding:
    subject: str  # a job's id, or a file
    text: str
    effect: Effect


@dataclass(frozen=True)
class Conclusion:
    """What a comparison found out, and which edits that accounts for."""

    effect: Effect
    text: str  # empty where the edits speak for themselves
    covers: tuple[Cover, ...]

    def accounts_for(self, edit: Edit) -> bool:
        return any(_is_covered(edit, cover) for cover in self.covers)


def weaker(text: str, *covers: Cover) -> Conclusion:
    return Conclusion(Effect.WEAKER, text, covers)


def unknown(text: str, *covers: Cover) -> Conclusion:
    return Conclusion(Effect.UNKNOWN, text, covers)


def not_weaker(*covers: Cover) -> Conclusion:
    return Conclusion(Effect.NOT_WEAKER, "", covers)


def classify(
    subject: str, edits: Iterable[Edit], conclusions: Iterable[Conclusion], harmless: Sequence[str]
) -> Iterator[ReviewFinding]:
    """Yield the conclusions that have words of their own, and then each edit that they do not describe."""
    conclusions = list(conclusions)
    described = [one for one in conclusions if one.text]
    for conclusion in described:
        yield ReviewFinding(subject, conclusion.text, conclusion.effect)
    for edit in edits:
        if any(one.accounts_for(edit) for one in described):
            continue
        if edit.is_under(*harmless) or any(one.accounts_for(edit) for one in conclusions):
            yield ReviewFinding(subject, edit.describe(), Effect.NOT_WEAKER)
        else:
            yield ReviewFinding(subject, edit.describe() + _warning(edit), Effect.UNKNOWN)


def concerns(findings: Sequence[ReviewFinding]) -> tuple[Concern, ...]:
    """Group the findings that are not known to be harmless. Those that certainly check less come first."""
    return tuple(
        Concern(remark.text, remark.subjects, certain=effect is Effect.WEAKER)
        for effect in (Effect.WEAKER, Effect.UNKNOWN)
        for remark in remarks(findings, effect)
    )


def remarks(findings: Sequence[ReviewFinding], effect: Effect) -> tuple[Remark, ...]:
    return grouped((one.subject, one.text) for one in findings if one.effect is effect)


def _is_covered(edit: Edit, cover: Cover) -> bool:
    if isinstance(cover, str):
        return edit.is_under(cover)
    if isinstance(cover, Edit):
        return edit == cover
    return edit.key[: len(cover)] == cover


def _warning(edit: Edit) -> str:
    ways = new_ways_to_succeed(as_text(edit.before), as_text(edit.after))
    return f" ('{ways[0]}' may hide a failure)" if ways else ""
