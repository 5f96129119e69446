"""Lists the keys whose edits cannot weaken a test, for each kind of file.

An edit to any other key is shown for review, unless it is proven to be equal or stricter.
Each entry is a pattern for the start of a key, with `/` between its parts.
docs/methods/review.md has the same table.
"""

from __future__ import annotations

# These hold YAML anchors. A setting that refers to an anchor is compared with the value filled in.
_ANCHOR_KEYS = ("x-*", ".*")

RECIPE = (
    *_ANCHOR_KEYS,
    # ci-gen does not act on these four.
    "format_version",
    "maintainers",
    "loggers",
    "launchers",
    # A job that reaches its time limit fails, whatever the limit is.
    "time_limit",
    "quarantine/reason",
)

MODEL_CONFIG = (*_ANCHOR_KEYS, "BASE_*")

_CLUSTER_KEYS = (
    # How long the launcher waits, and how often it polls.
    "*_timeout",
    "lost_after",
    "poll_interval",
    "heartbeat",
    # Who pays for a job, and where it stands in the queue.
    "account",
    "qos",
    "priority",
    "priority_class",
)

CONFIG = (
    *_ANCHOR_KEYS,
    # What is stored after the verdict.
    "records",
    "history",
    # Time limits.
    "scopes/*/time_limit",
    "git*/release_timeout",
    # These only decide whether a pipeline is too large.
    "gitlab/limits",
    *(f"clusters/*/{key}" for key in _CLUSTER_KEYS),
)

GITLAB_PIPELINE = (
    "workflow/name",
    "variables/*/description",
    "*/timeout",
    "*/artifacts/expire_in",
)

# A job's name is not here, since GitHub finds a required check by it.
GITHUB_WORKFLOW = (
    "name",
    "run-name",
    "on/*/inputs/*/description",
    "jobs/*/timeout-minutes",
    "jobs/*/steps/*/name",
    "jobs/*/steps/*/timeout-minutes",
)
