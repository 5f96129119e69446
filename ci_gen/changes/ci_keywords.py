"""Interprets the job keywords of GitLab CI and GitHub Actions whose effect on the tests is known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ci_gen.base.scalars import FALSE_WORDS, is_true
from ci_gen.changes.edits import Edit, as_text
from ci_gen.changes.findings import Conclusion, not_weaker, weaker
from ci_gen.changes.shell_text import normalized_lines

_SCRIPT_KEYWORDS = ("script", "before_script", "after_script", "run")
_LIST_KEYWORDS = ("extends", "needs", "tags", "runs-on")  # Each may also be written as one name.
_VARIABLE_KEYWORDS = ("variables", "env", "with", "inputs")  # The keys under them are not keywords.
_ALLOW_FAILURE_KEYWORDS = ("allow_failure", "continue-on-error")


def normalize_keywords(value: Any) -> Any:
    """Return CI settings in a form in which two ways of writing the same thing are equal.

    Scripts lose their comments and layout, and a single name becomes a list of one name.
    """
    if isinstance(value, list):
        return [normalize_keywords(item) for item in value]
    if not isinstance(value, Mapping):
        return value

    normalized = {}
    for key, item in value.items():
        if key in _VARIABLE_KEYWORDS:
            normalized[key] = item
        elif key in _SCRIPT_KEYWORDS and not isinstance(item, Mapping):
            normalized[key] = normalized_lines(item)
        elif key in _LIST_KEYWORDS and isinstance(item, str):
            normalized[key] = [item]
        else:
            normalized[key] = normalize_keywords(item)
    return normalized


def keyword_conclusions(edits: Sequence[Edit], *job_patterns: str) -> Iterator[Conclusion]:
    """Judge the edits to the keywords that decide whether a CI job runs, and whether its failure blocks.

    `job_patterns` match the keys under which those keywords stand, such as `jobs/*`.
    """
    allow_failure_patterns = []
    when_patterns = []
    for job_pattern in job_patterns:
        allow_failure_patterns += [f"{job_pattern}/{keyword}" for keyword in _ALLOW_FAILURE_KEYWORDS]
        when_patterns.append(f"{job_pattern}/when")

    for edit in edits:
        if edit.is_under(*allow_failure_patterns):
            yield from _allow_failure_conclusions(edit)
        elif edit.is_under(*when_patterns) and edit.after in ("manual", "never"):
            yield weaker(f"{edit.name}: {edit.after}, so it no longer runs by itself", edit)


def _allow_failure_conclusions(edit: Edit) -> Iterator[Conclusion]:
    """Judge an edit to `allow_failure` or `continue-on-error`. Yield nothing if its effect is unclear."""
    if edit.key[-1] not in _ALLOW_FAILURE_KEYWORDS:
        return  # The edit is to a list of exit codes under it.
    is_set_to_false = str(edit.after).lower() in FALSE_WORDS
    # Removing a `false` is not harmless, since it may have overridden an inherited `true`.
    is_true_removed = edit.after is None and is_true(edit.before)
    if is_set_to_false or is_true_removed:
        yield not_weaker(edit)
    elif is_true(edit.after):
        yield weaker(f"{edit.name}: {as_text(edit.after)}, so a failure no longer blocks", edit)
