"""Turns the history into findings, in the words that every format of `ci-gen history` shows."""

from __future__ import annotations

import json
import shlex
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ci_gen.base.scalars import counted, format_duration, percent
from ci_gen.base.text import list_some
from ci_gen.compare.kinds import MetricKind
from ci_gen.history.flaky import Flaky, failing_streak, find_flakiness, healthy_streak
from ci_gen.history.golden_log import GoldenLog
from ci_gen.history.golden_updates import GoldenCommit
from ci_gen.history.nodes import BadNode, find_bad_nodes
from ci_gen.history.read import History, JobHistory
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.shifts import SharedShift, Shift, Trend, shared_shifts, trends_of
from ci_gen.plan.job import Job
from ci_gen.reports.escaping import format_gpu_hours
from ci_gen.results.result import Status

_FAILURES_OF_FLAKY_JOB = 3  # in a row, before a flaky job also counts as failing


@dataclass(frozen=True)
class HistoryAlert:
    """One finding, ready to be shown."""

    label: str  # such as "slower" or "flaky"
    title: str
    details: Sequence[str] = ()
    commands: Sequence[tuple[str, str]] = ()  # each is a label and a command
    ids: Sequence[str] = ()
    pipeline: RecordedPipeline | None = None  # where it began
    needs_attention: bool = True
    # What the page links to. For failing jobs, it is the first red run of each.
    evidence: SharedShift | Flaky | BadNode | list[Sample] | None = None
    since: str = ""  # when it began, such as "since 2026-05-01"

    @property
    def lines(self) -> list[str]:
        """When and where it began, if that is known, and then the details."""
        if self.pipeline is None:
            return list(self.details)
        return [f"{self.since}, at {describe_commit(self.pipeline)}", *self.details]


