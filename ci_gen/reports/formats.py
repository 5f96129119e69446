"""The table of report formats. Each is a module here with `render(report) -> str`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ci_gen.reports.report import Report

FORMATS = {
    "terminal": "terminal",
    "junit": "junit",
    "markdown": "markdown",
    "html": "html",
    "json": "json",
}


def render(output_format: str, report: Report) -> str:
    text: str = importlib.import_module(f"ci_gen.reports.{FORMATS[output_format]}").render(report)
    return text
