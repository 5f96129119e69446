"""Identifies a GitLab pipeline or a GitHub workflow run: the current one, or one that the user names."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from ci_gen.base.errors import bad_input
from ci_gen.forges.servers import ForgeKind, Server, home_url, server_at, url_origin

logger = logging.getLogger(__name__)

# The path of a run's web page.
_RUN_PATHS = {
    ForgeKind.GITHUB: re.compile(
        r"/(?P<project>[\w.-]+/[\w.-]+)/actions/runs/(?P<number>[0-9]{1,20})(?:/.*)?"
    ),
    ForgeKind.GITLAB: re.compile(r"/(?P<project>[\w./-]+?)(?:/-)?/pipelines/(?P<number>[0-9]{1,20})(?:/.*)?"),
}
# Such as 123, #123 or gitlab-123.
_RUN_ID = re.compile(r"(?:(?P<forge>gitlab|github)-|#)?(?P<number>[0-9]{1,20})")
# Such as https://host:8443/group/project.git, ssh://git@host/group/project or git@host:group/project.
_GIT_REMOTE = re.compile(
    r"(?:(?P<web_scheme>https?)://|\w+://)?"
    r"(?:[^/]*@)?"  # a user, perhaps with a password
    r"(?P<host>[^:/]+)"
    r"(?:(?P<port>:[0-9]+)/|[:/]+)"
    r"(?P<project>.+?)(?:\.git)?/?"
)
_GIVE_URL_HINT = "Give the address of the pipeline's or the workflow run's page."


@dataclass(frozen=True)
class CiRun:
    """A GitLab pipeline or a GitHub workflow run."""

    server: Server
    project: str  # its path, such as group/project
    number: int

    @property
    def url(self) -> str:
        """The address of the run's web page."""
        project_url = f"{self.server.url}/{self.project}"
        if self.server.kind is ForgeKind.GITLAB:
            return f"{project_url}/-/pipelines/{self.number}"
        return f"{project_url}/actions/runs/{self.number}"


@dataclass(frozen=True)
class CurrentRun:
    """The run that this process is part of, and what started it."""

    run: CiRun
    scheduled: bool
    request: int | None  # the number of the merge or pull request
    request_project: str  # It differs from the run's project when a fork runs the pipeline.


def current_run(env: Mapping[str, str]) -> CurrentRun | None:
    """Return the run that the CI's variables describe, or None outside a GitLab or GitHub job."""
    pipeline_id = _parse_id(env.get("CI_PIPELINE_ID"))
    if pipeline_id:
        return _current_gitlab_run(pipeline_id, env)
    run_id = _parse_id(env.get("GITHUB_RUN_ID"))
    if run_id:
        return _current_github_run(run_id, env)
    return None


def _current_gitlab_run(pipeline_id: int, env: Mapping[str, str]) -> CurrentRun:
    server = _home_server(ForgeKind.GITLAB, env)
    project = env.get("CI_PROJECT_PATH", "")
    # A child pipeline's own source is always parent_pipeline, so the parent passes its source down.
    source = env.get("CI_GEN_PIPELINE_SOURCE") or env.get("CI_PIPELINE_SOURCE")
    return CurrentRun(
        run=CiRun(server, project, pipeline_id),
        scheduled=source == "schedule",
        request=_parse_id(env.get("CI_MERGE_REQUEST_IID")),
        request_project=env.get("CI_MERGE_REQUEST_PROJECT_ID") or env.get("CI_PROJECT_ID") or project,
    )


def _current_github_run(run_id: int, env: Mapping[str, str]) -> CurrentRun:
    server = _home_server(ForgeKind.GITHUB, env)
    repository = env.get("GITHUB_REPOSITORY", "")
    return CurrentRun(
        run=CiRun(server, repository, run_id),
        scheduled=env.get("GITHUB_EVENT_NAME") == "schedule",
        request=_pull_request_number(env),
        request_project=repository,
    )


def _pull_request_number(env: Mapping[str, str]) -> int | None:
    """Return the number of the workflow run's pull request, from its event or else from its git ref."""
    try:
        event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
        return int(event["pull_request"]["number"])
    except (KeyError, TypeError, ValueError, OSError):
        match = re.match(r"refs/pull/([0-9]+)/", env.get("GITHUB_REF", ""))
        if match is None:
            return None
        return int(match[1])


