"""Summarizes a set of results: what failed, what the failures have in common, and what to do next.

Every report format is rendered from this summary, so they all agree on groups, sizes and commands.
"""

from __future__ import annotations

import shlex
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from ci_gen.base.scalars import percent
from ci_gen.reports import job_text
from ci_gen.reports.alike import SharedSetting, failure_kind, failure_size, ran_same_code, shared_setting
from ci_gen.reports.escaping import one_line
from ci_gen.reports.next_steps import NextStep, next_steps
from ci_gen.reports.outcome import Outcome, is_red, worst_first
from ci_gen.reports.remarks import Remark, group_remarks
from ci_gen.results.result import Result

_MAX_IDS_IN_COMMAND = 3
_OWN_FAULTS = (Outcome.FAILED, Outcome.CRASHED)  # a setting of the test may explain these


@dataclass(frozen=True)
class FetchableRun:
    """A CI run whose results a reader must download before accepting them."""

    name: str  # as in `Result.run`
    fetch_command: str  # such as "ci-gen golden fetch URL"


@dataclass(frozen=True)
class JobGroup:
    """Jobs that a report shows as one entry: red jobs that failed in the same way, or a single job."""

    results: tuple[Result, ...]  # the one that changed most comes first
    next_steps: tuple[NextStep, ...]  # for the whole group
    shared_setting: SharedSetting | None = None  # one that only these jobs have

    @classmethod
    def of_one(cls, result: Result) -> JobGroup:
        """Return a group that holds only this job."""
        return cls((result,), tuple(next_steps(result)))

    @property
    def example(self) -> Result:
        """The job that is shown in full."""
        return self.results[0]

    @property
    def outcome(self) -> Outcome:
        return Outcome.of(self.example)

    @property
    def is_many(self) -> bool:
        return len(self.results) > 1

    @property
    def title(self) -> str:
        """Words such as "20 jobs failed alike, typically by 0.5% to 0.78%"."""
        verb = {Outcome.FAILED: "failed", Outcome.CRASHED: "crashed"}.get(self.outcome)
        if verb:
            title = f"{len(self.results):,} jobs {verb} alike"
        else:
            title = f"{len(self.results):,} jobs {self.outcome.words}"

        sizes = [size for size in map(failure_size, self.results) if size]
        if not sizes:
            return title
        smallest = percent(min(size.fraction for size in sizes))
        largest = percent(max(size.fraction for size in sizes))
        if sizes[0].is_typical and smallest != largest:
            return f"{title}, typically by {smallest} to {largest}"
        if sizes[0].is_typical:
            return f"{title}, typically by {largest}"
        return f"{title}, by up to {largest}"

    @property
    def notes(self) -> tuple[Remark, ...]:
        """The notes of all the jobs, with the most common first."""
        remarks = group_remarks(
            (result.id, note) for result in self.results for note in job_text.notes(result)
        )
        return tuple(sorted(remarks, key=lambda remark: -len(remark.subjects)))

    @property
    def other_notes(self) -> tuple[Remark, ...]:
        """The notes that showing the example does not cover: those that only some of the other jobs have."""
        remarks = []
        for remark in self.notes:
            is_only_the_examples = remark.subjects == (self.example.id,)
            if not is_only_the_examples and len(remark.subjects) < len(self.results):
                remarks.append(remark)
        return tuple(remarks)


@dataclass(frozen=True)
class Summary:
    """What every report says about a set of results."""

    groups: tuple[JobGroup, ...]  # every red job is in one; the worst comes first
    green: tuple[Result, ...]  # the other jobs, in the order given
    shared_setting: SharedSetting | None = None  # what the failures of several groups have in common
    accept_all: str | None = None  # a command that accepts several groups, if every red job can be accepted

    @property
    def green_notes(self) -> tuple[Remark, ...]:
        """The notes of the jobs that did not fail: on wide bands first, and then the rarest."""
        wide = {result.id for result in self.green if job_text.has_wide_band(result)}
        remarks = group_remarks((result.id, note) for result in self.green for note in job_text.notes(result))

        def rank(remark: Remark) -> tuple[bool, int]:
            return not wide.issuperset(remark.subjects), len(remark.subjects)

        return tuple(sorted(remarks, key=rank))


def summarize(results: Sequence[Result], ci_run: FetchableRun | None = None) -> Summary:
    """Group the red results by how they failed, and choose the commands for each group."""
    by_kind: dict[Hashable, list[Result]] = {}
    for result in worst_first(result for result in results if is_red(result)):
        by_kind.setdefault(failure_kind(result), []).append(result)

    passing = [result for result in results if Outcome.of(result) is Outcome.PASSED]
    own_faults = [members for members in by_kind.values() if Outcome.of(members[0]) in _OWN_FAULTS]
    shared_by_all = None
    if len(own_faults) > 1:
        shared_by_all = shared_setting([result for members in own_faults for result in members], passing)

    groups = []
    for members in by_kind.values():
        members.sort(key=_size, reverse=True)
        shared = None
        if not shared_by_all and Outcome.of(members[0]) in _OWN_FAULTS:
            shared = shared_setting(members, passing)
        groups.append(JobGroup(tuple(members), _group_steps(members, ci_run), shared))

    green = tuple(result for result in results if not is_red(result))
    return Summary(tuple(groups), green, shared_by_all, _accept_all(groups, ci_run))


def _size(result: Result) -> float:
    size = failure_size(result)
    return size.fraction if size else 0.0


def _group_steps(members: Sequence[Result], ci_run: FetchableRun | None) -> tuple[NextStep, ...]:
    """Return the example's next steps, with the commands that accept or rerun widened to the whole group."""
    example = members[0]
    if len(members) == 1:
        return tuple(next_steps(example))

    ids = shlex.join(sorted(result.id for result in members))
    selection = ids
    same_code = all(ran_same_code(result, example) for result in members)
    if len(members) > _MAX_IDS_IN_COMMAND and same_code:
        selection = shlex.join(["--like", example.id])

    if ci_run and example.run == ci_run.name:
        # The reader has no results to select from, and retries the jobs on the pipeline's page.
        return tuple(next_steps(example, accept=f"{ci_run.fetch_command} {selection} --accept"))

    run_again = None
    is_run_alike = all(
        (result.scope, result.options) == (example.scope, example.options) for result in members
    )
    if is_run_alike and example.scope:
        options = shlex.join(["--scope", example.scope, *example.options])
        if Outcome.of(example) is Outcome.OUT_OF_DATE and len(members) > _MAX_IDS_IN_COMMAND:
            run_again = f"ci-gen run {options}"  # their stored results are green, so --like cannot find them
        else:
            run_again = f"ci-gen run {selection} {options}"
    return tuple(next_steps(example, accept=f"ci-gen golden accept {selection}", run_again=run_again))


def _accept_all(groups: Sequence[JobGroup], ci_run: FetchableRun | None) -> str | None:
    """Return the command that accepts all the groups at once, if there are several and it would succeed."""
    examples = [group.example for group in groups]
    if len(groups) < 2 or not all(example.can_be_accepted for example in examples):
        return None
    if ci_run is None:
        return "ci-gen golden accept"
    if all(example.run == ci_run.name for example in examples):
        return one_line(f"{ci_run.fetch_command} --failed --accept")
    return None
