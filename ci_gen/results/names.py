"""Names made from job ids, and the name of the current CI run."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ci_gen.base.text import short_hash

_PLAIN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_=/-]{0,179}")

LOCAL_RUN = "local"


def folder_name(job_id: str) -> str:
    """One path component that no other id shares, and that is also a legal artifact name."""
    if _PLAIN_ID.fullmatch(job_id):
        return job_id.replace("/", ".")
    readable = re.sub(r"[^A-Za-z0-9_=.-]+", "_", job_id.replace("/", ".")).lstrip(".-")
    return f"{readable[:160]}+{short_hash(job_id)}"


def run_id(env: Mapping[str, str]) -> str:
    """Names the pipeline or workflow run. A retried CI job gets the same name as its first try."""
    if own := env.get("CI_GEN_RUN_ID"):
        return own
    if pipeline := env.get("CI_PIPELINE_ID"):
        return f"gitlab-{pipeline}"
    if run := env.get("GITHUB_RUN_ID"):
        return f"github-{run}"
    return LOCAL_RUN
