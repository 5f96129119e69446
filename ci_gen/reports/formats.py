"""The formats of a report. Each is the module of that name in this package, with `render(report) -> str`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ci_gen.reports.report import Report

FORMATS = ("terminal", "junit", "markdown", "html", "json")


def render(output_format: str, report: Report) -> str:
    """Return the report in one of the `FORMATS`. Only that format's module is imported."""
    module = importlib.import_module(f"ci_gen.reports.{output_format}")
    text: str = module.render(report)
    return text
