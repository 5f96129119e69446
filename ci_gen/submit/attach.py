"""Deals with a job that an earlier launcher left on the cluster: attaches to it, or else cancels it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from ci_gen.base.errors import Position, Problem, ServiceError
from ci_gen.base.text import list_some
from ci_gen.clusters.backend import open_backend
from ci_gen.clusters.hosts.host import Host, Unreachable
from ci_gen.results.folder import JobFolder
from ci_gen.results.inputs import Inputs, PlannedInputs, differences
from ci_gen.submit.cancel import cancel_and_clean_up
from ci_gen.submit.interface import AttachInputs, SubmitContext
from ci_gen.submit.record import Submission
from ci_gen.submit.workspace import Workspace

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _StoredRecord:
    """An earlier launcher's record, with the place where it was found."""

    submission: Submission
    host: Host
    folder: JobFolder


def attach_or_cancel(
    workspace: Workspace,
    wanted: Submission,
    attaching: AttachInputs | None,
    context: SubmitContext,
    on_status: Callable[[str], None],
) -> Submission | None:
    """Return the record of an earlier launcher of the `wanted` work, or None if the job must start afresh.

    A job that an earlier launcher left in this workspace for other work is cancelled.
    """
    for stored in _read_records(workspace, wanted):
        earlier = stored.submission
        changes = ""
        if stored.folder is workspace.home and _is_same_request(earlier, wanted):
            changes = _describe_changes(earlier, attaching, workspace)
            if not changes and not stored.host.exists(workspace.cancel_mark):
                logger.debug("%s: going on from an earlier launcher's record", wanted.job_id)
                return earlier
        reason = changes or "it was another request, or was cancelled"
        logger.debug("%s: dropping an earlier launcher's record: %s", wanted.job_id, reason)

        if earlier.name:
            message = f"cancelling {earlier.name}, which an earlier launcher left for other work"
            if changes:
                message += f"; what changed: {changes}"
            on_status(message)
        _cancel(stored, workspace.folder, context)
    return None


def _read_records(workspace: Workspace, wanted: Submission) -> list[_StoredRecord]:
    """Return the records in the results folder and in the workdir, in that order."""
    records = []
    for host, folder in workspace.places:
        submission = Submission.read(host, folder.submission_file)
        if submission:
            records.append(_StoredRecord(submission, host, folder))

    # Of one job's two records, that in the workdir counts: another runner may have gone on with it.
    if len(records) == 2:
        in_results = records[0].submission
        if in_results.home == wanted.home and in_results.address == wanted.address:
            return records[1:]
    return records


def _is_same_request(earlier: Submission, wanted: Submission) -> bool:
    """Return whether the same pipeline submitted the same script to the same place."""
    return (
        earlier.run == wanted.run
        and earlier.fingerprint == wanted.fingerprint
        and earlier.home == wanted.home
        and earlier.address == wanted.address
    )


def _describe_changes(earlier: Submission, attaching: AttachInputs | None, workspace: Workspace) -> str:
    """Return how the earlier job's inputs differ from the planned ones, or "" if they do not."""
    if attaching is None or earlier.inputs is None:
        return "its inputs are not known"

    inputs = earlier.inputs
    if not workspace.host.is_remote:
        inputs = _with_observed_environment(inputs, attaching, workspace, earlier.number)
    changes = differences(inputs, attaching.planned, strict=True)
    if changes:
        return str(changes)

    # A job that runs in the checkout may also have read an edit that has been undone since.
    if earlier.in_checkout_since:
        edited = _files_written_since(earlier.in_checkout_since, attaching.planned)
        if edited:
            return f"{list_some(edited, 3)} was written to meanwhile"
    return ""


def _with_observed_environment(
    inputs: Inputs, attaching: AttachInputs, workspace: Workspace, number: int
) -> Inputs:
    """Return the recorded inputs with the environment that this attempt has seen on its node, if any."""
    observed = attaching.read_environment(workspace.home.attempt(number))
    if not observed.is_visible:
        # A job that is still queued has seen nothing yet, and will see the environment as it is now.
        return inputs
    image_id = inputs.environment.image_id if inputs.environment else None
    return replace(inputs, environment=replace(observed, image_id=image_id))


def _files_written_since(nanoseconds: int, planned: PlannedInputs) -> list[str]:
    """Return the files that can affect the job and were written to after this time, except by jobs."""
    snapshot = planned.snapshot
    names = []
    for name, stamp in snapshot.stamps.items():
        if stamp.changed > nanoseconds and planned.reaches(name) and not snapshot.is_job_output(name):
            names.append(name)
    return names


def _cancel(stored: _StoredRecord, folder: JobFolder, context: SubmitContext) -> None:
    """Cancel an earlier launcher's job and wait until it is gone. Raise ServiceError if that fails."""
    earlier = stored.submission
    backend = open_backend(earlier.scheduler, context.env, context.stop)
    try:
        workspace = Workspace.from_record(folder, earlier, backend.host)
        cancel_and_clean_up(backend, workspace, earlier, context.env, wait=True)
    except Unreachable as error:
        message = f"cannot cancel {earlier.name}, which may still write to this job's folder: {error}"
        hint = "Try again when the scheduler answers. If the job is gone, delete this file."
        position = Position(stored.host.shown(stored.folder.submission_file))
        raise ServiceError(Problem(message, hint, position)) from None
