"""The report that every format renders: the results, and what is known about the run that made them."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.scalars import counted
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, fails_pipeline, is_red
from ci_gen.reports.review import Review
from ci_gen.reports.summary import FetchableRun, Summary, summarize
from ci_gen.results.result import Result

_SHORT_COMMIT_LENGTH = 10


@dataclass(frozen=True)
class ReportedCode:
    """The code that a report is about. A pass on any other code is out of date."""

    commit: str
    dirty: bool  # It has edits that are not committed.

    @property
    def short(self) -> str:
        """The abbreviated commit."""
        return _abbreviate(self.commit)

    @property
    def remark(self) -> str:
        """The words that follow the commit if the code has edits, or an empty string."""
        return " with edits" if self.dirty else ""


@dataclass(frozen=True)
class Report:
    """Everything that a format may show."""

    results: tuple[Result, ...]
    title: str = ""
    run_url: str | None = None  # of the pipeline or workflow run
    page_url: str | None = None  # where the HTML page will be found
    ci_run: FetchableRun | None = None  # if the report is written in CI
    review: Review | None = None  # if the run is for a change to some base, as in a merge request
    folder: Path | None = None  # of the results, with their logs and candidates
    code: ReportedCode | None = None

    @functools.cached_property
    def summary(self) -> Summary:
        """The groups of failures and their next steps, which every format shows."""
        return summarize(self.results, self.ci_run)

    @property
    def name(self) -> str:
        """The title as one line, or "ci-gen" if there is none."""
        return one_line(self.title) or "ci-gen"

    @property
    def is_red(self) -> bool:
        """Whether any job fails the pipeline."""
        return any(fails_pipeline(result) for result in self.results)

    @property
    def needs_review(self) -> bool:
        """Whether the change may make its own tests check less."""
        return bool(self.review and self.review.checks_less)

    @property
    def commits(self) -> list[str]:
        """The distinct commits that the jobs ran, abbreviated and sorted."""
        return sorted({_abbreviate(result.commit) for result in self.results if result.commit})

    @property
    def headline(self) -> str:
        """The state of the jobs in a few words, and whether the change may check less."""
        state = self._describe_jobs()
        if not self.review or not self.review.checks_less:
            return state
        concerns = self.review.checks_less
        if any(concern.certain for concern in concerns):
            conjunction = "and" if self.is_red else "but"
            return f"{state}, {conjunction} this change checks less"
        return f"{state}, with {counted(len(concerns), 'test change')} to review"

    def _describe_jobs(self) -> str:
        """Return how the jobs did in a few words. It claims a pass only for jobs that were compared."""
        total = len(self.results)
        if not total:
            return "no jobs were planned"
        red = sum(is_red(result) for result in self.results)
        blocking = sum(fails_pipeline(result) for result in self.results)
        passed = sum(Outcome.of(result) is Outcome.PASSED for result in self.results)

        if blocking:
            text = f"{red} of {counted(total, 'job')} did not pass"
            if red > blocking:
                text += f" ({red - blocking} not blocking)"
            return text
        if red:
            return "no blocking job failed"
        if not passed:
            return "nothing was compared"
        if passed < total:
            return f"{passed} of {total} jobs passed, and none failed"
        if total == 1:
            return "the job passed"
        return f"all {total} jobs passed"


def _abbreviate(commit: str) -> str:
    return one_line(commit)[:_SHORT_COMMIT_LENGTH]
