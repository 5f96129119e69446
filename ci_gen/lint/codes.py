"""What lint can find."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from ci_gen.base.errors import Problem


class LintCode(enum.Enum):
    """Errors first. The value is the name that `--ignore` takes."""

    INVALID_FILE = "invalid-file"
    UNKNOWN_PLATFORM = "unknown-platform"
    CONFLICTING_KEY = "conflicting-key"
    IGNORED_FILE = "ignored-file"
    MISSING_TEST_CASE = "missing-test-case"
    UNUSABLE_GOLDEN = "unusable-golden"
    MISSING_METRIC = "missing-metric"
    GOLDEN_TOO_LONG = "golden-too-long"
    EXPIRED_QUARANTINE = "expired-quarantine"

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
    def is_error(self) -> bool:
        codes = list(LintCode)
        return codes.index(self) < codes.index(LintCode.MISSING_GOLDEN)


@dataclass(frozen=True)
class LintFinding:
    code: LintCode
    problem: Problem
