"""What the CI's variables say about the pipeline that a job is part of."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ci_gen.results.names import LOCAL_RUN, run_id


@dataclass(frozen=True)
class CiEnvironment:
    """Outside CI it has only its run's name."""

    run: str
    branch: str | None
    default_branch: str | None
    merge_request: str | None  # its number
    is_scheduled: bool  # GitLab tells this to a parent pipeline, and not to its child
    is_in_ci: bool

    @classmethod
    def of(cls, env: Mapping[str, str]) -> CiEnvironment:
        ref = env.get("GITHUB_REF", "")
        pull = re.fullmatch(r"refs/pull/(\d+)/\w+", ref)
        number = (
            env.get("CI_MERGE_REQUEST_IID") or env.get("CI_EXTERNAL_PULL_REQUEST_IID") or (pull and pull[1])
        )
        default = env.get("CI_DEFAULT_BRANCH")
        with contextlib.suppress(KeyError, OSError, ValueError, TypeError):
            event = json.loads(Path(env["GITHUB_EVENT_PATH"]).read_bytes())
            number = number or event.get("pull_request", {}).get("number")
            default = event["repository"]["default_branch"]
        return cls(
            run_id(env),
            env.get("CI_COMMIT_REF_NAME")
            or env.get("GITHUB_HEAD_REF")
            or ref.removeprefix("refs/heads/")
            or None,
            default,
            str(number) if number else None,
            "schedule" in map(env.get, ("CI_PIPELINE_SOURCE", "CI_GEN_PIPELINE_SOURCE", "GITHUB_EVENT_NAME")),
            bool(env.get("CI_PIPELINE_ID") or env.get("GITHUB_RUN_ID")),
        )

    @property
    def is_default_branch(self) -> bool:
        """A fork's merge request may come from a branch of the same name."""
        return bool(self.branch) and self.branch == self.default_branch and not self.merge_request

    @property
    def always_runs(self) -> bool:
        """Such pipelines are there to notice what changed outside the repository."""
        return self.is_scheduled or self.is_default_branch

    @property
    def owner(self) -> str:
        if self.merge_request:
            return f"merge-request/{self.merge_request}"
        return f"branch/{self.branch}" if self.branch else LOCAL_RUN
