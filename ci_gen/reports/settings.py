"""A job's settings, and the changes to jobs, as text."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import click

from ci_gen.plan.resolved import Setting

_WIDEST_LEFT = 52


def settings_text(job_id: str, settings: Sequence[Setting]) -> str:
    lefts = [_left(setting) for setting in settings]
    width = max(len(left) for left in lefts if len(left) <= _WIDEST_LEFT)
    lines = [click.style(job_id, bold=True)]
    for section, group in itertools.groupby(zip(settings, lefts, strict=True), lambda pair: pair[0].section):
        lines += ["", click.style(section, bold=True)]
        for setting, left in group:
            origin = click.style(setting.origin, dim=True) if setting.origin else ""
            lines.append(f"{left:<{width}}  {origin}".rstrip())
            if "\n" in setting.value.strip():
                lines += (f"    {line}".rstrip() for line in setting.value.splitlines())
    return "\n".join(lines)


def value_change(name: str, before: str | None, after: str | None) -> str:
    if any(value and ("\n" in value.strip() or len(value) > 60) for value in (before, after)):
        return f"{name} changed"
    return f"{name}: {'(not set)' if before is None else before} -> {'(not set)' if after is None else after}"


def _left(setting: Setting) -> str:
    return f"  {setting.name}: {'|' if chr(10) in setting.value.strip() else setting.value.strip()}"
