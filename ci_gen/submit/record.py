"""submission.json: the record of what a launcher has on a cluster. It is written before each submission."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base import limits
from ci_gen.base.errors import InputError, Position, bad_input
from ci_gen.base.records import from_json, to_json
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import short_hash
from ci_gen.clusters.hosts.host import LOCK_FILE, Host
from ci_gen.clusters.settings import Cluster
from ci_gen.plan.case_files import is_golden_name
from ci_gen.results.inputs import Inputs
from ci_gen.results.names import LOCAL_RUN, SUBMISSION_FILE
from ci_gen.results.result import Attempt

_TOKEN_LENGTH = 10
_JOB_NAME = re.compile(r"ci-[a-z0-9-]+")


@dataclass(frozen=True)
class Submission:
    """What another process needs to attach to a job or cancel it. The field names are its JSON keys."""

    job_id: str
    run: str  # names the pipeline
    cluster: str
    type: str  # of the cluster
    fingerprint: str  # of the request and the run script
    address: Mapping[str, str] = field(default_factory=dict)  # the settings that lead to the scheduler
    home: str = ""  # the job's folder in the cluster's workdir, if it has one
    within: str = "."  # the path from the results folder to the folder that holds the job's
    origin: str = ""  # the same for every checkout of this code by this user on this machine
    keep_checkpoints: bool = False
    secrets: tuple[str, ...] = ()  # their names
    copies: str = ""  # the folder under .code/ that holds the job's private copy of the code
    ended: tuple[Attempt, ...] = ()  # the attempts that are over
    name: str = ""  # of the job that may be on the cluster now; empty if there is none
    number: int = 0  # of that job's attempt
    scheduler_id: str = ""
    inputs: Inputs | None = None
    # These are set for a job that runs in the checkout, in nanoseconds.
    in_checkout_since: int = 0  # the last change to a file of its snapshot
    in_checkout_until: int = 0  # when it will have ended at the latest

    @property
    def scheduler(self) -> Cluster:
        """Enough of the cluster to cancel a job, whatever ci-gen.yaml says by now."""
        return Cluster(self.cluster, self.type, self.address)

    def write(self, host: Host, file: Path) -> None:
        host.write({file: json.dumps(to_json(self)) + "\n"})

    @classmethod
    def read(cls, host: Host, file: Path) -> Submission | None:
        """Return the record in a file, or None if there is no file. Raise InputError if it is damaged."""
        data = host.read(file, limits.JSON_BYTES)
        if data is None:
            return None
        try:
            submission = from_json(cls, json.loads(data))
            submission._check_names()
        except (ValueError, RecursionError) as error:
            hint = "Check that its job has left the cluster, then delete the file."
            raise bad_input(f"not a submission record: {error}", hint, Position(host.shown(file))) from None
        return submission

    def _check_names(self) -> None:
        """Raise ValueError if acting on this record could cancel or delete something that is not ours."""
        if self.name and not _JOB_NAME.fullmatch(self.name):
            raise ValueError(f"{self.name!r} is not a name that ci-gen gives")
        if not re.fullmatch("[0-9a-f]*", self.copies):
            raise ValueError(f"{self.copies!r} is not a folder that ci-gen makes")
        within = Path(self.within)
        if within.is_absolute() or ".." in within.parts:
            raise ValueError(f"{self.within!r} is not in the results folder")


@functools.lru_cache(maxsize=1)
def origin_of(snapshot: Snapshot) -> str:
    """Return a name under which every checkout of this code, by this user on this machine, finds its jobs."""
    code_files = [name for name in snapshot.files if not is_golden_name(os.path.basename(name))]
    return short_hash(f"{os.getuid()} {socket.gethostname()} {snapshot.digest(code_files)}", 16)


def find_orphans(
    host: Host, workdir: Path, folder_pattern: str, origin: Callable[[], str]
) -> dict[Path, Submission]:
    """Return, by file, the records that killed launchers left outside CI, from any checkout of this code.

    `folder_pattern` is a glob for the job's folder. `origin` returns `origin_of` the code; it may be slow,
    and is called only if there is a record.
    """
    orphans = {}
    for file in host.list(workdir, f"{LOCAL_RUN}-*/{folder_pattern}/{SUBMISSION_FILE}"):
        with contextlib.suppress(InputError):  # it may be anyone's
            submission = Submission.read(host, file)
            if submission is None or submission.origin != origin():
                continue
            has_launcher = host.exists(file.with_name(LOCK_FILE))
            if not has_launcher:
                orphans[file] = submission
    return orphans


def job_name(job_id: str, length: int, token: str = "") -> str:
    """Return a name of at most `length` characters that every scheduler accepts: ci-ID-TOKEN.

    The token is random unless it is given. Its fixed length keeps any name from being the start of another.
    """
    if not token:
        token = os.urandom(_TOKEN_LENGTH).hex()
    max_id_length = length - len("ci--") - _TOKEN_LENGTH
    readable_id = re.sub(r"[^a-z0-9]+", "-", job_id.lower()).strip("-")
    readable_id = readable_id[:max_id_length].rstrip("-") or "job"
    return f"ci-{readable_id}-{token[:_TOKEN_LENGTH]}"
