"""Names made from job ids, and the name of the current CI run."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

from ci_gen.base.text import short_hash

_PLAIN_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_=/-]{0,179}")

LOCAL_RUN = "local"
SUBMISSION_FILE = "submission.json"
# Caches in the results folder. Deleting them costs only time.
CONTENT_IDS_FILE = ".content-ids.json"
OTHER_IDS_FILE = ".other-ids.json"
JOB_OUTPUTS_FILE = ".job-outputs.json"  # the files that jobs have written into the checkout
TOLD_FILE = ".told"  # in an attempt's folder; its time is when the job was told to stop


def file_name(job_id: str) -> str:
    """One path component that no other id shares, and that is also a legal artifact name."""
    if _PLAIN_ID.fullmatch(job_id):
        return job_id.replace("/", ".")
    readable = re.sub(r"[^A-Za-z0-9_=.-]+", "_", job_id.replace("/", ".")).lstrip(".-")
    return f"{readable[:160]}+{short_hash(job_id)}"


def folder_name(job_id: str) -> str:
    """With '@' for '=', at which Hydra and others would split an argument that holds the path."""
    return file_name(job_id).replace("=", "@")


def folder_in(results: Path, job_id: str) -> Path:
    """The first release kept the '='. Such a folder is the job's for as long as it has no other."""
    new, old = results / folder_name(job_id), results / file_name(job_id)
    return old if old != new and old.is_dir() and not new.exists() else new


def rename_old_folder(results: Path, job_id: str) -> None:
    """Before a new run, unless a job that was submitted from the folder may still write to it."""
    folder = folder_in(results, job_id)
    if "=" in folder.name and not (folder / SUBMISSION_FILE).exists():
        with contextlib.suppress(FileNotFoundError):  # another launcher was first
            folder.rename(results / folder_name(job_id))


def run_id(env: Mapping[str, str]) -> str:
    """Names the pipeline or workflow run. A retried CI job gets the same name as its first try."""
    if own := env.get("CI_GEN_RUN_ID"):
        return own
    if pipeline := env.get("CI_PIPELINE_ID"):
        return f"gitlab-{pipeline}"
    if run := env.get("GITHUB_RUN_ID"):
        return f"github-{run}"
    return LOCAL_RUN
