"""What the CI's variables say about the pipeline that a job is part of."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.results.names import LOCAL_RUN, run_id

_TRIGGER_VARIABLES = ("CI_PIPELINE_SOURCE", "CI_GEN_PIPELINE_SOURCE", "GITHUB_EVENT_NAME")


@dataclass(frozen=True)
class CiEnvironment:
    """The GitLab pipeline or GitHub workflow run that a job is part of. Outside CI, only `run` is set."""

    run: str  # its name
    branch: str | None
    default_branch: str | None
    merge_request: str | None  # its number
    is_scheduled: bool  # GitLab tells this to a parent pipeline, and not to its child
    is_in_ci: bool

    @classmethod
    def of(cls, env: Mapping[str, str]) -> CiEnvironment:
        """Read it from environment variables, and from the file of GitHub's event where there is one."""
        github_ref = env.get("GITHUB_REF", "")
        branch = env.get("CI_COMMIT_REF_NAME") or env.get("GITHUB_HEAD_REF")
        if not branch:
            branch = github_ref.removeprefix("refs/heads/")

        merge_request = env.get("CI_MERGE_REQUEST_IID") or env.get("CI_EXTERNAL_PULL_REQUEST_IID")
        pull_ref = re.fullmatch(r"refs/pull/(\d+)/\w+", github_ref)
        if pull_ref and not merge_request:
            merge_request = pull_ref[1]

        default_branch = env.get("CI_DEFAULT_BRANCH")
        with contextlib.suppress(KeyError, OSError, ValueError, TypeError):
            event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
            if not merge_request:
                merge_request = event.get("pull_request", {}).get("number")
            default_branch = event["repository"]["default_branch"]

        return cls(
            run=run_id(env),
            branch=branch or None,
            default_branch=default_branch,
            merge_request=str(merge_request) if merge_request else None,
            is_scheduled=any(env.get(name) == "schedule" for name in _TRIGGER_VARIABLES),
            is_in_ci=bool(env.get("CI_PIPELINE_ID") or env.get("GITHUB_RUN_ID")),
        )

    @property
    def is_default_branch(self) -> bool:
        """Whether it runs on the default branch itself."""
        if self.merge_request:
            return False  # A fork's merge request may come from a branch of the same name.
        return bool(self.branch) and self.branch == self.default_branch

    @property
    def always_runs(self) -> bool:
        """Whether its jobs never reuse a run, since it is there to notice changes outside the repository."""
        return self.is_scheduled or self.is_default_branch

    @property
    def owner(self) -> str:
        """A name for the merge request or the branch that it belongs to, such as "branch/main"."""
        if self.merge_request:
            return f"merge-request/{self.merge_request}"
        if self.branch:
            return f"branch/{self.branch}"
        return LOCAL_RUN
