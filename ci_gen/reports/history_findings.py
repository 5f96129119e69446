"""What the history holds that needs attention, in words that every format shows."""

from __future__ import annotations

import json
import shlex
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ci_gen.base.scalars import counted, format_duration, percent
from ci_gen.base.text import some
from ci_gen.compare.kinds import MetricKind
from ci_gen.history.flaky import Flaky, failing_since, flakiness, healthy_runs
from ci_gen.history.golden_log import GoldenLog
from ci_gen.history.nodes import BadNode, bad_nodes
from ci_gen.history.read import History, JobHistory
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.shifts import SharedShift, Shift, Trend, shared_shifts, trends_of
from ci_gen.plan.job import Job
from ci_gen.results.result import Status


@dataclass(frozen=True)
class HistoryAlert:
    label: str
    title: str
    lines: Sequence[str] = ()
    commands: Sequence[tuple[str, str]] = ()  # each with its label
    ids: Sequence[str] = ()
    pipeline: RecordedPipeline | None = None
    needs_attention: bool = True


@dataclass(frozen=True)
class HistoryReport:
    history: History
    rows: Mapping[str, Job]  # today's, by id; the history may know others too
    asked: Sequence[str] = ()  # the ids to show one by one
    goldens: Mapping[str, GoldenLog] = field(default_factory=dict)

    @cached_property
    def trends(self) -> dict[str, list[Trend]]:
        return {job.id: trends_of(job) for job in self.history.jobs}

    @cached_property
    def shifts(self) -> list[SharedShift]:
        return shared_shifts(self.history, (trend for own in self.trends.values() for trend in own))

    @cached_property
    def healthy(self) -> dict[str, int]:
        """Quarantined jobs, each with how many runs in a row passed."""
        runs = {job.id: healthy_runs(job) for job in self.history.jobs if job.id in self._quarantined}
        return {job_id: count for job_id, count in runs.items() if count}

    @cached_property
    def flaky(self) -> list[Flaky]:
        found = (flakiness(job) for job in self.history.jobs if job.id not in self.healthy)
        return sorted(filter(None, found), key=lambda one: (-self.wasted(one), -one.wasted_seconds))

    @cached_property
    def failing(self) -> dict[str, Sample]:
        """Jobs that are red on the default branch for no known reason, each with its first red run."""
        flaky = {one.id for one in self.flaky}
        jobs = (job for job in self.history.jobs if job.id in self.rows and job.id not in self._quarantined)
        streaks = {job.id: failing_since(job.on_default) for job in jobs if _may_still_fail(job)}
        return {
            job_id: red[0] for job_id, red in streaks.items() if len(red) >= (3 if job_id in flaky else 1)
        }

    @cached_property
    def nodes(self) -> list[BadNode]:
        return bad_nodes(self.history.jobs, (trend for own in self.trends.values() for trend in own))

    @cached_property
    def findings(self) -> list[HistoryAlert]:
        """Those that need attention come first."""
        since: dict[str | None, list[Sample]] = {}
        for first in self.failing.values():
            since.setdefault(first.pipeline.commit, []).append(first)
        found = [
            *map(self._failing, since.values()),
            *map(self._shift, self.shifts),
            *map(self._flaky, self.flaky),
            *map(self._healthy, self.healthy),
            *(HistoryAlert("bad node", f"{one.node} on {one.cluster} {one.reason}") for one in self.nodes),
        ]
        return sorted(found, key=lambda finding: not finding.needs_attention)

    @property
    def headline(self) -> str:
        if not self.history.runs:
            return "The history has no runs yet"
        count = sum(finding.needs_attention for finding in self.findings)
        return f"{counted(count, 'finding')} to look at" if count else "Nothing needs attention"

    @property
    def extent(self) -> str:
        history = self.history
        days = sorted(job.samples[end].finished_at[:10] for job in history.jobs for end in (0, -1))
        when = " to ".join(dict.fromkeys(days[:1] + days[-1:]))
        runs = f"{counted(history.runs, 'run')} ({len(history.pipelines):,} on {history.branch})"
        return f"{counted(len(history.jobs), 'job')}, {runs}, {when}" if days else ""

    def wasted(self, flaky: Flaky) -> float:
        """In GPU-hours."""
        row = self.rows.get(flaky.id)
        return flaky.wasted_seconds * row.nodes * row.gpus / 3600 if row else 0.0

    def is_quarantined(self, job_id: str) -> bool:
        return job_id in self._quarantined

    def bisect_command(self, shift: Shift) -> str | None:
        trend, good, bad = shift.trend, shift.good.commit, shift.bad.commit
        if not (good and bad) or good == bad or shift.point.is_gradual:
            return None
        words = ["--good", good[:10], "--bad", bad[:10], "--metric", trend.metric.name]
        return self._bisect(shift.first, *words)

    def _bisect(self, sample: Sample, *words: str) -> str:
        row = self.rows.get(sample.id)
        is_elsewhere = row and sample.cluster not in ("", row.platform.cluster)
        return shlex.join(
            ["ci-gen", "bisect", sample.id, *words, *["--cluster", sample.cluster] * bool(is_elsewhere)]
        )

    def _failing(self, firsts: Sequence[Sample]) -> HistoryAlert:
        first, ids = firsts[0], [sample.id for sample in firsts]
        title = f"{ids[0] if len(ids) == 1 else counted(len(ids), 'job')} on {self.history.branch}"
        line = f"since {first.finished_at[:10]}, at {commit_words(first.pipeline)}"
        earlier = next(job.on_default for job in self.history.jobs if job.id == first.id)
        passed = [one.pipeline.commit for one in earlier if one.status is Status.PASSED]
        good, bad = passed[-1] if passed else None, first.pipeline.commit
        commands = (
            [("bisect", self._bisect(first, "--good", good[:10], "--bad", bad[:10]))] if good and bad else []
        )
        lines = [line, "every attempt hung, waiting for another rank"] if first.is_deadlocked else [line]
        return HistoryAlert("failing", title, lines, commands if good != bad else [], ids, first.pipeline)

    @cached_property
    def _quarantined(self) -> set[str]:
        return {
            job.id
            for job in self.history.jobs
            if (self.rows[job.id].block.quarantine if job.id in self.rows else job.samples[-1].is_quarantined)
        }

    def _shift(self, shared: SharedShift) -> HistoryAlert:
        example, ids = shared.example, shared.ids
        sizes = some((f"{name} {_size(changes)}" for name, changes in shared.changes().items()), 3)
        where = ids[0] if len(ids) == 1 else counted(len(ids), "job")
        command = self.bisect_command(example)
        return HistoryAlert(
            shift_label(example) if shared.needs_attention or not example.is_worse else "undone",
            f"{sizes} in {where}" + ("" if shared.is_certain else " (not yet certain)"),
            list(_shift_lines(shared)),
            [("bisect", command)] if command else [],
            ids,
            shared.pipeline,
            shared.needs_attention,
        )

    def _flaky(self, flaky: Flaky) -> HistoryAlert:
        row, hours, last = self.rows.get(flaky.id), self.wasted(flaky), flaky.failed[-1]
        cost = (
            f"{hours:,.{1 if hours >= 1 else 3}f} GPU-hours"
            if hours
            else format_duration(flaky.wasted_seconds)
        )
        lines = [f"{flaky.words}; that wasted {cost}"]
        lines.append(f"last on {last.finished_at[:10]}: {_failure_words(last)}")
        if self.is_quarantined(flaky.id):
            return HistoryAlert(
                "flaky", f"{flaky.id} (in quarantine)", lines, (), [flaky.id], needs_attention=False
            )
        if row:
            others = sum(other.block is row.block for other in self.rows.values()) - 1
            shared = f", in a block with {counted(others, 'other job')}: give it one of its own" * bool(
                others
            )
            lines.append(f"its row is at {row.source}{shared}")
        return HistoryAlert("flaky", flaky.id, lines, [("add", quarantine_line(flaky))], [flaky.id])

    def _healthy(self, job_id: str) -> HistoryAlert:
        row = self.rows.get(job_id)
        lines = [f"passed its last {self.healthy[job_id]} runs on {self.history.branch}"]
        lines.append("remove its quarantine" + (f"; its row is at {row.source}" if row else ""))
        return HistoryAlert("healthy", job_id, lines, (), [job_id])


