"""A Slack-style incoming webhook. Its address is a secret, so no message quotes more than the host."""

from __future__ import annotations

from ci_gen.forges import http


def send(url: str, text: str) -> None:
    with http.session(url, advice="Check that the webhook still exists.") as session:
        session.post(url, json={"text": text})