@dataclass(frozen=True)
class HistoryReport:
    """The history and its findings, which every format is rendered from."""

    history: History
    rows: Mapping[str, Job]  # the recipes' jobs, by id; the history may know others too
    requested_ids: Sequence[str] = ()  # the jobs to show one by one
    golden_logs: Mapping[str, GoldenLog] = field(default_factory=dict)  # of the requested jobs
    golden_updates: Mapping[str, Sequence[GoldenCommit]] = field(default_factory=dict)  # only for the page
    is_shallow: bool = False  # whether the clone is, so that golden updates may be missing

    @cached_property
    def trends(self) -> dict[str, list[Trend]]:
        """Return each job's trends, by id."""
        return {job.id: trends_of(job) for job in self.history.jobs}

    @cached_property
    def shifts(self) -> list[SharedShift]:
        """Return the shifts, grouped by their likely cause."""
        return shared_shifts(self.history, self._all_trends())

    @cached_property
    def bad_nodes(self) -> list[BadNode]:
        """Return the nodes that have more faults, or run slower, than others."""
        return find_bad_nodes(self.history.jobs, self._all_trends())

    @cached_property
    def quarantined_ids(self) -> set[str]:
        """Return the jobs in quarantine: by their recipe or, if that is not known, by their last run."""
        ids = set()
        for job in self.history.jobs:
            is_quarantined = job.samples[-1].is_quarantined and not job.is_removed
            if job.id in self.rows:
                is_quarantined = bool(self.rows[job.id].block.quarantine)
            if is_quarantined:
                ids.add(job.id)
        return ids

    @cached_property
    def healthy(self) -> dict[str, int]:
        """Return the quarantined jobs that have recovered, each with how many runs in a row passed."""
        streaks = {}
        for job in self.history.jobs:
            if job.id in self.quarantined_ids:
                streaks[job.id] = healthy_streak(job)
        return {job_id: streak for job_id, streak in streaks.items() if streak}

    @cached_property
    def flaky(self) -> list[Flaky]:
        """Return the flaky jobs, the most wasteful first."""
        flaky_jobs = []
        for job in self.history.jobs:
            if job.id in self.healthy:
                continue
            flaky = find_flakiness(job)
            if flaky:
                flaky_jobs.append(flaky)
        return sorted(flaky_jobs, key=lambda flaky: (-self.wasted_gpu_hours(flaky), -flaky.wasted_seconds))

    @cached_property
    def failing(self) -> dict[str, Sample]:
        """Return the first red run of each job that is failing on the default branch for no known reason."""
        flaky_ids = {flaky.id for flaky in self.flaky}
        first_red_runs = {}
        for job in self.history.jobs:
            if job.id not in self.rows or job.id in self.quarantined_ids or not _last_run_is_current(job):
                continue
            streak = failing_streak(job.on_default)
            may_be_bad_luck = job.id in flaky_ids and len(streak) < _FAILURES_OF_FLAKY_JOB
            if streak and not may_be_bad_luck:
                first_red_runs[job.id] = streak[0]
        return first_red_runs

    @cached_property
    def findings(self) -> list[HistoryAlert]:
        """Return all findings, with those that need attention first."""
        failing_by_commit: dict[str | None, list[Sample]] = {}
        for first_red in self.failing.values():
            failing_by_commit.setdefault(first_red.pipeline.commit, []).append(first_red)

        findings = [self._failing_alert(runs) for runs in failing_by_commit.values()]
        findings += [self._shift_alert(shared) for shared in self.shifts]
        findings += [self._flaky_alert(flaky) for flaky in self.flaky]
        findings += [self._healthy_alert(job_id) for job_id in self.healthy]
        findings += [_bad_node_alert(bad) for bad in self.bad_nodes]
        return sorted(findings, key=lambda finding: not finding.needs_attention)

    @property
    def headline(self) -> str:
        """Return the state of the history in a few words."""
        if not self.history.runs:
            return "The history has no runs yet"
        count = sum(finding.needs_attention for finding in self.findings)
        if not count:
            return "Nothing needs attention"
        return f"{counted(count, 'finding')} to look at"

    @property
    def extent(self) -> str:
        """Return how many jobs and runs the history has, and from which days; or "" if it is empty."""
        history = self.history
        if not history.jobs:
            return ""
        first_day = min(job.samples[0].finished_at[:10] for job in history.jobs)
        last_day = max(job.samples[-1].finished_at[:10] for job in history.jobs)
        period = first_day
        if last_day != first_day:
            period += f" to {last_day}"
        runs = f"{counted(history.runs, 'run')} ({len(history.pipelines):,} on {history.branch})"
        return f"{counted(len(history.jobs), 'job')}, {runs}, {period}"

    def wasted_gpu_hours(self, flaky: Flaky) -> float:
        """Return what a flaky job's failures cost, or 0 if no recipe says how many GPUs it has."""
        row = self.rows.get(flaky.id)
        if row is None:
            return 0.0
        return flaky.wasted_seconds * row.nodes * row.gpus / 3600

    def bisect_command(self, shift: Shift) -> str | None:
        """Return the command that finds a shift's commit, or None if no single commit can be the cause."""
        good = shift.good.commit
        bad = shift.bad.commit
        if not good or not bad or good == bad or shift.point.is_gradual:
            return None
        return self._bisect_command(shift.first, good, bad, shift.trend.metric.name)

    def _all_trends(self) -> list[Trend]:
        all_trends = []
        for trends in self.trends.values():
            all_trends += trends
        return all_trends

    def _bisect_command(self, sample: Sample, good: str, bad: str, metric: str | None = None) -> str:
        """Return the command that bisects the sample's job, on the cluster that the sample ran on."""
        words = ["ci-gen", "bisect", sample.id, "--good", good[:10], "--bad", bad[:10]]
        if metric is not None:
            words += ["--metric", metric]
        row = self.rows.get(sample.id)
        if row and sample.cluster not in ("", row.platform.cluster):
            words += ["--cluster", sample.cluster]
        return shlex.join(words)

    def _failing_alert(self, first_red_runs: list[Sample]) -> HistoryAlert:
        """Describe the jobs that have been failing since one commit."""
        example = first_red_runs[0]
        ids = [sample.id for sample in first_red_runs]
        lines = []
        if example.is_deadlocked:
            lines.append("every attempt hung, waiting for another rank")

        good = None
        for sample in self.history.jobs_by_id[example.id].on_default:
            if sample.status is Status.PASSED:
                good = sample.pipeline.commit
        bad = example.pipeline.commit
        commands = []
        if good and bad and good != bad:
            commands.append(("bisect", self._bisect_command(example, good, bad)))

        title = f"{_name_or_count(ids)} on {self.history.branch}"
        since = f"since {example.finished_at[:10]}"
        return HistoryAlert(
            "failing", title, lines, commands, ids, example.pipeline, evidence=first_red_runs, since=since
        )

    def _shift_alert(self, shared: SharedShift) -> HistoryAlert:
        """Describe the shifts that one commit can explain."""
        label = _shift_label(shared.example)
        if shared.example.is_worse and not shared.needs_attention:
            label = "undone"

        sizes = []
        for metric, changes in shared.changes_by_metric().items():
            sizes.append(f"{metric} {percent(statistics.median(changes), '+')}")
        title = f"{list_some(sizes, 3)} in {_name_or_count(shared.ids)}"
        if not shared.is_certain:
            title += " (not yet certain)"

        commands = []
        command = self.bisect_command(shared.example)
        if command:
            commands.append(("bisect", command))
        first_run = shared.first_run_of(shared.example, self.history)
        since = f"first seen on {first_run.finished_at[:10]}"
        if shared.example.point.is_gradual:
            since = f"a steady creep since {first_run.finished_at[:10]}"
        lines = _shift_lines(shared, first_run)
        return HistoryAlert(
            label, title, lines, commands, shared.ids, shared.pipeline, shared.needs_attention, shared, since
        )

    def _flaky_alert(self, flaky: Flaky) -> HistoryAlert:
        """Describe a flaky job, and how to quarantine it unless that has been done."""
        hours = self.wasted_gpu_hours(flaky)
        cost = format_gpu_hours(hours) if hours else format_duration(flaky.wasted_seconds)
        last = flaky.failed[-1]
        lines = [
            f"{flaky.description}; that wasted {cost}",
            f"last on {last.finished_at[:10]}: {_describe_failure(last)}",
        ]
        if flaky.id in self.quarantined_ids:
            title = f"{flaky.id} (in quarantine)"
            return HistoryAlert("flaky", title, lines, ids=[flaky.id], needs_attention=False, evidence=flaky)

        row = self.rows.get(flaky.id)
        if row:
            where = f"its row is at {row.source}"
            others = sum(other.block is row.block for other in self.rows.values()) - 1
            if others:
                where += f", in a block with {counted(others, 'other job')}: give it one of its own"
            lines.append(where)
        commands = [("add", quarantine_line(flaky))]
        return HistoryAlert("flaky", flaky.id, lines, commands, [flaky.id], evidence=flaky)

    def _healthy_alert(self, job_id: str) -> HistoryAlert:
        """Describe a quarantined job that has recovered."""
        advice = "remove its quarantine"
        if job_id in self.rows:
            advice += f"; its row is at {self.rows[job_id].source}"
        lines = [f"passed its last {self.healthy[job_id]} runs on {self.history.branch}", advice]
        return HistoryAlert("healthy", job_id, lines, ids=[job_id])