def _may_still_fail(job: JobHistory) -> bool:
    """Say whether the job's last run on the default branch was of today's test and golden."""
    return not job.is_accepted and bool(job.of_todays_test(job.on_default[-1:]))


def quarantine_line(flaky: Flaky) -> str:
    return "quarantine: " + json.dumps(f"flaky, failed {len(flaky.failed)} of {flaky.runs} runs")


def _failure_words(sample: Sample) -> str:
    if sample.is_deadlocked or not sample.is_red:
        return "a hang"
    return sample.cause.words if sample.cause else "failed"


def shift_label(shift: Shift) -> str:
    if shift.trend.metric.kind is MetricKind.MEMORY:
        return "more memory" if shift.point.change > 0 else "less memory"
    return "slower" if shift.is_worse else "faster"


def commit_words(pipeline: RecordedPipeline) -> str:
    return f"{pipeline.commit[:10]} {pipeline.subject}".strip() if pipeline.commit else f"run {pipeline.run}"


def value_words(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def _size(changes: Sequence[float]) -> str:
    return percent(statistics.median(changes), "+")


def _shift_lines(shared: SharedShift) -> Iterator[str]:
    example, point = shared.example, shared.example.point
    levels = f"from {value_words(point.before)} to {value_words(point.after)}"
    runs = counted(len(example.trend.values) - point.at, "run")
    whose = f" in {example.trend.id}" if len(shared.ids) > 1 else ""
    if point.is_gradual:
        yield f"a steady creep since {example.first.finished_at[:10]}, at {commit_words(shared.pipeline)}"
        yield f"{example.trend.metric.name} went {levels}{whose} over {runs}; no one commit is the cause"
        return
    yield f"first seen on {example.first.finished_at[:10]}, at {commit_words(shared.pipeline)}"
    good, bad = example.good.commit, example.bad.commit
    if good and good == bad:
        yield "that commit ran at both levels, so look at the machines, the image and the data"
    elif good and example.bad.parent == good:
        yield "the commit before it ran at the old level"
    elif good and bad:
        yield f"the cause is after {good[:10]}, and no later than {bad[:10]}"
    yield f"{example.trend.metric.name} went {levels}{whose}, {runs} ago"
