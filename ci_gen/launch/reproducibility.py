"""Notices that a job which fails its golden has matched it with the very same inputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from ci_gen.base.errors import InputError
from ci_gen.launch.up_to_date import matches_todays_golden
from ci_gen.plan.spec import JobSpec
from ci_gen.results.folder import JobFolder
from ci_gen.results.records import records_of
from ci_gen.results.result import Result


def reproducibility_notes(result: Result, spec: JobSpec, folder: JobFolder) -> Iterator[str]:
    """Yield a note if values that must be exact are wrong, and an earlier run of the same was right.

    One repeat cannot show that by itself, and accepting its values would only move the failure.
    """
    failures = [metric for verdict in result.verdicts for metric in verdict.failures]
    if not result.can_be_accepted or not any(metric.is_exact for metric in failures):
        return
    with contextlib.suppress(InputError):  # The job's last result may be damaged.
        for record in records_of(folder):
            if _had_same_inputs(record.result, result) and matches_todays_golden(record, spec):
                yield (
                    "an earlier run with the same code, settings and packages gave the golden's values, so "
                    "the job is not reproducible. Check its seeds, PYTHONHASHSEED and any data outside the "
                    "repository. After a run with --n-repeat 2, 'ci-gen explain' finds where two runs part"
                )
                return


def _had_same_inputs(earlier: Result, later: Result) -> bool:
    before = earlier.job_inputs
    now = later.job_inputs
    if before is None or now is None or earlier.was_edited_meanwhile or later.was_edited_meanwhile:
        return False
    return (
        before.code.digest == now.code.digest
        and before.settings == now.settings
        and before.variables == now.variables
        and earlier.environment.digest() == later.environment.digest()
    )
