"""Takes a command's snapshot of the working tree, and watches for edits while its jobs run there."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base.errors import InputError
from ci_gen.base.file_ids import ContentIds, Stamp, content_id, stamp_of
from ci_gen.base.job_outputs import FileChanges, JobOutputs
from ci_gen.base.listing import CodeLocation, Listing, list_code
from ci_gen.base.process import redirected_output
from ci_gen.base.snapshot import Snapshot
from ci_gen.clusters.hosts.local import HERE
from ci_gen.plan.config import Config
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import CONTENT_IDS_FILE, JOB_OUTPUTS_FILE, SUBMISSION_FILE
from ci_gen.submit.record import Submission

_REST_PER_SCAN = 50  # times as long as the scan took
_LONGEST_REST = 10.0  # seconds


def take_snapshot(config: Config, not_code: Iterable[Path] = ()) -> Snapshot:
    """Identify the working tree. `not_code` are files that this command reads or writes for itself."""
    location = CodeLocation.find(config.root)
    listing = list_code(location, [*config.own_folders, *redirected_output(), *not_code])
    outputs = JobOutputs(config.root, config.results / JOB_OUTPUTS_FILE)
    for folder, submission in _unfinished(config.results):
        _note_outputs_of(submission, folder, listing, outputs)
    ids = ContentIds(config.results / CONTENT_IDS_FILE)
    snapshot = Snapshot.of_working_tree(location, listing, outputs, ids)
    ids.save()
    return snapshot


def _unfinished(results: Path) -> Iterator[tuple[JobFolder, Submission]]:
    """Yield the jobs that run in this checkout under another launcher, or whose launcher was killed."""
    for file in results.glob(f"*/{SUBMISSION_FILE}"):
        with contextlib.suppress(InputError):
            submission = Submission.read(HERE, file)
            if submission and submission.in_checkout_since:
                yield JobFolder(file.parent), submission


def _note_outputs_of(
    submission: Submission, folder: JobFolder, listing: Listing, outputs: JobOutputs
) -> None:
    """Learn what such a job has written so far, which no launcher has noted yet."""
    untracked_then = submission.inputs.code.untracked if submission.inputs else None
    if untracked_then is None:
        return
    began, ended = _time_on_nodes(submission, folder)
    written = {name: stamp for name, stamp in listing.stamps.items() if began <= stamp.changed <= ended}
    unknown = Stamp(size=1, modified=0, changed=0, inode=0)
    before = {name: unknown for name in written if name in listing.tracked or name in untracked_then}
    older = listing.stamps.keys() - written.keys()
    outputs.expect([submission.job_id])
    outputs.find_edits(FileChanges(before, written, tracked=listing.tracked, code_files=older))


def _time_on_nodes(submission: Submission, folder: JobFolder) -> tuple[int, int]:
    """Return when the job's first command began and its last one ended, in nanoseconds."""
    starts = list(folder.path.glob("attempt-*/output/exit-codes/*.started"))
    start_times = [stamp.modified for stamp in map(stamp_of, starts) if stamp]
    end_stamps = [stamp_of(start.with_suffix("")) for start in starts]
    if not start_times:
        return 0, 0
    if None in end_stamps:  # it is still running, or the scheduler ended it
        return min(start_times), submission.in_checkout_until
    return min(start_times), max(stamp.modified for stamp in end_stamps if stamp)


class CheckoutWatcher:
    """Finds the files that were edited since the snapshot was taken.

    A scan looks at every file, so jobs that end at about the same time wait for one that serves them all.
    """

    def __init__(self, snapshot: Snapshot, config: Config, jobs: int, stop: threading.Event) -> None:
        self._snapshot = snapshot
        self._own_folders = [*config.own_folders, *redirected_output()]
        self._stop = stop
        self._unfinished_jobs = jobs
        self._lock = threading.Lock()
        self._job_ended = threading.Condition()
        self._edits: set[str] = set()
        self._scanned_at = 0.0
        self._rested_at = 0.0

    def job_ended(self) -> None:
        with self._job_ended:
            self._unfinished_jobs -= 1
            self._job_ended.notify_all()

    def edits(self) -> list[str]:
        """Return what was edited up to now, even if the edit has been undone."""
        asked_at = time.monotonic()
        with self._lock:
            if self._scanned_at < asked_at:
                self._rest()
                self._scan()
            return sorted(self._edits)

    def _rest(self) -> None:
        with self._job_ended:
            while self._unfinished_jobs > 0 and not self._stop.is_set():
                remaining = self._rested_at - time.monotonic()
                if remaining <= 0:
                    return
                self._job_ended.wait(min(remaining, 0.2))

    def _scan(self) -> None:
        snapshot = self._snapshot
        assert snapshot.outputs is not None
        began = time.monotonic()
        now = list_code(snapshot.location, self._own_folders)

        def has_same_content(name: str) -> bool:
            return content_id(snapshot.root / name) == snapshot.files.get(name)

        changes = FileChanges(
            snapshot.stamps, now.stamps, has_same_content, now.tracked, snapshot.files.keys()
        )
        edits = snapshot.outputs.find_edits(changes)
        snapshot.outputs.save()
        self._edits.update(edits)
        self._scanned_at = began
        ended = time.monotonic()
        self._rested_at = ended + min(_REST_PER_SCAN * (ended - began), _LONGEST_REST)
