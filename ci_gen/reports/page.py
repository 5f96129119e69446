"""What ci-gen's HTML pages share. Each is one file that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.reports.escaping import one_line, web_address

_ASSETS = Path(__file__).with_name("assets")


def asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def script_hash(script: str) -> str:
    """For the page's security policy, under which no other script runs."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()


def text(words: str) -> str:
    return html.escape(one_line(words))


def link(label: str, url: str | None) -> Iterator[str]:
    """Nothing where there is no web address."""
    if address := web_address(url):
        yield f'<a href="{html.escape(address)}" rel="noreferrer">{label}</a>'


def commands(labelled: Iterable[tuple[str, str]]) -> str:
    """assets/copy.js makes their buttons work."""
    return "".join(
        f'<p class="command"><span>{label}</span><code>{text(command)}</code><button>copy</button></p>'
        for label, command in labelled
    )
