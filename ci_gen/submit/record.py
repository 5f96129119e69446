"""submission.json: what a launcher has on a cluster. It is written before each submission."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping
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
_NAME = re.compile(r"ci-[a-z0-9-]+")


@dataclass(frozen=True)
class Submission:
    job_id: str
    run: str
    cluster: str
    type: str
    fingerprint: str  # of the request and the run script
    address: Mapping[str, str] = field(default_factory=dict)
    home: str = ""  # the job's folder in the cluster's workdir
    within: str = "."  # the folder that holds the job's, from the results folder
    origin: str = ""  # the same for every checkout of this code by this user on this machine
    keep_checkpoints: bool = False
    secrets: tuple[str, ...] = ()  # their names
    copies: str = ""  # the folder under .code/ that holds the job's private copy of the code
    ended: tuple[Attempt, ...] = ()
    name: str = ""  # of the job that may be on the cluster now
    number: int = 0
    scheduler_id: str = ""
    inputs: Inputs | None = None
    # For a job that runs in the checkout, in nanoseconds: the last change to a file of its snapshot,
    in_checkout_since: int = 0
    in_checkout_until: int = 0  # and when it will have ended at the latest

    @property
    def scheduler(self) -> Cluster:
        """Enough of the cluster to cancel a job, whatever ci-gen.yaml says by now."""
        return Cluster(self.cluster, self.type, self.address)

    def write(self, host: Host, file: Path) -> None:
        host.write({file: json.dumps(to_json(self), indent=1) + "\n"})

    @classmethod
    def read(cls, host: Host, file: Path) -> Submission | None:
        if (data := host.read(file, limits.JSON_BYTES)) is None:
            return None
        try:
            submission = from_json(cls, json.loads(data))
            if submission.name and not _NAME.fullmatch(submission.name):
                raise ValueError(f"{submission.name!r} is not a name that ci-gen gives")
            if not re.fullmatch("[0-9a-f]*", submission.copies):
                raise ValueError(f"{submission.copies!r} is not a folder that ci-gen makes")
            if Path(submission.within).is_absolute() or ".." in Path(submission.within).parts:
                raise ValueError(f"{submission.within!r} is not in the results folder")
        except (ValueError, RecursionError) as error:
            hint = "Check that its job has left the cluster, then delete the file."
            raise bad_input(f"not a submission record: {error}", hint, Position(host.shown(file))) from None
        return submission


@functools.lru_cache(maxsize=1)
def origin_of(snapshot: Snapshot) -> str:
    """Return a name under which every checkout of this code, by this user on this machine, finds its jobs."""
    code = snapshot.digest(name for name in snapshot.files if not is_golden_name(os.path.basename(name)))
    return short_hash(f"{os.getuid()} {socket.gethostname()} {code}", 16)


def orphans(
    host: Host, workdir: Path, name: str, origin: Callable[[], str]
) -> Iterator[tuple[Path, Submission]]:
    """The records that killed launchers left of this code, outside CI, from any checkout on this machine."""
    for file in host.list(workdir, f"{LOCAL_RUN}-*/{name}/{SUBMISSION_FILE}"):
        with contextlib.suppress(InputError):  # it may be anyone's
            found = Submission.read(host, file)
            if found and found.origin == origin() and not host.exists(file.with_name(LOCK_FILE)):
                yield file, found


def job_name(job_id: str, length: int, token: str = "") -> str:
    """Legal for every scheduler. The token's fixed length keeps any name from being the start of another."""
    room = length - len("ci--") - _TOKEN_LENGTH
    readable = re.sub(r"[^a-z0-9]+", "-", job_id.lower()).strip("-")[:room].rstrip("-") or "job"
    return f"ci-{readable}-{(token or os.urandom(_TOKEN_LENGTH).hex())[:_TOKEN_LENGTH]}"
