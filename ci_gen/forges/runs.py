"""Names a pipeline or a workflow run: the one that we are in, or the one that a user points at."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from ci_gen.base.errors import bad_input
from ci_gen.forges.servers import ForgeKind, Server, home, origin, server_at

_RUN_PATHS = {
    ForgeKind.GITHUB: re.compile(r"/([\w.-]+/[\w.-]+)/actions/runs/([0-9]{1,20})(?:/.*)?"),
    ForgeKind.GITLAB: re.compile(r"/([\w./-]+?)(?:/-)?/pipelines/([0-9]{1,20})(?:/.*)?"),
}
_RUN_ID = re.compile(r"(?:(gitlab|github)-|#)?([0-9]{1,20})")
_REMOTE = re.compile(r"(?:(https?)://|\w+://)?(?:[^/]*@)?([^:/]+)(?:(:[0-9]+)/|[:/]+)(.+?)(?:\.git)?/?")
_BY_URL = "Give the address of the pipeline's or the workflow run's page."


@dataclass(frozen=True)
class CiRun:
    server: Server
    project: str
    number: int

    @property
    def url(self) -> str:
        part = "-/pipelines" if self.server.kind is ForgeKind.GITLAB else "actions/runs"
        return f"{self.server.url}/{self.project}/{part}/{self.number}"


@dataclass(frozen=True)
class CurrentRun:
    run: CiRun
    scheduled: bool
    request: int | None  # the merge or pull request
    request_project: str  # not the run's project where a fork runs the pipeline


def current_run(env: Mapping[str, str]) -> CurrentRun | None:
    if number := _number(env.get("CI_PIPELINE_ID")):
        run = CiRun(_home_server(ForgeKind.GITLAB, env), env.get("CI_PROJECT_PATH", ""), number)
        # A child pipeline's own source is always parent_pipeline.
        source = env.get("CI_GEN_PIPELINE_SOURCE") or env.get("CI_PIPELINE_SOURCE")
        project = env.get("CI_MERGE_REQUEST_PROJECT_ID") or env.get("CI_PROJECT_ID") or run.project
        return CurrentRun(run, source == "schedule", _number(env.get("CI_MERGE_REQUEST_IID")), project)
    if number := _number(env.get("GITHUB_RUN_ID")):
        run = CiRun(_home_server(ForgeKind.GITHUB, env), env.get("GITHUB_REPOSITORY", ""), number)
        return CurrentRun(run, env.get("GITHUB_EVENT_NAME") == "schedule", _pull_request(env), run.project)
    return None


def artifact_url(path: Path, env: Mapping[str, str]) -> str | None:
    """Where GitLab will show a file that this job uploads. GitHub gives a single file no address."""
    job, checkout = env.get("CI_JOB_URL"), env.get("CI_PROJECT_DIR")
    if not job or not checkout or not path.resolve().is_relative_to(Path(checkout).resolve()):
        return None
    return f"{job}/artifacts/file/{quote(path.resolve().relative_to(Path(checkout).resolve()).as_posix())}"


def find_run(text: str, env: Mapping[str, str], remote: str | None) -> CiRun:
    """The run at an address, or the one with this id in the project of the CI job or of the git remote."""
    if origin(text):
        return _run_at(text, env)
    match = _RUN_ID.fullmatch(text)
    if not match:
        raise bad_input(f"'{text}' is neither the id nor the address of a run", _BY_URL)
    kind, number = ForgeKind(match[1]) if match[1] else None, int(match[2])
    if (current := current_run(env)) and kind in (None, current.run.server.kind):
        return CiRun(current.run.server, current.run.project, number)
    parts = _REMOTE.fullmatch(remote or "")
    if not parts or "/" not in parts[4]:
        raise bad_input(f"no git remote 'origin' says which project run {number} belongs to", _BY_URL)
    scheme, host, port, project = parts.groups()
    for known in [kind] if kind else ForgeKind:
        own = urlsplit(home(known, env))
        if own.hostname == host.lower():
            return CiRun(_home_server(known, env), _below(own.path, f"/{project}")[1:], number)
    kind = kind or next((known for known in ForgeKind if known.value in host.lower()), None)
    if kind is None:
        hint = f"Write gitlab-{number} or github-{number}, or give the address of the run's page."
        raise bad_input(f"cannot tell whether {host} is GitLab or GitHub", hint)
    url = f"{scheme}://{host}{port or ''}" if scheme else f"https://{host}"
    return CiRun(server_at(kind, url, env), project, number)


def _run_at(url: str, env: Mapping[str, str]) -> CiRun:
    parts = urlsplit(url)
    for kind, pattern in _RUN_PATHS.items():
        server = server_at(kind, f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}", env)
        if match := pattern.fullmatch(_below(urlsplit(server.url).path, parts.path)):
            return CiRun(server, match[1], int(match[2]))
    raise bad_input(
        "that address is not a pipeline's or a workflow run's",
        "It should end in /-/pipelines/ID (GitLab) or /actions/runs/ID (GitHub).",
    )


def _below(prefix: str, path: str) -> str:
    """GitLab can be installed under a path, which is no part of a project's name."""
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def _home_server(kind: ForgeKind, env: Mapping[str, str]) -> Server:
    return server_at(kind, home(kind, env), env)


def _pull_request(env: Mapping[str, str]) -> int | None:
    try:
        return int(json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]["number"])
    except (KeyError, TypeError, ValueError, OSError):
        match = re.match(r"refs/pull/([0-9]+)/", env.get("GITHUB_REF", ""))
        return int(match[1]) if match else None


def _number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch("[0-9]{1,20}", text) else None
