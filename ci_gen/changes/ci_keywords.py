"""The job keywords of GitLab CI and GitHub Actions whose effect on the tests is known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ci_gen.base.scalars import FALSE_WORDS, is_true
from ci_gen.changes.edits import Edit, as_text
from ci_gen.changes.findings import Conclusion, not_weaker, weaker
from ci_gen.changes.shell_text import commands

_SCRIPTS = ("script", "before_script", "after_script", "run")
_LISTS = ("extends", "needs", "tags", "runs-on")  # each may also be written as one name
_VARIABLES = ("variables", "env", "with", "inputs")  # their keys are the user's own names
_EXCUSES = ("allow_failure", "continue-on-error")


def with_plain_scripts(value: Any) -> Any:
    """Return pipeline settings in a form in which a script's comments and layout make no difference."""
    if isinstance(value, list):
        return list(map(with_plain_scripts, value))
    if not isinstance(value, Mapping):
        return value
    plain = {}
    for key, item in value.items():
        if key in _VARIABLES:
            plain[key] = item
        elif key in _SCRIPTS and not isinstance(item, Mapping):
            plain[key] = commands(item)
        elif key in _LISTS and isinstance(item, str):
            plain[key] = [item]
        else:
            plain[key] = with_plain_scripts(item)
    return plain


def keyword_conclusions(edits: Sequence[Edit], *holders: str) -> Iterator[Conclusion]:
    """Judge the keywords that decide whether a job runs and blocks. `holders` are the keys of the jobs."""
    excuses = [f"{holder}/{keyword}" for holder in holders for keyword in _EXCUSES]
    conditions = [f"{holder}/when" for holder in holders]
    for edit in edits:
        setting = f"{edit.name}: {as_text(edit.after)}"
        if edit.is_under(*excuses):
            is_switched_off = str(edit.after).lower() in FALSE_WORDS
            # Taking away a `false` is not harmless: it may have overridden an inherited `true`.
            is_withdrawn = edit.after is None and is_true(edit.before)
            if edit.key[-1] not in _EXCUSES:
                continue  # a list of exit codes
            if is_switched_off or is_withdrawn:
                yield not_weaker(edit)
            elif is_true(edit.after):
                yield weaker(f"{setting}, so a failure no longer blocks", edit)
        elif edit.is_under(*conditions) and edit.after in ("manual", "never"):
            yield weaker(f"{setting}, so it no longer runs by itself", edit)
