"""Turns edits into findings, each of which says whether a change makes the tests check less.

The comparisons in this package list every `Edit`, and draw a `Conclusion` wherever they understand one.
An edit that no conclusion accounts for has an unknown effect, and is listed for a person to review.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ci_gen.changes.edits import Edit, Key, as_text
from ci_gen.changes.shell_text import new_ways_to_succeed
from ci_gen.reports.remarks import Remark, group_remarks
from ci_gen.reports.review import Concern

# Selects edits: one edit, a pattern such as "clusters/*/retries", or the literal first parts of a key.
# A name that the user chose needs the literal form, since it may contain a slash or a wildcard.
EditSelector = Edit | str | Key


class Effect(enum.Enum):
    """What a change does to the strictness of the tests."""

    WEAKER = "weaker"
    UNKNOWN = "unknown"
    NOT_WEAKER = "not weaker"


@dataclass(frozen=True)
class ReviewFinding:
    """One change, as it is shown to a reviewer."""

    subject: str  # a job's id, or a file
    text: str
    effect: Effect


@dataclass(frozen=True)
class Conclusion:
    """What a comparison found out, and which edits that accounts for."""

    effect: Effect
    text: str  # If it is empty, the edits are listed in their own words.
    selectors: tuple[EditSelector, ...]

    def accounts_for(self, edit: Edit) -> bool:
        """Return whether one of the selectors matches the edit."""
        return any(_selects(selector, edit) for selector in self.selectors)


def weaker(text: str, *selectors: EditSelector) -> Conclusion:
    """Conclude that the tests check less. `text` is shown in place of the selected edits."""
    return Conclusion(Effect.WEAKER, text, selectors)


def unknown(text: str, *selectors: EditSelector) -> Conclusion:
    """Conclude that the tests may check less. `text` is shown in place of the selected edits."""
    return Conclusion(Effect.UNKNOWN, text, selectors)


def not_weaker(*selectors: EditSelector) -> Conclusion:
    """Conclude that the selected edits are harmless, unless a conclusion with a text selects them too."""
    return Conclusion(Effect.NOT_WEAKER, "", selectors)


def classify(
    subject: str, edits: Iterable[Edit], conclusions: Iterable[Conclusion], harmless_patterns: Sequence[str]
) -> Iterator[ReviewFinding]:
    """Yield a finding for each conclusion that has a text, and then for each edit that those leave out.

    Such an edit is not weaker if it matches a harmless pattern, or a conclusion without a text accounts
    for it. Otherwise its effect is unknown.
    """
    with_text = []
    without_text = []
    for conclusion in conclusions:
        if conclusion.text:
            with_text.append(conclusion)
        else:
            without_text.append(conclusion)

    for conclusion in with_text:
        yield ReviewFinding(subject, conclusion.text, conclusion.effect)

    for edit in edits:
        if _is_accounted_for(edit, with_text):
            continue
        if edit.is_under(*harmless_patterns) or _is_accounted_for(edit, without_text):
            yield ReviewFinding(subject, edit.describe(), Effect.NOT_WEAKER)
        else:
            yield ReviewFinding(subject, _describe_with_warning(edit), Effect.UNKNOWN)


def group_concerns(findings: Sequence[ReviewFinding]) -> tuple[Concern, ...]:
    """Group the findings that are not known to be harmless. Those that certainly check less come first."""
    listed = []
    for remark in group_findings(findings, Effect.WEAKER):
        listed.append(Concern(remark.text, remark.subjects, certain=True))
    for remark in group_findings(findings, Effect.UNKNOWN):
        listed.append(Concern(remark.text, remark.subjects, certain=False))
    return tuple(listed)


def group_findings(findings: Sequence[ReviewFinding], effect: Effect) -> tuple[Remark, ...]:
    """Return the findings with this effect. Those that differ only in their subject become one remark."""
    return group_remarks((finding.subject, finding.text) for finding in findings if finding.effect is effect)


def _is_accounted_for(edit: Edit, conclusions: Iterable[Conclusion]) -> bool:
    return any(conclusion.accounts_for(edit) for conclusion in conclusions)


def _selects(selector: EditSelector, edit: Edit) -> bool:
    """Return whether the selector is this edit, a pattern that its key matches, or the start of its key."""
    if isinstance(selector, str):
        return edit.is_under(selector)
    if isinstance(selector, Edit):
        return edit == selector
    return edit.key[: len(selector)] == selector


def _describe_with_warning(edit: Edit) -> str:
    """Describe an edit, with a warning if it adds a shell idiom such as `|| true`."""
    idioms = new_ways_to_succeed(as_text(edit.before), as_text(edit.after))
    if idioms:
        return f"{edit.describe()} ('{idioms[0]}' may hide a failure)"
    return edit.describe()
