"""The `install`, `gitlab` and `github` sections of ci-gen.yaml."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ci_gen.base.errors import InputError, Problem, suggest
from ci_gen.base.limits import MIB
from ci_gen.base.scalars import as_texts, parse_duration
from ci_gen.base.text import matches
from ci_gen.base.yamlfile import position_of
from ci_gen.pipelines.keywords import Keywords, typed
from ci_gen.plan.config import Config
from ci_gen.plan.project import Project


@dataclass(frozen=True)
class Runners:
    """What GitLab and GitHub both need to know to place a job."""

    tags: tuple[str, ...]  # for jobs that need no cluster, and for clusters that name none
    release_timeout: int


@dataclass(frozen=True)
class GitLabLimits:
    jobs: int | None = None  # not given: GitLab.com's, which depends on the tier
    needs: int = 50
    yaml_bytes: int = 2 * MIB
    artifact_bytes: int = 5 * MIB


@dataclass(frozen=True)
class GitLabSettings:
    runners: Runners
    pipeline: Keywords
    every_job: Keywords
    test_jobs: Mapping[str, Keywords]  # by a glob of ids
    report_job: Keywords
    limits: GitLabLimits


def gitlab_settings(project: Project) -> GitLabSettings:
    section = project.config.document.get("gitlab") or {}
    test_jobs = section.get("test_jobs") or {}
    _check_globs(test_jobs, project)
    image = {"image": section["image"]} if "image" in section else {}
    return GitLabSettings(
        runners=_runners(section, "7d"),
        pipeline=typed(section.get("pipeline") or {}),
        every_job=typed(image | (section.get("every_job") or {})),
        test_jobs={glob: typed(keywords or {}) for glob, keywords in test_jobs.items()},
        report_job=typed(section.get("report_job") or {}),
        limits=GitLabLimits(**{name: int(value) for name, value in (section.get("limits") or {}).items()}),
    )


def github_runners(config: Config) -> Runners:
    return _runners(config.document.get("github") or {}, "5d")


def _runners(section: Mapping[str, Any], release_timeout: str) -> Runners:
    seconds = parse_duration(section.get("release_timeout", release_timeout))
    return Runners(as_texts(section.get("runner_tags")), seconds)


def _check_globs(globs: Mapping[str, Any], project: Project) -> None:
    """A mistyped glob would silently leave a lock or a rule off."""
    problems = [
        Problem(f"no job matches '{glob}'", suggest(glob, (j.id for j in project.jobs)), position_of(glob))
        for glob in globs
        if not any(matches(job.id, glob) for job in project.jobs)
    ]
    if problems:
        raise InputError(*problems)
