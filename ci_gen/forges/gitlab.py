"""GitLab's REST API."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import IO, Any
from urllib.parse import quote

import requests

from ci_gen.forges import http
from ci_gen.forges.api import Archive, Comment, Denied, Forge
from ci_gen.forges.servers import Server

_FINISHED = ("success", "failed", "canceled")
_NEVER_RAN = ("skipped", "manual")


@contextlib.contextmanager
def connect(server: Server, project: str) -> Iterator[Forge]:
    with http.session(server.api, server.token, server.token_advice) as session:
        yield GitLab(session, server.api, project)


class GitLab:
    comment_bytes = 200_000  # it takes a million characters, but renders so many slowly

    def __init__(self, session: requests.Session, api: str, project: str) -> None:
        self.session = session
        self.api = api
        self.project = f"{api}/projects/{quote(project, safe='')}"

    def own_comments(self, request: int) -> Iterator[Comment]:
        own = self.session.get(f"{self.api}/user").json()["id"]
        for note in self._list(f"merge_requests/{request}/notes"):
            if note["author"]["id"] == own and not note["system"]:
                yield Comment(note["id"], note["body"])

    def add_comment(self, request: int, body: str) -> None:
        self.session.post(f"{self.project}/merge_requests/{request}/notes", json={"body": body})

    def edit_comment(self, request: int, number: int, body: str) -> None:
        self.session.put(f"{self.project}/merge_requests/{request}/notes/{number}", json={"body": body})

    def archives(self, run: int) -> list[Archive]:
        """Those of the pipeline and of its children. Another project's goldens are not ours to fetch."""
        project = self.session.get(f"{self.project}/pipelines/{run}").json()["project_id"]
        pipelines, archives = [run], []
        for pipeline in pipelines:
            jobs = self._list(f"pipelines/{pipeline}/jobs")
            archives += [_archive(job) for job in jobs if job["status"] not in _NEVER_RAN]
            for trigger in self._triggers(pipeline):
                child = trigger.get("downstream_pipeline")
                if child and child.get("project_id", project) == project and child["id"] not in pipelines:
                    pipelines.append(child["id"])
        return archives

    def archive_name(self, job_id: str) -> str:
        return job_id

    def download(self, archive: Archive, file: IO[bytes]) -> None:
        path = f"{self.project}/jobs/{archive.number}/artifacts"
        http.save(lambda: self.session.get(path, stream=True), file)

    def _triggers(self, pipeline: int) -> list[dict[str, Any]]:
        try:
            return list(self._list(f"pipelines/{pipeline}/trigger_jobs"))
        except Denied as error:
            if error.status != 404:
                raise
            return list(self._list(f"pipelines/{pipeline}/bridges"))  # its name before GitLab 19.2

    def _list(self, path: str) -> Iterator[dict[str, Any]]:
        return (item for page in http.pages(self.session, f"{self.project}/{path}") for item in page)


def _archive(job: dict[str, Any]) -> Archive:
    file = job.get("artifacts_file") or {}
    if job["status"] not in _FINISHED:
        unavailable = "it has not finished"
    elif not file.get("filename"):
        unavailable = (
            "its artifacts have expired" if job.get("artifacts_expire_at") else "it left no artifacts"
        )
    else:
        unavailable = ""
    is_test = job["name"].split(" ")[0].count("/") >= 2  # model/test_case/environment, at the least
    size = file.get("size") or 0
    return Archive(job["id"], job["name"], size, is_test, job["status"] == "success", unavailable)
