"""Looks after the checkout: fetches its submodules, takes its snapshot, and watches it for edits."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from ci_gen.base import git
from ci_gen.base.errors import InputError, bad_input
from ci_gen.base.file_ids import ContentIds, Stamp, content_id, stamp_of
from ci_gen.base.job_outputs import FileChanges, JobOutputs
from ci_gen.base.listing import CodeLocation, Listing, list_code
from ci_gen.base.process import redirected_output
from ci_gen.base.snapshot import Snapshot
from ci_gen.base.text import list_some
from ci_gen.clusters.hosts.local import THIS_MACHINE
from ci_gen.plan.change_impact import untested_filter
from ci_gen.plan.config import Config
from ci_gen.results.folder import JobFolder
from ci_gen.results.names import CONTENT_IDS_FILE, JOB_OUTPUTS_FILE, SUBMISSION_FILE
from ci_gen.submit.record import Submission

logger = logging.getLogger(__name__)

_PAUSE_FACTOR = 50  # the pause after a scan is this many times as long as the scan took
_MAX_PAUSE_SECONDS = 10.0
_STOP_CHECK_SECONDS = 0.2
# Stands for a file that existed and was not empty, but whose real stamp was not recorded.
_UNKNOWN_STAMP = Stamp(size=1, modified=0, changed=0, inode=0)


def fetch_submodules(config: Config) -> None:
    """Fetch the submodules that the checkout lacks, as a CI job's does by default. Raise if that fails.

    Without them, a job might pass by importing an installed copy of the same code.
    """
    top = git.find_repository(config.root)
    if top is None:
        return
    missing = _missing_submodules(config, top)
    if not missing:
        return

    logger.debug("fetching the missing submodules %s", missing)
    update = ("submodule", "update", "--init", "--recursive", "--", *missing)
    git.output(top, *update, env={"GIT_TERMINAL_PROMPT": "0"}, check=False)

    still_missing = _missing_submodules(config, top)
    if still_missing:
        raise bad_input(
            f"the checkout lacks the submodule {list_some(still_missing, 3)}, and this job cannot fetch it",
            "Have the CI job fetch it: 'submodules: recursive' for GitHub's checkout, or "
            "GIT_SUBMODULE_STRATEGY on GitLab. If no test uses it, list it in 'untested_paths'.",
        )


def _missing_submodules(config: Config, top: Path) -> list[str]:
    """Return the submodules that are not checked out, except for those in 'untested_paths'."""
    if not (top / ".gitmodules").exists():
        return []
    is_untested = untested_filter(config)
    missing = []
    for name, entry in git.index(top).items():
        if not entry.startswith(git.SUBMODULE) or (top / name / ".git").exists():
            continue
        name_in_project = os.path.relpath(top / name, config.root.resolve())
        if not is_untested(name_in_project):
            missing.append(name)
    return missing


def take_snapshot(config: Config, not_code: Iterable[Path] = ()) -> Snapshot:
    """Return a snapshot of the working tree.

    `not_code` are files that this command reads or writes for itself, which are left out.
    """
    location = CodeLocation.find(config.root)
    excluded = [*config.own_folders, *redirected_output(), *not_code]
    listing = list_code(location, excluded)

    outputs = JobOutputs(config.root, config.results / JOB_OUTPUTS_FILE)
    for folder, submission in _unfinished_jobs(config.results):
        _record_outputs_of(submission, folder, listing, outputs)

    content_ids = ContentIds(config.results / CONTENT_IDS_FILE)
    snapshot = Snapshot.of_working_tree(location, listing, outputs, content_ids)
    content_ids.save()
    return snapshot


def _unfinished_jobs(results: Path) -> Iterator[tuple[JobFolder, Submission]]:
    """Yield the jobs that run in this checkout under another launcher, or whose launcher was killed."""
    for file in results.glob(f"*/{SUBMISSION_FILE}"):
        try:
            submission = Submission.read(THIS_MACHINE, file)
        except InputError:
            continue
        if submission and submission.in_checkout_since:
            yield JobFolder(file.parent), submission


def _record_outputs_of(
    submission: Submission, folder: JobFolder, listing: Listing, outputs: JobOutputs
) -> None:
    """Add to `outputs` the files that an unfinished job has written so far.

    No launcher has recorded them yet, so they would otherwise count as changes to the code.
    """
    if submission.inputs is None:
        return
    untracked_at_submission = submission.inputs.code.untracked
    if untracked_at_submission is None:
        return

    began, ended = _time_on_nodes(submission, folder)
    stamps_before = {}
    stamps_after = {}
    for name, stamp in listing.stamps.items():
        if began <= stamp.changed <= ended:
            stamps_after[name] = stamp
            if name in listing.tracked or name in untracked_at_submission:
                stamps_before[name] = _UNKNOWN_STAMP
    untouched = listing.stamps.keys() - stamps_after.keys()

    changes = FileChanges(stamps_before, stamps_after, tracked=listing.tracked, code_files=untouched)
    outputs.expect([submission.job_id])
    outputs.find_edits(changes)  # This also remembers which of the files are output.


def _time_on_nodes(submission: Submission, folder: JobFolder) -> tuple[int, int]:
    """Return when the job's first command began and its last one ended, in nanoseconds."""
    start_times = []
    end_times = []
    have_all_ended = True
    for start_file in folder.path.glob("attempt-*/output/exit-codes/*.started"):
        start = stamp_of(start_file)
        if start:
            start_times.append(start.modified)
        end = stamp_of(start_file.with_suffix(""))
        if end:
            end_times.append(end.modified)
        else:
            have_all_ended = False  # It is still running, or the scheduler ended it.

    if not start_times:
        return 0, 0
    if not have_all_ended:
        return min(start_times), submission.in_checkout_until
    return min(start_times), max(end_times)


