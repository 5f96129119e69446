"""submission.json: what a launcher has on a cluster. It is written before each submission."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ci_gen.base.errors import InputError, Position, Problem, bad_input
from ci_gen.base.files import file_error, read_text, write_atomic
from ci_gen.base.records import from_json, to_json
from ci_gen.clusters.settings import Cluster
from ci_gen.results.result import Attempt
from ci_gen.submit.staging import make_folder

_LOCK_FILE = ".lock"
_NAME = re.compile(r"ci-[a-z0-9-]+")


@dataclass(frozen=True)
class Submission:
    job_id: str
    run: str
    cluster: str
    type: str
    fingerprint: str  # of the script, the resources and the code; a launcher attaches only to the same work
    address: Mapping[str, str] = field(default_factory=dict)
    home: str = ""  # the job's folder in the cluster's workdir
    keep_checkpoints: bool = False
    secrets: tuple[str, ...] = ()  # their names
    ended: tuple[Attempt, ...] = ()
    name: str = ""  # of the job that may be on the cluster now
    number: int = 0
    scheduler_id: str = ""

    @property
    def scheduler(self) -> Cluster:
        """Enough of the cluster to cancel a job, whatever ci-gen.yaml says by now."""
        return Cluster(self.cluster, self.type, self.address)

    def write(self, file: Path) -> None:
        write_atomic(file, json.dumps(to_json(self), indent=1) + "\n")

    @classmethod
    def read(cls, file: Path) -> Submission | None:
        if not file.exists():
            return None
        try:
            submission = from_json(cls, json.loads(read_text(file)))
            if submission.name and not _NAME.fullmatch(submission.name):
                raise ValueError(f"{submission.name!r} is not a name that ci-gen gives")
        except (ValueError, RecursionError) as error:
            remedy = "Check that its job has left the cluster, then delete the file."
            raise bad_input(f"not a submission record: {error}", remedy, Position.of(file)) from None
        return submission


class Busy(InputError):
    """Another launcher has the folder."""


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds a job's folder for one launcher. The system frees the lock however that launcher ends."""
    path = folder / _LOCK_FILE
    descriptor = None
    while descriptor is None:
        descriptor = _try_lock(path)
    try:
        os.ftruncate(descriptor, 0)
        os.write(descriptor, f"process {os.getpid()} on {socket.gethostname()}".encode())
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    """None if the last holder removed the file just as we locked it."""
    try:
        make_folder(path.parent)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        raise file_error("write", path.parent, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        holder = os.read(descriptor, 200).decode(errors="replace") or "just started"
        os.close(descriptor)
        message = f"another launcher ({holder}) is running this job"
        remedy = "Wait for it, or end it with 'ci-gen cancel'."
        raise Busy(Problem(message, remedy, Position.of(path.parent))) from None
    except OSError:
        pass  # some cluster file systems are mounted without locks
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    os.close(descriptor)
    return None
