"""Tells whether two jobs ended in the same error. The reports, `history` and `bisect` all ask this."""

from __future__ import annotations

import re
from typing import NamedTuple

from ci_gen.results.result import Result

# The parts of a workload's error that differ between two occurrences of it.
_VARYING_PARTS = re.compile(
    r"[^\s/]*/\S*/"  # folders, but not the start of a name such as train/loss
    r"|0x\w+"  # addresses
    r"|\b[0-9a-f][0-9a-f-]{7,}\b"  # ids
    r"|\btmp[\w.]{6,}"  # temporary names
    r"|[0-9]+(\.[0-9]+)?"  # ranks, sizes and other numbers
)


class ErrorKey(NamedTuple):
    """What two occurrences of the same error have in common. History records store a digest of it."""

    in_reference: bool = False
    text: str = ""
    cause: str = ""
    symptom: str = ""
    failed_part: str = ""
    exit_code: int | None = None


def error_key(result: Result) -> ErrorKey:
    """Return a value that is equal for results that are red because of the same error.

    The workload's own error decides where the log has one, and otherwise how and where the attempt ended.
    """
    attempt = result.attempts[-1] if result.attempts else None
    if attempt and attempt.error_line:
        text = _VARYING_PARTS.sub("", attempt.error_line) + attempt.error_source
        return ErrorKey(attempt.in_reference, text, exit_code=attempt.exit_code)
    if attempt and attempt.symptom:
        return ErrorKey(
            attempt.in_reference,
            cause=attempt.cause.value,
            symptom=attempt.symptom.value,
            failed_part=attempt.failed_part,
            exit_code=attempt.exit_code,
        )
    # The job never ran, or an earlier release stored it. Only an equal reason shows the same error then.
    return ErrorKey(text=result.reason)