def quarantine_line(flaky: Flaky) -> str:
    """Return the line of YAML that puts a flaky job in quarantine."""
    reason = f"flaky, failed {len(flaky.failed)} of {len(flaky.runs)} runs"
    return f"quarantine: {json.dumps(reason)}"


def describe_commit(pipeline: RecordedPipeline) -> str:
    """Return a pipeline's short commit and its subject, or the run's name if it has no commit."""
    if not pipeline.commit:
        return f"run {pipeline.run}"
    return f"{pipeline.commit[:10]} {pipeline.subject}".strip()


def format_value(value: float) -> str:
    """Return a value with five significant digits, or a large one in full with separators."""
    if 1e4 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.5g}"


def _last_run_is_current(job: JobHistory) -> bool:
    """Return whether the job's last run on the default branch was of its current definition and golden."""
    if job.is_accepted:
        return False
    return bool(job.only_current_definition(job.on_default[-1:]))


def _bad_node_alert(bad: BadNode) -> HistoryAlert:
    return HistoryAlert("bad node", f"{bad.node} on {bad.cluster} {bad.reason}", evidence=bad)


def _name_or_count(ids: Sequence[str]) -> str:
    """Return the id of a single job, or else the number of jobs."""
    if len(ids) == 1:
        return ids[0]
    return counted(len(ids), "job")


def _describe_failure(sample: Sample) -> str:
    """Return the cause of one of a flaky job's failures. One that is not red is a hang that a retry hid."""
    if sample.is_deadlocked or not sample.is_red:
        return "a hang"
    if sample.cause:
        return sample.cause.words
    return "failed"


def _shift_label(shift: Shift) -> str:
    if shift.trend.metric.kind is MetricKind.MEMORY:
        return "more memory" if shift.point.change > 0 else "less memory"
    return "slower" if shift.is_worse else "faster"


def _shift_lines(shared: SharedShift, first_run: Sample) -> list[str]:
    """Return where the cause of a shift lies, and the two levels in one of its jobs."""
    example = shared.example
    trend = example.trend
    point = example.point
    runs_since = counted(len(trend.samples) - trend.samples.index(first_run), "run")

    levels = f"{trend.metric.name} went from {format_value(point.before)} to {format_value(point.after)}"
    if trend.unit:
        levels += f" {trend.unit}"
    if len(shared.ids) > 1:
        levels += f" in {trend.id}"
    if point.is_gradual:
        return [f"{levels} over {runs_since}; no one commit is the cause"]

    lines = []
    good = example.good.commit
    bad = example.bad.commit
    if good and good == bad:
        lines.append("that commit ran at both levels, so look at the machines, the image and the data")
    elif good and example.bad.parent == good:
        lines.append("the commit before it ran at the old level")
    elif good and bad:
        lines.append(f"the cause is after {good[:10]}, and no later than {bad[:10]}")
    lines.append(f"{levels}, {runs_since} ago")
    return lines
