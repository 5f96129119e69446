"""How CI jobs can get the ci-gen that is running now."""

from __future__ import annotations

import importlib.metadata
import json
import shlex
from urllib.parse import urlsplit

VENV = ".ci-gen"


def own_origin() -> str | None:
    """The record that pip keeps of a package installed from a URL."""
    try:
        return importlib.metadata.distribution("ci-gen").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        return None


def install_from(origin: str | None) -> tuple[str, ...]:
    """Lines that install the same commit; none unless it came from a repository that a runner can reach."""
    try:
        record = json.loads(origin or "{}")
        vcs, url = record["vcs_info"], urlsplit(record["url"])
        kind, commit = vcs["vcs"], vcs["commit_id"]
    except (ValueError, KeyError, TypeError):
        return ()
    if url.scheme == "file" or not url.hostname:
        return ()
    # Over SSH the user is part of the address; anywhere else it may be a token.
    user = f"{url.username}@" if url.scheme == "ssh" and url.username else ""
    source = f"{kind}+{url.scheme}://{user}{url.netloc.rpartition('@')[2]}{url.path}@{commit}"
    if folder := record.get("subdirectory"):
        source += f"#subdirectory={folder}"
    return (
        f"python3 -m venv {VENV} && echo '*' >{VENV}/.gitignore",
        f"{VENV}/bin/pip install --quiet {shlex.quote(f'ci-gen[forges] @ {source}')}",
        f'export PATH="$PATH:$PWD/{VENV}/bin"',  # at the end, so that workloads keep their own Python
    )