def artifact_url(path: Path, env: Mapping[str, str]) -> str | None:
    """Return the address at which GitLab will show a file that the current job uploads.

    Return None for a file outside the checkout, and on GitHub, which gives a single file no address.
    """
    job_url = env.get("CI_JOB_URL")
    project_dir = env.get("CI_PROJECT_DIR")
    if not job_url or not project_dir:
        return None
    checkout = Path(project_dir).resolve()
    file = path.resolve()
    if not file.is_relative_to(checkout):
        return None
    name = file.relative_to(checkout).as_posix()
    return f"{job_url}/artifacts/file/{quote(name)}"


def find_run(text: str, env: Mapping[str, str], remote: str | None) -> CiRun:
    """Return the run that the user named, by the address of its page or by its id.

    An id belongs to the project of the current CI job, or else to that of `remote`, a git remote's URL.
    """
    if url_origin(text):
        return _run_from_url(text, env)

    match = _RUN_ID.fullmatch(text)
    if match is None:
        raise bad_input(f"'{text}' is neither the id nor the address of a run", _GIVE_URL_HINT)
    number = int(match["number"])
    named_kind = None
    if match["forge"]:
        named_kind = ForgeKind(match["forge"])

    current = current_run(env)
    if current and named_kind in (None, current.run.server.kind):
        logger.debug("looking for run %d in the project of the current CI job", number)
        return CiRun(current.run.server, current.run.project, number)
    logger.debug("looking for run %d in the project of the git remote", number)
    return _run_from_remote(number, named_kind, remote or "", env)


def _run_from_url(url: str, env: Mapping[str, str]) -> CiRun:
    """Return the run whose web page has this address. The form of the path tells GitLab from GitHub."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]  # without any user name or password
    for kind, pattern in _RUN_PATHS.items():
        server = server_at(kind, f"{parts.scheme}://{host}", env)
        match = pattern.fullmatch(_without_server_path(parts.path, server.url))
        if match:
            return CiRun(server, match["project"], int(match["number"]))
    raise bad_input(
        "that address is not a pipeline's or a workflow run's",
        "It should end in /-/pipelines/ID (GitLab) or /actions/runs/ID (GitHub).",
    )


def _run_from_remote(number: int, named_kind: ForgeKind | None, remote: str, env: Mapping[str, str]) -> CiRun:
    """Return the run with this number in the project of a git remote.

    `named_kind` is the forge that the user named. Without it, the remote's host must show which it is.
    """
    match = _GIT_REMOTE.fullmatch(remote)
    if match is None or "/" not in match["project"]:
        raise bad_input(f"no git remote 'origin' says which project run {number} belongs to", _GIVE_URL_HINT)
    host = match["host"]
    project = match["project"]

    possible_kinds = list(ForgeKind)
    if named_kind:
        possible_kinds = [named_kind]
    for kind in possible_kinds:
        home = home_url(kind, env)
        if urlsplit(home).hostname == host.lower():
            project_path = _without_server_path(f"/{project}", home)
            return CiRun(_home_server(kind, env), project_path.removeprefix("/"), number)

    guessed_kind = named_kind or _kind_in_host_name(host)
    if guessed_kind is None:
        hint = f"Write gitlab-{number} or github-{number}, or give the address of the run's page."
        raise bad_input(f"cannot tell whether {host} is GitLab or GitHub", hint)

    # The port of an SSH remote is not that of the web server.
    server_url = f"https://{host}"
    if match["web_scheme"]:
        port = match["port"] or ""
        server_url = f"{match['web_scheme']}://{host}{port}"
    return CiRun(server_at(guessed_kind, server_url, env), project, number)


def _kind_in_host_name(host: str) -> ForgeKind | None:
    """Return the forge whose name is part of a host name, as in gitlab.example.com."""
    for kind in ForgeKind:
        if kind.value in host.lower():
            return kind
    return None


def _without_server_path(path: str, server_url: str) -> str:
    """Remove the server's own path from the start of a URL's path.

    GitLab can be installed under a path, as in example.com/gitlab, which is no part of a project's name.
    """
    server_path = urlsplit(server_url).path
    if path.startswith(f"{server_path}/"):
        return path.removeprefix(server_path)
    return path


def _home_server(kind: ForgeKind, env: Mapping[str, str]) -> Server:
    """Return the server that the environment's token belongs to."""
    return server_at(kind, home_url(kind, env), env)


def _parse_id(text: str | None) -> int | None:
    """Return a variable's value as a number, or None if it is unset or is not all digits."""
    if text and re.fullmatch("[0-9]{1,20}", text):
        return int(text)
    return None
