"""The client for GitLab's REST API."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from http import HTTPStatus
from typing import IO, Any
from urllib.parse import quote

import requests

from ci_gen.forges import http
from ci_gen.forges.api import Archive, Comment, Forge, RequestDenied
from ci_gen.forges.servers import Server

logger = logging.getLogger(__name__)

_FINISHED_STATUSES = ("success", "failed", "canceled")
_NEVER_RAN_STATUSES = ("skipped", "manual")


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    """Open a client for a project, which is named by its path or its id."""
    with http.open_session(server.api, server.token, server.token_advice) as session:
        yield GitLab(session, server.api, project)


class GitLab:
    """Implements `Forge` for one project. `request` is always the number of a merge request."""

    comment_bytes = 200_000  # GitLab accepts a million characters, but renders so many slowly.

    def __init__(self, session: requests.Session, api_url: str, project: str) -> None:
        self.session = session
        self.api_url = api_url
        self.project_url = f"{api_url}/projects/{quote(project, safe='')}"

    def own_comments(self, request: int) -> Iterator[Comment]:
        """Yield the comments that the token's owner wrote, without GitLab's automatic notes."""
        user = self.session.get(f"{self.api_url}/user").json()
        own_id = user["id"]
        for note in self._list(f"merge_requests/{request}/notes"):
            if note["author"]["id"] == own_id and not note["system"]:
                yield Comment(note["id"], note["body"])

    def add_comment(self, request: int, body: str) -> None:
        """Post a new comment."""
        self.session.post(f"{self.project_url}/merge_requests/{request}/notes", json={"body": body})

    def edit_comment(self, request: int, number: int, body: str) -> None:
        """Replace the text of the comment with this number."""
        self.session.put(f"{self.project_url}/merge_requests/{request}/notes/{number}", json={"body": body})

    def archives(self, run: int) -> list[Archive]:
        """Return an archive for each job that was started in a pipeline or its children, at any depth."""
        pipeline = self.session.get(f"{self.project_url}/pipelines/{run}").json()
        project_id = pipeline["project_id"]
        archives = []
        pipeline_ids = [run]
        for pipeline_id in pipeline_ids:  # The list grows as children are found.
            for job in self._list(f"pipelines/{pipeline_id}/jobs"):
                if job["status"] not in _NEVER_RAN_STATUSES:
                    archives.append(_archive_of(job))
            for child_id in self._child_pipeline_ids(pipeline_id, project_id):
                if child_id not in pipeline_ids:
                    pipeline_ids.append(child_id)
        return archives

    def archive_name(self, job_id: str) -> str:
        """Return the name of the CI job that runs this ci-gen job, which is its id."""
        return job_id

    def download(self, archive: Archive, file: IO[bytes]) -> None:
        """Write the archive's content to a seekable file."""
        url = f"{self.project_url}/jobs/{archive.number}/artifacts"
        http.download(self.session, url, file)

    def _child_pipeline_ids(self, pipeline_id: int, project_id: int) -> Iterator[int]:
        """Yield the pipelines that a pipeline triggered in this project. Others have goldens of their own."""
        for trigger_job in self._trigger_jobs(pipeline_id):
            child = trigger_job.get("downstream_pipeline")
            if child and child.get("project_id", project_id) == project_id:
                yield child["id"]

    def _trigger_jobs(self, pipeline_id: int) -> list[dict[str, Any]]:
        """Return the jobs of a pipeline that start other pipelines."""
        try:
            return list(self._list(f"pipelines/{pipeline_id}/trigger_jobs"))
        except RequestDenied as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
        logger.debug("the server has no 'trigger_jobs', so asking for 'bridges'")
        return list(self._list(f"pipelines/{pipeline_id}/bridges"))  # their name before GitLab 19.2

    def _list(self, path: str) -> Iterator[dict[str, Any]]:
        """Yield the items of a list under the project's URL, from all its pages."""
        for page in http.get_pages(self.session, f"{self.project_url}/{path}"):
            yield from page


def _archive_of(job: dict[str, Any]) -> Archive:
    """Return the archive of a job as the API lists it."""
    file = job.get("artifacts_file") or {}
    if job["status"] not in _FINISHED_STATUSES:
        unavailable = "it has not finished"
    elif file.get("filename"):
        unavailable = ""
    elif job.get("artifacts_expire_at"):
        unavailable = "its artifacts have expired"
    else:
        unavailable = "it left no artifacts"

    first_word = job["name"].split(" ")[0]
    return Archive(
        number=job["id"],
        name=job["name"],
        size=file.get("size") or 0,
        is_test=first_word.count("/") >= 2,  # A test's id is at least model/test_case/environment.
        passed=job["status"] == "success",
        unavailable=unavailable,
    )
