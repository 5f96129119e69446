"""What the report page and the history page share. Each is one HTML file that needs no network.

assets/page.html is the frame of both. Their scripts are assets/navigation.js and the files beside it.
"""

from __future__ import annotations

import base64
import html
import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote, urlencode

from ci_gen.reports.escaping import one_line, web_address

_ASSETS = Path(__file__).with_name("assets")
_SHARED_SCRIPTS = ("dom.js", "plot.js", "filter.js", "navigation.js")
_COMPRESSION_LEVEL = 4  # Higher levels take much longer and save little.


@dataclass(frozen=True)
class HtmlPage:
    """The parts of a page. All the strings are HTML."""

    kind: str  # "report" or "history", which names its own assets: KIND.css, KIND_plot.js and KIND.js
    name: str
    headline: str
    state: str  # "red", "amber" or "green"
    facts: str
    overview: str  # what stands above the list of jobs
    list_heading: str
    chips: Sequence[str]
    filter_hint: str
    jobs: Sequence[str]
    data: Any  # JSON for the page's script

    def render(self) -> str:
        """Return the complete file."""
        import hashlib  # It loads OpenSSL, which takes 4 MiB that the other formats do not need.

        script_names = (*_SHARED_SCRIPTS, f"{self.kind}_plot.js", f"{self.kind}.js")
        script = "".join(_read_asset(name) for name in script_names)
        # The page's security policy lets only the script with this hash run.
        script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        fields = {
            "script": script,
            "script_hash": script_hash,
            "style": _read_asset("page.css") + _read_asset(f"{self.kind}.css"),
            "data": pack(self.data),
            "name": self.name,
            "headline": self.headline,
            "state": self.state,
            "facts": self.facts,
            "overview": self.overview,
            "list_heading": self.list_heading,
            "chips": "".join(self.chips),
            "filter_hint": self.filter_hint,
        }
        # The jobs are many megabytes, so they are copied only once, straight into the page.
        above_jobs, below_jobs = _read_asset("page.html").split("\n$jobs\n")
        top = Template(above_jobs).substitute(fields)
        bottom = Template(below_jobs).substitute(fields)
        return "\n".join([top, *self.jobs, bottom])


def _read_asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def pack(data: Any) -> str:
    """Return data as compressed JSON in base64, for a data-packed attribute. assets/dom.js unpacks it."""
    text = json.dumps(data, separators=(",", ":"))
    return base64.b64encode(zlib.compress(text.encode(), _COMPRESSION_LEVEL)).decode()


def escape(text: str) -> str:
    """Return any text as one line of HTML, which is safe in an attribute too."""
    return html.escape(one_line(text))


def code_span(text: str) -> str:
    """Return any text as inline code."""
    return f"<code>{escape(text)}</code>"


def address(job_id: str = "", **parameters: str) -> str:
    """Return the address of a view of the page, such as `#JOB_ID?metric=loss`, without empty parameters.

    assets/navigation.js lists the parameters, and reads them.
    """
    fragment = "#" + quote(one_line(job_id))
    query = urlencode({name: one_line(value) for name, value in parameters.items() if value})
    if query:
        return f"{fragment}?{query}"
    return fragment


def internal_link(label: str, view_address: str, css_class: str = "") -> str:
    """Return a link to an address within the page. The label is plain text."""
    return f'<a class="{css_class}" href="{html.escape(view_address)}">{escape(label)}</a>'


def external_link(label: str, url: str | None) -> str:
    """Return a link to another site, or "" if `url` is not a web address. The label is plain text."""
    safe_url = web_address(url)
    if not safe_url:
        return ""
    return f'<a href="{html.escape(safe_url)}" rel="noreferrer">{escape(label)}</a>'


def link_row(links: Iterable[str]) -> str:
    """Return links side by side, each large enough to tap."""
    return f'<p class="links">{" ".join(links)}</p>'


def command_rows(commands: Iterable[tuple[str, str]]) -> str:
    """Return a row with a copy button for each pair of a label and a command."""
    rows = []
    for label, command in commands:
        rows.append(
            f'<p class="command"><span>{escape(label)}</span>{code_span(command)}<button>copy</button></p>'
        )
    return "".join(rows)


def filter_chip(outcome: str, tone: str, count: int, label: str) -> str:
    """Return the button that shows only the jobs with that outcome. `tone` is the CSS class of its colour."""
    attributes = f'class="chip {tone}" data-outcome="{outcome}" aria-pressed="false"'
    return f"<button {attributes}><b>{count}</b> {label}</button>"


def job_name_button(job_id: str) -> str:
    """Return the button that opens a job. Its id may wrap after a slash or an underscore."""
    breakable = escape(job_id).replace("/", "/<wbr>").replace("_", "_<wbr>")
    return f'<button class="job-name" aria-expanded="false">{breakable}</button>'


def job_section(
    job_id: str, *, outcomes: Sequence[str], css_class: str, summary: str, details: str, plot_data: Any
) -> str:
    """Return one job of the list: a summary row, which must hold `job_name_button`, and its details.

    `outcomes` are those of the chips that select it. `plot_data` is unpacked when the job is opened.
    """
    attributes = f'class="job {css_class}" data-id="{escape(job_id)}" data-outcomes="{" ".join(outcomes)}"'
    if plot_data:
        attributes += f' data-packed="{pack(plot_data)}"'
    body = f'<div class="summary">{summary}</div><div class="details">{details}</div>'
    return f"<section {attributes}>{body}</section>"
