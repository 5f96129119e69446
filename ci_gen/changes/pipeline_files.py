"""Finds the edits to the CI files that run ci-gen."""

from __future__ import annotations

from collections.abc import Iterator

from ci_gen.base import git
from ci_gen.changes.findings import ReviewFinding
from ci_gen.changes.github_edits import github_findings
from ci_gen.changes.gitlab_edits import gitlab_findings
from ci_gen.changes.pipeline_yaml import PipelineFiles
from ci_gen.plan.config import Config


def pipeline_findings(config: Config, base: str) -> Iterator[ReviewFinding]:
    """Compare the working tree's pipelines with those of the base commit."""
    top = git.top_level(config.root)
    old, new = PipelineFiles.at_commit(top, base), PipelineFiles.in_working_tree(top)
    yield from gitlab_findings(old, new, config.document.get("gitlab") or {})
    yield from github_findings(old, new)
