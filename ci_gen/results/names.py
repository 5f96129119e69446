"""Names of files and folders under the results folder, and the name of the current CI run."""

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
STOP_REQUESTED_FILE = ".told"  # in an attempt's folder; its time is when the job was told to stop


def file_name(job_id: str) -> str:
    """Return a path component for the job that no other id shares, and that is a legal artifact name."""
    if _PLAIN_ID.fullmatch(job_id):
        return job_id.replace("/", ".")
    readable = re.sub(r"[^A-Za-z0-9_=.-]+", "_", job_id.replace("/", ".")).lstrip(".-")
    return f"{readable[:160]}+{short_hash(job_id)}"


def folder_name(job_id: str) -> str:
    """Return the name of the job's folder.

    It has '@' in place of '=', at which Hydra and others would split an argument that holds the path.
    """
    return file_name(job_id).replace("=", "@")


def folder_in(results: Path, job_id: str) -> Path:
    """Return the path of the job's folder.

    The first release kept '=' in the name. Such a folder is the job's for as long as it has no other.
    """
    new_folder = results / folder_name(job_id)
    old_folder = results / file_name(job_id)
    if old_folder != new_folder and old_folder.is_dir() and not new_folder.exists():
        return old_folder
    return new_folder


def rename_old_folder(results: Path, job_id: str) -> None:
    """Give a folder of the first release today's name, unless a submitted job may still write to it."""
    folder = folder_in(results, job_id)
    if "=" in folder.name and not (folder / SUBMISSION_FILE).exists():
        with contextlib.suppress(FileNotFoundError):  # Another launcher was first.
            folder.rename(results / folder_name(job_id))


def run_id(env: Mapping[str, str]) -> str:
    """Return the name of the pipeline or workflow run. A retried CI job gets the same as its first try."""
    if env.get("CI_GEN_RUN_ID"):
        return env["CI_GEN_RUN_ID"]
    if env.get("CI_PIPELINE_ID"):
        return f"gitlab-{env['CI_PIPELINE_ID']}"
    if env.get("GITHUB_RUN_ID"):
        return f"github-{env['GITHUB_RUN_ID']}"
    return LOCAL_RUN
