"""The data behind the history page's plots and its search. assets/history.js reads it."""

from __future__ import annotations

import base64
import math
import os
from array import array
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ci_gen.base.scalars import percent
from ci_gen.history.golden_updates import GoldenCommit
from ci_gen.history.read import JobHistory
from ci_gen.history.record import RecordedPipeline, Sample
from ci_gen.history.shifts import Shift, Trend
from ci_gen.reports.escaping import one_line, web_address
from ci_gen.reports.history_findings import HistoryReport
from ci_gen.reports.history_text import describe_status, trend_name
from ci_gen.results.result import Status

MAX_PLOTTED_RUNS = 1000  # of a job, which keeps the page's size bounded


class HistoryPlots:
    """Builds the plots' data for the jobs of one report, and names the plotted runs for links."""

    def __init__(self, report: HistoryReport) -> None:
        self.report = report

    def run_name(self, sample: Sample) -> str:
        """Return what an address calls a run, or "" if no plot has that run.

        That is its short commit, with ".2" for that commit's second run, and so on. Unlike an index,
        such a name still fits on tomorrow's page. assets/history.js gives the same names.
        """
        job = self.report.history.jobs_by_id[sample.id]
        full_commit = sample.pipeline.commit
        keys = [run.key for run in plotted_runs(job) if run.pipeline.commit == full_commit]
        if sample.key not in keys:
            return ""
        commit = (full_commit or "none")[:10]
        number = keys.index(sample.key) + 1
        if number == 1:
            return commit
        return f"{commit}.{number}"

    @cached_property
    def marked_runs(self) -> dict[Shift, Sample]:
        """Return the run at which each shift is marked, which is where its finding says that it began."""
        runs = {}
        for shared in self.report.shifts:
            for shift in shared.shifts:
                runs[shift] = shared.first_run_of(shift, self.report.history)
        return runs

    def page_data(self, jobs: Sequence[JobHistory]) -> dict[str, Any]:
        """Return the pipelines that all jobs share, and what a search can find in each of these jobs."""
        pipelines = []
        for pipeline in self.report.history.pipelines:
            subject = one_line(pipeline.subject)
            pipelines.append({"commit": pipeline.commit, "subject": subject, "url": commit_url(pipeline)})
        return {"pipelines": pipelines, "jobs": [self._search_entry(job) for job in jobs]}

    def job_data(self, job: JobHistory) -> dict[str, Any] | None:
        """Return a job's trends and runs, or None if it has not run on the default branch.

        The lists about runs have one entry for each of `plotted_runs`.
        """
        runs = plotted_runs(job)
        if not runs:
            return None
        outcomes = {}
        for index, sample in enumerate(runs):
            if sample.status is not Status.PASSED:
                outcomes[index] = [describe_status(sample), describe_outcome(sample)]
        urls = [sample.url for sample in runs]
        url_prefix = os.path.commonprefix(urls)  # noqa: RUF071 (the prefix need not end at a slash)
        return {
            "trends": [*self._trends(job, runs), _duration_trend(runs)],
            "goldenUpdates": self._golden_updates(job),
            "outcomes": outcomes,
            "days": [sample.finished_at[:10] for sample in runs],
            "urlPrefix": url_prefix,
            "urlEnds": [url.removeprefix(url_prefix) for url in urls],
            "clusters": [sample.cluster for sample in runs],
            "nodes": [sample.nodes for sample in runs],
        }

    def _search_entry(self, job: JobHistory) -> dict[str, Any]:
        runs = plotted_runs(job)
        nodes: set[str] = set()
        for sample in job.samples[-MAX_PLOTTED_RUNS:]:
            nodes.update(sample.nodes)
            for fault in sample.faults:
                nodes.update(fault.nodes)
        pipeline_indexes = self.report.history.pipeline_indexes
        return {
            "metrics": [trend.metric.name for trend in self.report.trends.get(job.id, [])],
            "nodes": sorted(nodes),
            "pipelines": [pipeline_indexes[sample.pipeline] for sample in runs],
        }

    def _trends(self, job: JobHistory, runs: Sequence[Sample]) -> list[dict[str, Any]]:
        """Return the job's trends: first those with a shift, then the other speeds, then the numerics."""
        trends = self.report.trends[job.id]
        run_indexes = {sample.key: index for index, sample in enumerate(runs)}
        plots = []
        for trend in sorted(trends, key=lambda trend: (not trend.shifts, trend.metric.kind.is_numerics)):
            values = trend.values[-MAX_PLOTTED_RUNS:]
            if len(trend.samples) < len(job.on_default):
                keys = [sample.key for sample in trend.samples]
                values_by_key = dict(zip(keys, trend.values, strict=True))
                values = [values_by_key.get(sample.key, math.nan) for sample in runs]
                if all(map(math.isnan, values)):
                    continue  # It ended before the first plotted run.
            plots.append(
                {
                    "name": one_line(trend_name(trend, trends)),
                    "metric": one_line(trend.metric.name),
                    "unit": one_line(trend.unit),
                    "cluster": trend.cluster,
                    "values": _encode_floats(values),
                    "shifts": self._shifts(trend, run_indexes),
                }
            )
        return plots

    def _shifts(self, trend: Trend, run_indexes: dict[str, int]) -> list[dict[str, Any]]:
        shifts = []
        for shift in trend.shifts:
            run = run_indexes.get(self.marked_runs[shift].key)
            if run is None:
                continue  # It is older than the plotted runs.
            bisect = None
            if shift.is_worse and not shift.is_undone:
                bisect = self.report.bisect_command(shift)
            shifts.append(
                {
                    "run": run,
                    "label": _shift_label(shift),
                    "before": shift.point.before,
                    "after": shift.point.after,
                    "isWorse": shift.is_worse,
                    "isGradual": shift.point.is_gradual,
                    "bisect": bisect,
                }
            )
        return shifts

    def _golden_updates(self, job: JobHistory) -> list[dict[str, Any]]:
        """Return the updates, each with the index of the next run, which may be one past the end."""
        unplotted = len(job.on_default) - len(plotted_runs(job))
        updates = []
        for update in self.report.golden_updates.get(job.id, ()):
            if update.runs_before > unplotted:
                reason = f"{golden_reason(update)} ({update.commit[:10]})"
                updates.append({"run": update.runs_before - unplotted, "reason": reason})
        return updates


