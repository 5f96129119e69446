"""What every format is given."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path

from ci_gen.base.scalars import counted
from ci_gen.reports.escaping import one_line
from ci_gen.reports.outcome import Outcome, blocks, is_red
from ci_gen.reports.review import Review
from ci_gen.reports.summary import FetchableRun, Summary, summarize
from ci_gen.results.result import Result


@dataclass(frozen=True)
class ReportedCode:
    """The code that a report is about. A pass on any other is out of date."""

    commit: str
    dirty: bool

    @property
    def short(self) -> str:
        return one_line(self.commit)[:10]

    @property
    def remark(self) -> str:
        return " with edits" if self.dirty else ""


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]
    title: str = ""
    run_url: str | None = None  # the pipeline or workflow run
    page_url: str | None = None  # where the HTML page will be found
    ci_run: FetchableRun | None = None  # if the report is written in CI
    review: Review | None = None  # where the run is for a change to some base
    folder: Path | None = None  # of the results, with their logs and candidates
    code: ReportedCode | None = None

    @functools.cached_property
    def summary(self) -> Summary:
        """The groups of failures and their next steps, which every format shows."""
        return summarize(self.results, self.ci_run)

    @property
    def name(self) -> str:
        return one_line(self.title) or "ci-gen"

    @property
    def is_red(self) -> bool:
        return any(map(blocks, self.results))

    @property
    def needs_review(self) -> bool:
        return bool(self.review and self.review.checks_less)

    @property
    def headline(self) -> str:
        """The state of the whole run in a few words. It claims a pass only for what was compared."""
        concerns = self.review.checks_less if self.review else ()
        if any(concern.certain for concern in concerns):
            joint = "and" if self.is_red else "but"
            return f"{self._state}, {joint} this change checks less"
        if concerns:
            return f"{self._state}, with {counted(len(concerns), 'test change')} to review"
        return self._state

    @property
    def _state(self) -> str:
        count = len(self.results)
        red, blocking = sum(map(is_red, self.results)), sum(map(blocks, self.results))
        if blocking:
            excused = f" ({red - blocking} not blocking)" if red > blocking else ""
            return f"{red} of {counted(count, 'job')} did not pass{excused}"
        if not count:
            return "no jobs were planned"
        passed = sum(Outcome.of(result) is Outcome.PASSED for result in self.results)
        if passed == count:
            return f"all {count} jobs passed" if count > 1 else "the job passed"
        if red:
            return "no blocking job failed"
        return f"{passed} of {count} jobs passed, and none failed" if passed else "nothing was compared"

    @property
    def commits(self) -> list[str]:
        return sorted({one_line(result.commit)[:10] for result in self.results if result.commit})