class CheckoutWatcher:
    """Finds the files that were edited since the snapshot was taken.

    A scan looks at every file, so there is a pause between scans while jobs are still running.
    Jobs that end during a pause share the next scan.
    """

    def __init__(self, snapshot: Snapshot, config: Config, job_count: int, stop: threading.Event) -> None:
        self._snapshot = snapshot
        self._excluded = [*config.own_folders, *redirected_output()]
        self._stop = stop
        self._running_jobs = job_count
        self._job_ended = threading.Condition()
        self._scan_lock = threading.Lock()
        self._edits: set[str] = set()
        self._last_scan_began = 0.0
        self._pause_ends = 0.0

    def job_ended(self) -> None:
        """Count one job as ended. After the last one, a scan no longer waits."""
        with self._job_ended:
            self._running_jobs -= 1
            self._job_ended.notify_all()

    def edits(self) -> list[str]:
        """Return the files that were edited up to now, even if the edit has been undone."""
        asked_at = time.monotonic()
        with self._scan_lock:
            if self._last_scan_began < asked_at:
                self._wait_for_next_scan()
                self._scan()
            return sorted(self._edits)

    def _wait_for_next_scan(self) -> None:
        """Wait until the pause is over, every job has ended, or the command is told to stop."""
        with self._job_ended:
            while self._running_jobs > 0 and not self._stop.is_set():
                remaining = self._pause_ends - time.monotonic()
                if remaining <= 0:
                    return
                self._job_ended.wait(min(remaining, _STOP_CHECK_SECONDS))

    def _scan(self) -> None:
        """Compare the checkout with the snapshot, and remember the changes that are no job's output."""
        snapshot = self._snapshot
        assert snapshot.outputs is not None
        began = time.monotonic()
        listing = list_code(snapshot.location, self._excluded)

        def has_same_content(name: str) -> bool:
            return content_id(snapshot.root / name) == snapshot.files.get(name)

        changes = FileChanges(
            before=snapshot.stamps,
            after=listing.stamps,
            has_same_content=has_same_content,
            tracked=listing.tracked,
            code_files=snapshot.files.keys(),
        )
        edits = snapshot.outputs.find_edits(changes)
        snapshot.outputs.save()
        self._edits.update(edits)

        ended = time.monotonic()
        pause = min(_PAUSE_FACTOR * (ended - began), _MAX_PAUSE_SECONDS)
        self._last_scan_began = began
        self._pause_ends = ended + pause
