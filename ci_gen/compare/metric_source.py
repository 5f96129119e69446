"""Reads and validates METRIC_SOURCE, which says where a run's metrics are and in which format."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from ci_gen.base.errors import bad_input
from ci_gen.base.scalars import as_texts
from ci_gen.base.yamlfile import position_of
from ci_gen.metrics.source import Source

_PATTERN_HINT = r"Name a group for each metric, as in 'step (?P<step>\d+): loss (?P<loss>\S+)'."


def read_metric_source(settings: Mapping[str, Any] | None) -> Source | None:
    """Return the source that a METRIC_SOURCE block describes, or None if there is no block."""
    if not settings:
        return None
    path = settings.get("path")
    format_name = settings.get("format")
    patterns = as_texts(settings.get("pattern"))
    if path:
        _check_path(path)
    if format_name and patterns:
        raise bad_input(
            "METRIC_SOURCE has a format and a pattern", "Keep one of the two.", position_of(format_name)
        )

    renames = {str(old): str(new) for old, new in (settings.get("rename") or {}).items()}
    # Renaming a field to "step" or "label" is a natural way to say that it is the step or the label.
    key_fields = {new: old for old, new in renames.items() if new in ("step", "label")}
    step = settings.get("step") or key_fields.get("step")
    labels = as_texts(settings.get("label") or key_fields.get("label"))

    conditions = []
    for name, values in (settings.get("where") or {}).items():
        conditions.append((str(name), _plain_strings(as_texts(values))))

    source = Source(
        format=_plain_string(format_name),
        path=_plain_string(path),
        patterns=_plain_strings(patterns),
        rename=tuple((old, new) for old, new in renames.items() if new not in key_fields),
        step=_plain_string(step),
        label=_plain_strings(labels),
        where=tuple(conditions),
    )
    if source.format:
        # The registry imports every reader, which most model configs do not need.
        from ci_gen.metrics.formats.registry import check_format_setting

        check_format_setting(source.format, source.fields, position_of(format_name))
    _check_patterns(patterns, source)
    return source


def _plain_string(text: str | None) -> str | None:
    """Return a YAML string without its position in the file, or None if it is empty or missing."""
    return str(text) if text else None


def _plain_strings(texts: Sequence[str]) -> tuple[str, ...]:
    """Return YAML strings without their positions in the file."""
    return tuple(map(str, texts))


def _check_path(path: str) -> None:
    """Raise unless the path is a valid glob inside the run's output folder."""
    parts = PurePosixPath(path).parts
    if path.startswith(("/", "$")) or ".." in parts:
        raise bad_input(
            f"the path '{path}' is not inside the run's output folder",
            "Write the file under $OUTPUT_PATH, and give its path from there.",
            position_of(path),
        )
    if any("**" in part and part != "**" for part in parts):
        raise bad_input("'**' must be a whole part of the path", "Write '**/*.log'.", position_of(path))


def _check_patterns(patterns: Sequence[str], source: Source) -> None:
    """Raise unless each pattern compiles and has a named group, and some group captures a metric."""
    all_groups: set[str] = set()
    for pattern in patterns:
        try:
            groups = re.compile(pattern).groupindex
        except (re.error, RecursionError, OverflowError) as error:
            raise bad_input(f"the pattern is invalid: {error}", _PATTERN_HINT, position_of(pattern)) from None
        if not groups:
            raise bad_input("the pattern captures no metric", _PATTERN_HINT, position_of(pattern))
        all_groups.update(groups)

    metric_groups = all_groups - {"step", "label", *source.fields}
    if patterns and not metric_groups:
        raise bad_input("the pattern captures no metric", _PATTERN_HINT, position_of(patterns[0]))
