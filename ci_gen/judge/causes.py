"""Picks an attempt's cause when several things went wrong.

The scheduler, the logs, the exit codes and the numbers each make claims, and the strongest claim wins.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from ci_gen.results.result import Cause, Symptom


class Rank(enum.IntEnum):
    """The strength of a claim, from strongest to weakest."""

    CANCELLED = enum.auto()
    STOPPED = enum.auto()  # the launcher ended it for a wrong value, so its ending shows nothing more
    WRONG_RUN = enum.auto()  # a complete run's numbers are wrong, whatever happened afterwards
    NO_PROGRESS = enum.auto()  # of a release test's window
    UNEXPECTED_ENDING = enum.auto()  # of a test that is meant to fail
    FAILED_CHECK = enum.auto()  # a gate or the hardware check crashed, for which the nodes are to blame
    CRASH = enum.auto()  # also a time limit, however the script then exits
    WRONG_PART = enum.auto()  # a run that ended early had already gone wrong, which a retry must not hide
    NO_GOLDEN = enum.auto()
    FINISHED = enum.auto()  # every run ended well, so a later fault leaves nothing to run again
    CLUSTER_FAULT = enum.auto()


@dataclass(frozen=True)
class Claim:
    """A possible cause of an attempt's outcome."""

    rank: Rank
    cause: Cause
    detail: str = ""
    symptom: Symptom | None = None
    failed_part: str = ""
    suspects: tuple[str, ...] = ()  # the nodes that may be to blame


def strongest(claims: Iterable[Claim]) -> Claim:
    """Return the strongest claim, and the first of several that are equally strong."""
    return min(claims, key=lambda claim: claim.rank)
