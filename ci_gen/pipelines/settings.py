"""Reads the `gitlab` and `github` sections of ci-gen.yaml."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import InputError, Problem, suggest
from ci_gen.base.limits import MIB
from ci_gen.base.scalars import as_texts, parse_duration
from ci_gen.base.text import matches
from ci_gen.base.yamlfile import position_of
from ci_gen.pipelines.gitlab_keywords import Keywords, with_gitlab_types
from ci_gen.plan.config import Config
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class RunnerSettings:
    """The settings that the `gitlab` and `github` sections have in common."""

    tags: tuple[str, ...]  # for jobs that need no cluster, and for clusters that have no tags of their own
    release_timeout: int  # in seconds, for all windows of a release test


@dataclass(frozen=True)
class GitLabLimits:
    """The limits of the user's GitLab server, from `gitlab.limits`."""

    jobs: int | None = None  # None stands for the limit of GitLab.com, which depends on the tier.
    needs: int = 50
    yaml_bytes: int = 2 * MIB
    artifact_bytes: int = 5 * MIB


@dataclass(frozen=True)
class GitLabSettings:
    """The `gitlab` section. Its keywords are laid over those of the generated pipeline."""

    runners: RunnerSettings
    pipeline: Keywords  # for the top level
    every_job: Keywords
    test_jobs: Mapping[str, Keywords]  # by a glob of ids
    report_job: Keywords
    limits: GitLabLimits


def gitlab_settings(project: Project) -> GitLabSettings:
    """Return the project's `gitlab` section. Raise if a glob under `test_jobs` matches no job."""
    section = project.config.document.get("gitlab") or {}
    test_jobs = section.get("test_jobs") or {}
    _check_globs(test_jobs, project)

    every_job = {}
    if "image" in section:
        every_job["image"] = section["image"]
    every_job.update(section.get("every_job") or {})

    written_limits = section.get("limits") or {}
    limits = {name: int(value) for name, value in written_limits.items()}
    return GitLabSettings(
        runners=_runner_settings(section, default_release_timeout="7d"),
        pipeline=with_gitlab_types(section.get("pipeline") or {}),
        every_job=with_gitlab_types(every_job),
        test_jobs={glob: with_gitlab_types(keywords or {}) for glob, keywords in test_jobs.items()},
        report_job=with_gitlab_types(section.get("report_job") or {}),
        limits=GitLabLimits(**limits),
    )


def github_runners(config: Config) -> RunnerSettings:
    """Return the project's `github` section."""
    section = config.document.get("github") or {}
    return _runner_settings(section, default_release_timeout="5d")


def _runner_settings(section: Mapping[str, Any], default_release_timeout: str) -> RunnerSettings:
    release_timeout = section.get("release_timeout", default_release_timeout)
    return RunnerSettings(
        tags=as_texts(section.get("runner_tags")),
        release_timeout=parse_duration(release_timeout),
    )


def _check_globs(globs: Iterable[str], project: Project) -> None:
    """Raise if a glob matches no job. A mistyped one would silently leave a lock or a rule off its jobs."""
    job_ids = [job.id for job in project.jobs]
    problems = []
    for glob in globs:
        if not any(matches(job_id, glob) for job_id in job_ids):
            problems.append(Problem(f"no job matches '{glob}'", suggest(glob, job_ids), position_of(glob)))
    if problems:
        raise InputError(*problems)