def plotted_runs(job: JobHistory) -> Sequence[Sample]:
    """Return the job's newest runs on the default branch."""
    return job.on_default[-MAX_PLOTTED_RUNS:]


def commit_url(pipeline: RecordedPipeline) -> str | None:
    """Return the web page of a pipeline's commit, if that is known."""
    if not pipeline.commit or not pipeline.project_url:
        return None
    return web_address(f"{pipeline.project_url}/commit/{pipeline.commit}")


def describe_outcome(sample: Sample) -> str:
    """Return a run's status, with the cause if it did not pass, as in "crashed (out of memory)"."""
    if sample.status is Status.PASSED or sample.cause is None:
        return describe_status(sample)
    return f"{describe_status(sample)} ({sample.cause.words})"


def golden_reason(update: GoldenCommit) -> str:
    """Return the reasons that were given for a golden update, or else its commit's subject."""
    return one_line("; ".join(update.reasons) or update.subject)


def _shift_label(shift: Shift) -> str:
    label = percent(shift.point.change, "+")
    if shift.point.is_gradual:
        return f"creep {label}"
    if not shift.point.is_certain:
        return f"{label}?"
    return label


def _duration_trend(runs: Sequence[Sample]) -> dict[str, Any]:
    """Return how long each run took, on whichever cluster, in the form of a metric's trend."""
    name = "job duration"
    values = _encode_floats([sample.seconds for sample in runs])
    return {"name": name, "metric": name, "unit": "seconds", "cluster": None, "values": values, "shifts": []}


def _encode_floats(values: Sequence[float]) -> str:
    """Return float32 values in base64. As JSON numbers, they would take as long to write as all the rest."""
    return base64.b64encode(array("f", values).tobytes()).decode()
