"""Keeps a generated pipeline within GitLab's limits on names, jobs and size.

Past a limit, GitLab fails the trigger job with a message that seldom names the cause.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from typing import Any

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.text import short_hash
from ci_gen.pipelines.gitlab_keywords import Keywords
from ci_gen.pipelines.settings import GitLabLimits

MAX_JOB_MINUTES = 28 * 24 * 60
_MAX_NAME_LENGTH = 128  # A job's name may have 255 characters, but not where `needs` refers to it.
_FREE_TIER_JOBS = 500
_TOP_TIER_JOBS = 2000
_SIZE_WARNING_SHARE = 0.75  # The parsed size is only an estimate, so the warning comes early.

# The top-level keys that cannot name a job.
_GLOBAL_KEYWORDS = frozenset(
    {
        "after_script",
        "before_script",
        "cache",
        "default",
        "image",
        "include",
        "services",
        "spec",
        "stages",
        "variables",
        "workflow",
    }
)
_RUBY_SLOT_BYTES = (40, 80, 160, 320, 640)  # Ruby stores a short string in the smallest slot that fits.
_SPLIT_HINT = "Split it with --shard K/N, --environment or --platform"


def legal_name(name: str, reserved: Collection[str] = ()) -> str:
    """Return a name for a job or a stage that GitLab accepts.

    A name that is too long, starts with a dot or is `reserved` is replaced by a similar one.
    That ends in a hash of the original, so that different names stay different.
    """
    if len(name) <= _MAX_NAME_LENGTH and not name.startswith(".") and name not in reserved:
        return name
    suffix = f"+{short_hash(name, 12)}"
    stem = name.lstrip(".")[: _MAX_NAME_LENGTH - len(suffix)]
    return stem + suffix


def check_dependent_job(name: str) -> None:
    """Raise if `needs` cannot refer to a job by this name, which --dependent-job gave."""
    if name in _GLOBAL_KEYWORDS or name.startswith("."):
        raise bad_input(f"no GitLab job can be named '{name}'", "Give --dependent-job a job of the parent.")
    if len(name) > _MAX_NAME_LENGTH:
        message = f"GitLab's 'needs' takes names of at most {_MAX_NAME_LENGTH} characters, not {len(name)}"
        raise bad_input(message, "Rename the job that --dependent-job names.")


def check_limits(document: Keywords, text: str, limits: GitLabLimits) -> list[Problem]:
    """Raise if the pipeline exceeds any limit. Return warnings about the limits that it may exceed.

    `text` is the `document` written as YAML.
    """
    job_count = 0
    max_needs = 0
    for name, job in document.items():
        if name in _GLOBAL_KEYWORDS or not isinstance(job, dict):
            continue
        if not name.startswith("."):
            job_count += 1
        max_needs = max(max_needs, len(job.get("needs") or ()))
    parsed_bytes = _parsed_size(document)
    file_bytes = len(text.encode())

    errors = []
    max_jobs = limits.jobs or _TOP_TIER_JOBS
    if job_count > max_jobs:
        errors.append(_over_limit(f"has {job_count:,} jobs", max_jobs, "jobs"))
    if max_needs > limits.needs:
        fact = f"has a job with {max_needs:,} needs"
        errors.append(_over_limit(fact, limits.needs, "needs", advice="Pass fewer in ci-gen.yaml"))
    if parsed_bytes > limits.yaml_bytes:
        fact = f"takes about {parsed_bytes:,} bytes once parsed"
        errors.append(_over_limit(fact, limits.yaml_bytes, "yaml_bytes"))
    if file_bytes > limits.artifact_bytes:
        errors.append(_over_limit(f"is {file_bytes:,} bytes long", limits.artifact_bytes, "artifact_bytes"))
    if errors:
        raise InputError(*errors)
    return _limit_warnings(job_count, parsed_bytes, limits)


def _limit_warnings(job_count: int, parsed_bytes: int, limits: GitLabLimits) -> list[Problem]:
    """Return warnings for a pipeline that has too many jobs for the Free tier, or is near the size limit."""
    warnings = []
    if limits.jobs is None and job_count > _FREE_TIER_JOBS:
        message = f"the pipeline has {job_count:,} jobs, and GitLab.com's Free tier allows {_FREE_TIER_JOBS}"
        warnings.append(Problem(message, _hint("jobs")))
    if parsed_bytes > _SIZE_WARNING_SHARE * limits.yaml_bytes:
        message = (
            f"the pipeline takes about {parsed_bytes:,} bytes once parsed, of GitLab's {limits.yaml_bytes:,}"
        )
        warnings.append(Problem(message, _hint("yaml_bytes")))
    return warnings


def _over_limit(fact: str, limit: int, setting: str, advice: str = _SPLIT_HINT) -> Problem:
    """Return the error for an exceeded limit. `fact` continues the words "the pipeline"."""
    message = f"the pipeline {fact}, above GitLab's limit of {limit:,}"
    return Problem(message, _hint(setting, advice))


def _hint(setting: str, advice: str = _SPLIT_HINT) -> str:
    """Return the advice, followed by the name of the setting that raises the limit."""
    return f"{advice}.\nIf your GitLab allows more, set gitlab.limits.{setting} in ci-gen.yaml."


def _parsed_size(value: Any) -> int:
    """Estimate how many bytes a YAML value takes as Ruby objects. GitLab's size limit applies to that."""
    if isinstance(value, str):
        string_bytes = 25 + len(value.encode())
        if string_bytes > _RUBY_SLOT_BYTES[-1]:
            return string_bytes + 16
        return _RUBY_SLOT_BYTES[bisect_left(_RUBY_SLOT_BYTES, string_bytes)]

    if isinstance(value, list):
        array_bytes = 40  # Up to three items fit in the array's own slot.
        if len(value) > 3:
            array_bytes += 8 * len(value)
        return array_bytes + sum(map(_parsed_size, value))

    if isinstance(value, dict):
        table_bytes = 168  # Up to eight entries fit in a table of fixed size.
        if len(value) > 8:
            table_bytes = 96 + 56 * len(value)
        key_bytes = sum(map(_parsed_size, value))
        value_bytes = sum(map(_parsed_size, value.values()))
        return table_bytes + key_bytes + value_bytes

    return 0  # Numbers, booleans and null are not objects of their own.
