"""The client for GitHub's REST API."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import IO, Any

import requests

from ci_gen.forges import http
from ci_gen.forges.api import Archive, Comment, Forge, RequestDenied
from ci_gen.forges.servers import Server
from ci_gen.results.collect import ARTIFACT_PREFIX
from ci_gen.results.names import folder_name

logger = logging.getLogger(__name__)

# From a run's second attempt on, the workflow adds this to the name of each artifact.
_ATTEMPT_SUFFIX = re.compile(r"@[0-9]+$")


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    """Open a client for a repository, which is named as OWNER/NAME."""
    with http.open_session(server.api, server.token, server.token_advice) as session:
        session.headers["Accept"] = "application/vnd.github+json"
        yield GitHub(session, server.api, project)


class GitHub:
    """Implements `Forge` for one repository. `request` is always the number of a pull request."""

    comment_bytes = 60_000  # GitHub refuses a comment of 65,536 characters.

    def __init__(self, session: requests.Session, api_url: str, project: str) -> None:
        self.session = session
        self.api_url = api_url
        self.repository_url = f"{api_url}/repos/{project}"

    def own_comments(self, request: int) -> Iterator[Comment]:
        """Yield the comments of the token's owner. For a token without a user, yield those of all bots."""
        login = self._own_login()
        for page in self._pages(f"issues/{request}/comments"):
            for comment in page:
                if _is_written_by(comment, login):
                    yield Comment(comment["id"], comment.get("body") or "")

    def add_comment(self, request: int, body: str) -> None:
        """Post a new comment."""
        self.session.post(f"{self.repository_url}/issues/{request}/comments", json={"body": body})

    def edit_comment(self, request: int, number: int, body: str) -> None:
        """Replace the text of the comment with this number."""
        self.session.patch(f"{self.repository_url}/issues/comments/{number}", json={"body": body})

    def archives(self, run: int) -> list[Archive]:
        """Return ci-gen's artifacts of a workflow run, each from the last attempt of its job."""
        artifacts = []
        for page in self._pages(f"actions/runs/{run}/artifacts"):
            artifacts.extend(page["artifacts"])
        # Ids do not rise with time, so they only break ties.
        artifacts.sort(key=lambda artifact: (artifact.get("created_at") or "", artifact["id"]))

        latest_by_name = {}
        for artifact in artifacts:
            name = _ATTEMPT_SUFFIX.sub("", artifact["name"])
            if name.startswith(ARTIFACT_PREFIX):
                latest_by_name[name] = artifact
        return [_archive_of(artifact, name) for name, artifact in latest_by_name.items()]

    def archive_name(self, job_id: str) -> str:
        """Return the name under which the workflow uploads the results of this ci-gen job."""
        return ARTIFACT_PREFIX + folder_name(job_id)

    def download(self, archive: Archive, file: IO[bytes]) -> None:
        """Write the archive's content to a seekable file."""
        url = f"{self.repository_url}/actions/artifacts/{archive.number}/zip"
        http.download(self.session, url, file)

    def _own_login(self) -> str | None:
        """Return the login of the token's owner.

        Return None for the token of a workflow or an app, which may not ask this and writes as a bot.
        """
        try:
            user = self.session.get(f"{self.api_url}/user").json()
        except RequestDenied as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise
            logger.debug("the token belongs to no user, so the comments of bots count as its own")
            return None
        return str(user["login"])

    def _pages(self, path: str) -> Iterator[Any]:
        """Yield each page of a list under the repository's URL."""
        return http.get_pages(self.session, f"{self.repository_url}/{path}")


def _is_written_by(comment: dict[str, Any], login: str | None) -> bool:
    """Return whether this user wrote the comment. Without a login, return whether a bot wrote it."""
    author = comment.get("user") or {}
    if login:
        return bool(author.get("login") == login)
    return bool(author.get("type") == "Bot")


def _archive_of(artifact: dict[str, Any], name: str) -> Archive:
    """Convert an artifact as the API lists it. `name` is its name without the attempt's suffix."""
    unavailable = ""
    if artifact["expired"]:
        unavailable = "its artifacts have expired"
    return Archive(
        number=artifact["id"],
        name=name,
        size=artifact["size_in_bytes"],
        # A test's artifact has a dot for each slash of its id, whereas `ci-gen-report` has none.
        is_test=name.count(".") >= 2,
        unavailable=unavailable,
    )
