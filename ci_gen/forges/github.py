"""GitHub's REST API."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import IO, Any

import requests

from ci_gen.forges import http
from ci_gen.forges.api import Archive, Comment, Denied, Forge
from ci_gen.forges.servers import Server
from ci_gen.results.collect import ARTIFACT_PREFIX
from ci_gen.results.names import folder_name

_ATTEMPT = re.compile(r"@[0-9]+$")  # which the workflow adds to an artifact's name from the second on


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    with http.session(server.api, server.token, server.token_advice) as session:
        session.headers["Accept"] = "application/vnd.github+json"
        yield GitHub(session, server.api, project)


class GitHub:
    comment_bytes = 60_000  # it refuses 65,536 characters

    def __init__(self, session: requests.Session, api: str, project: str) -> None:
        self.session = session
        self.api = api
        self.repository = f"{api}/repos/{project}"

    def own_comments(self, request: int) -> Iterator[Comment]:
        login = self._login()
        for page in self._pages(f"issues/{request}/comments"):
            for comment in page:
                author = comment.get("user") or {}
                if author.get("login") == login if login else author.get("type") == "Bot":
                    yield Comment(comment["id"], comment.get("body") or "")

    def add_comment(self, request: int, body: str) -> None:
        self.session.post(f"{self.repository}/issues/{request}/comments", json={"body": body})

    def edit_comment(self, request: int, number: int, body: str) -> None:
        self.session.patch(f"{self.repository}/issues/comments/{number}", json={"body": body})

    def archives(self, run: int) -> list[Archive]:
        listed = [item for page in self._pages(f"actions/runs/{run}/artifacts") for item in page["artifacts"]]
        # The last attempt of each job counts. Ids do not rise with time.
        in_order = sorted(listed, key=lambda item: (item.get("created_at") or "", item["id"]))
        latest = {_ATTEMPT.sub("", item["name"]): item for item in in_order}
        return [
            Archive(item["id"], name, item["size_in_bytes"], _is_test(name), unavailable=_unavailable(item))
            for name, item in latest.items()
            if name.startswith(ARTIFACT_PREFIX)
        ]

    def archive_name(self, job_id: str) -> str:
        return ARTIFACT_PREFIX + folder_name(job_id)

    def download(self, archive: Archive, file: IO[bytes]) -> None:
        url = f"{self.repository}/actions/artifacts/{archive.number}/zip"
        http.save(lambda: self.session.get(url, stream=True), file)

    def _login(self) -> str | None:
        """None for a workflow's or an app's token, which may not ask, and which writes as a bot."""
        try:
            return str(self.session.get(f"{self.api}/user").json()["login"])
        except Denied as error:
            if error.status == 401:
                raise
            return None

    def _pages(self, path: str) -> Iterator[Any]:
        return http.pages(self.session, f"{self.repository}/{path}")


def _is_test(name: str) -> bool:
    """A folder's name has a dot for each slash of its id, which `ci-gen-report` has not."""
    return name.count(".") >= 2


def _unavailable(artifact: dict[str, Any]) -> str:
    return "its artifacts have expired" if artifact["expired"] else ""
