"""Decides whether a job that an earlier launcher left on the cluster is the one that is wanted now."""

from __future__ import annotations

from dataclasses import replace

from ci_gen.base.text import some
from ci_gen.results.inputs import differences
from ci_gen.submit.interface import Attaching
from ci_gen.submit.record import Submission
from ci_gen.submit.workspace import Workspace


def what_changed(earlier: Submission, attaching: Attaching | None, workspace: Workspace) -> str:
    """Describe how the earlier job's inputs differ from the planned ones. Gives nothing if they do not."""
    if attaching is None or earlier.inputs is None:
        return "its inputs are not known"
    planned, recorded = attaching.planned, earlier.inputs
    if not workspace.host.is_remote:
        # A job that is still queued has seen nothing yet, and will see the environment as it is now.
        seen = attaching.read_environment(workspace.home.attempt(earlier.number))
        image_id = recorded.environment.image_id if recorded.environment else None
        if seen.is_visible:
            recorded = replace(recorded, environment=replace(seen, image_id=image_id))
    if changes := differences(recorded, planned, strict=True):
        return str(changes)
    if not earlier.in_checkout_since:
        return ""
    # It runs in the checkout, so it may also have read an edit that has been undone since.
    snapshot = planned.snapshot
    written = [name for name, stamp in snapshot.stamps.items() if stamp.changed > earlier.in_checkout_since]
    edited = [name for name in written if planned.reaches(name) and not snapshot.is_job_output(name)]
    return f"{some(edited, 3)} was written to meanwhile" if edited else ""
