"""GitLab's limits. Past one, GitLab fails the trigger job with a message that seldom names the cause."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection
from typing import Any

from ci_gen.base.errors import InputError, Problem, bad_input
from ci_gen.base.text import short_hash
from ci_gen.pipelines.keywords import Keywords
from ci_gen.pipelines.settings import GitLabLimits

NAME_LENGTH = 128  # a job's name may have 255 characters, but not where `needs` refers to it
LONGEST_MINUTES = 28 * 24 * 60

_RESERVED = frozenset(
    {"after_script", "before_script", "cache", "default", "image", "include", "services", "spec", "stages"}
    | {"variables", "workflow"}
)
_FREE_TIER_JOBS = 500
_TOP_TIER_JOBS = 2000
_RUBY_SLOTS = (40, 80, 160, 320, 640)  # a short string fills the next of these sizes
_SPLIT = "Split it with --shard K/N, --environment or --platform"


def legal_name(name: str, taken: Collection[str] = ()) -> str:
    """The name itself where GitLab allows it; else one like it that no other name leads to."""
    if len(name) <= NAME_LENGTH and not name.startswith(".") and name not in taken:
        return name
    suffix = f"+{short_hash(name, 12)}"
    return name.lstrip(".")[: NAME_LENGTH - len(suffix)] + suffix


def check_needed_job(name: str) -> None:
    if name in _RESERVED or name.startswith("."):
        raise bad_input(f"no GitLab job can be named '{name}'", "Give --dependent-job a job of the parent.")
    if len(name) > NAME_LENGTH:
        message = f"GitLab's 'needs' takes names of at most {NAME_LENGTH} characters, not {len(name)}"
        raise bad_input(message, "Rename the job that --dependent-job names.")


def check_limits(document: Keywords, text: str, limits: GitLabLimits) -> list[Problem]:
    """Raises for each limit that the pipeline is past, and returns warnings about those that it may be."""
    entries = {name: job for name, job in document.items() if isinstance(job, dict) and name not in _RESERVED}
    jobs = sum(not name.startswith(".") for name in entries)
    needs = max(len(job.get("needs") or ()) for job in entries.values())
    memory, size = parsed_size(document), len(text.encode())
    measures = (
        ("jobs", f"has {jobs:,} jobs", jobs, limits.jobs or _TOP_TIER_JOBS, _SPLIT),
        ("needs", f"has a job with {needs:,} needs", needs, limits.needs, "Pass fewer in ci-gen.yaml"),
        ("yaml_bytes", f"takes about {memory:,} bytes once parsed", memory, limits.yaml_bytes, _SPLIT),
        ("artifact_bytes", f"is {size:,} bytes long", size, limits.artifact_bytes, _SPLIT),
    )
    problems = [
        Problem(f"the pipeline {fact}, above GitLab's limit of {limit:,}", _remedy(hint, key))
        for key, fact, amount, limit, hint in measures
        if amount > limit
    ]
    if problems:
        raise InputError(*problems)
    warnings = []
    if limits.jobs is None and jobs > _FREE_TIER_JOBS:
        message = f"the pipeline has {jobs:,} jobs, and GitLab.com's Free tier allows {_FREE_TIER_JOBS}"
        warnings.append(Problem(message, _remedy(_SPLIT, "jobs")))
    if memory > 0.75 * limits.yaml_bytes:
        message = f"the pipeline takes about {memory:,} bytes once parsed, of GitLab's {limits.yaml_bytes:,}"
        warnings.append(Problem(message, _remedy(_SPLIT, "yaml_bytes")))
    return warnings


def parsed_size(value: Any) -> int:
    """An estimate of what GitLab holds against its size limit: the memory of the file's Ruby objects."""
    if isinstance(value, str):
        needed = 25 + len(value.encode())
        return needed + 16 if needed > _RUBY_SLOTS[-1] else _RUBY_SLOTS[bisect_left(_RUBY_SLOTS, needed)]
    if isinstance(value, list):
        return 40 + (8 * len(value) if len(value) > 3 else 0) + sum(map(parsed_size, value))
    if isinstance(value, dict):
        table = 168 if len(value) <= 8 else 96 + 56 * len(value)
        return table + sum(map(parsed_size, value)) + sum(map(parsed_size, value.values()))
    return 0


def _remedy(hint: str, key: str) -> str:
    return f"{hint}.\nIf your GitLab allows more, set gitlab.limits.{key} in ci-gen.yaml."
