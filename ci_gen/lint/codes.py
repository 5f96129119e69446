"""The kinds of problem that lint can find."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass

from ci_gen.base.errors import Problem


class LintCode(enum.Enum):
    """A kind of finding, in the order of the report. The value is the name that `--ignore` takes."""

    # Errors
    INVALID_FILE = "invalid-file"
    UNKNOWN_PLATFORM = "unknown-platform"
    CONFLICTING_KEY = "conflicting-key"
    IGNORED_FILE = "ignored-file"
    MISSING_TEST_CASE = "missing-test-case"
    UNUSABLE_GOLDEN = "unusable-golden"
    MISSING_METRIC = "missing-metric"
    GOLDEN_TOO_LONG = "golden-too-long"
    EXPIRED_QUARANTINE = "expired-quarantine"

    # Warnings. `is_error` relies on MISSING_GOLDEN being the first.
    MISSING_GOLDEN = "missing-golden"
    CANNOT_LAUNCH = "cannot-launch"
    TOO_FEW_RANKS = "ranks-do-not-fit"
    GOLDEN_TOO_SHORT = "golden-too-short"
    UNCALIBRATED = "uncalibrated"
    WIDE_BAND = "wide-band"
    DOUBTFUL_COMMAND = "doubtful-command"
    REPEATS_IN_CONFIG = "repeats-in-config"
    UNKNOWN_BUILD = "unknown-build"
    STRAY_COMMA = "stray-comma"
    UNUSED_ENVIRONMENT = "unused-environment"
    UNUSED_TEST_CASE = "unused-test-case"
    UNUSED_GOLDEN = "unused-golden"

    @property
    def rank(self) -> int:
        """Its place in the report."""
        return list(LintCode).index(self)

    @property
    def is_error(self) -> bool:
        """Whether such a finding fails `ci-gen lint`."""
        return self.rank < LintCode.MISSING_GOLDEN.rank


@dataclass(frozen=True)
class LintFinding:
    """A problem that lint found, and its kind."""

    code: LintCode
    problem: Problem


def as_findings(code: LintCode, problems: Iterable[Problem]) -> list[LintFinding]:
    """Return a finding of this kind for each of the problems."""
    return [LintFinding(code, problem) for problem in problems]
