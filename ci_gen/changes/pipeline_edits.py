"""Finds the edits to the GitLab and GitHub CI files that run ci-gen."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.base import git
from ci_gen.changes.findings import ReviewFinding
from ci_gen.changes.github_edits import github_findings
from ci_gen.changes.gitlab_edits import gitlab_findings
from ci_gen.changes.pipeline_yaml import PipelineFiles
from ci_gen.plan.config import Config


def pipeline_findings(config: Config, base: str) -> Iterator[ReviewFinding]:
    """Yield a finding for each change to a pipeline between the commit `base` and the working tree."""
    top = git.top_level(config.root)
    old = PipelineFiles.at_commit(top, base)
    new = PipelineFiles.in_working_tree(top)
    gitlab_section = config.document.get("gitlab") or {}
    yield from gitlab_findings(old, new, gitlab_section)
    yield from github_findings(old, new)
