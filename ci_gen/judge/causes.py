"""Which cause outranks which. The scheduler, the logs, the exit codes and the numbers each make claims."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from ci_gen.results.result import Cause


class Rank(enum.IntEnum):
    """Strongest first."""

    CANCELLED = enum.auto()
    STOPPED = enum.auto()  # the launcher ended it for a wrong value, so its ending shows nothing more
    WRONG_RUN = enum.auto()  # a complete run's numbers are wrong, whatever happened afterwards
    NO_PROGRESS = enum.auto()  # of a release test's window
    UNEXPECTED_ENDING = enum.auto()  # of a test that is meant to fail
    FAILED_CHECK = enum.auto()  # a gate or the hardware check crashed, for which the nodes are to blame
    CRASH = enum.auto()  # also a time limit, however the script then exits
    WRONG_PART = enum.auto()  # a run that was cut short had gone wrong, so a retry must not hide that
    NO_GOLDEN = enum.auto()
    FINISHED = enum.auto()  # every run ended well, so a later fault leaves nothing to run again
    CLUSTER_FAULT = enum.auto()


@dataclass(frozen=True)
class Claim:
    rank: Rank
    cause: Cause
    detail: str = ""
    suspects: tuple[str, ...] = ()  # nodes


def strongest(claims: Iterable[Claim]) -> Claim:
    return min(claims, key=lambda claim: claim.rank)
