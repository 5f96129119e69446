"""Renders a job's settings for `ci-gen show`, and a changed setting for `ci-gen diff` and the review."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import click

from ci_gen.plan.job_settings import Setting

_MAX_COLUMN_WIDTH = 52  # A longer setting pushes its own origin to the right, but not those of the others.
_MAX_QUOTED_VALUE_LENGTH = 60


def settings_text(job_id: str, settings: Sequence[Setting]) -> str:
    """Return the settings by section, with the origin of each in a second column."""
    lengths = [len(_name_and_value(setting)) for setting in settings]
    width = max(length for length in lengths if length <= _MAX_COLUMN_WIDTH)

    lines = [click.style(job_id, bold=True)]
    for section, group in itertools.groupby(settings, lambda setting: setting.section):
        lines += ["", click.style(section, bold=True)]
        for setting in group:
            line = _name_and_value(setting).ljust(width)
            if setting.origin:
                line += "  " + click.style(setting.origin, dim=True)
            lines.append(line.rstrip())
            if _has_several_lines(setting.value):
                lines += [f"    {value_line}".rstrip() for value_line in setting.value.splitlines()]
    return "\n".join(lines)


def describe_value_change(name: str, before: str | None, after: str | None) -> str:
    """Return "name: before -> after", or only "name changed" if a value is too long for one line."""
    if _is_too_long_to_quote(before) or _is_too_long_to_quote(after):
        return f"{name} changed"
    if before is None:
        before = "(not set)"
    if after is None:
        after = "(not set)"
    return f"{name}: {before} -> {after}"


def _name_and_value(setting: Setting) -> str:
    """Return a setting's first column. As in YAML, "|" stands for a value that follows on further lines."""
    if _has_several_lines(setting.value):
        return f"  {setting.name}: |"
    return f"  {setting.name}: {setting.value.strip()}"


def _is_too_long_to_quote(value: str | None) -> bool:
    if not value:
        return False
    return _has_several_lines(value) or len(value) > _MAX_QUOTED_VALUE_LENGTH


def _has_several_lines(value: str) -> bool:
    return "\n" in value.strip()
