"""The keys that cannot weaken a test. A change of any other key is listed, unless it is proven stricter.

Each entry is the start of a key, with `/` between its parts. docs/reports.md has the same table.
"""

from __future__ import annotations

# These hold YAML anchors. What refers to an anchor is compared with its value filled in.
_ANCHORS = ("x-*", ".*")

RECIPE = (
    *_ANCHORS,
    "format_version",  # ci-gen does not act on these four
    "maintainers",
    "loggers",
    "launchers",
    "time_limit",  # a job that reaches a limit is red, whatever the limit
    "quarantine/reason",
)

MODEL_CONFIG = (*_ANCHORS, "BASE_*")

_CLUSTER = (
    "*_timeout",  # how long the launcher waits, and how often it looks
    "lost_after",
    "poll_interval",
    "heartbeat",
    "account",  # who pays, and who goes first
    "qos",
    "priority",
    "priority_class",
)

CONFIG = (
    *_ANCHORS,
    "records",  # what is kept after the verdict
    "history",
    "scopes/*/time_limit",
    "git*/release_timeout",
    "gitlab/limits",  # they only decide how the pipeline is laid out
    *(f"clusters/*/{key}" for key in _CLUSTER),
)

GITLAB_PIPELINE = ("workflow/name", "variables/*/description", "*/timeout", "*/artifacts/expire_in")

# A job's name is not here, since a required check is found by it.
GITHUB_WORKFLOW = (
    "name",
    "run-name",
    "on/*/inputs/*/description",
    "jobs/*/timeout-minutes",
    "jobs/*/steps/*/name",
    "jobs/*/steps/*/timeout-minutes",
)
