"""Posts to a Slack-style incoming webhook."""

from __future__ import annotations

from ci_gen.forges import http


def send(url: str, text: str) -> None:
    """Post a chat message. The webhook's address is a secret, so no error quotes more than its host."""
    with http.open_session(url, access_hint="Check that the webhook still exists.") as session:
        session.post(url, json={"text": text})
