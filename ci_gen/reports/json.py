"""Renders results as JSON for scripts. The points of each curve are left out; result.json has them."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.compare.verdict import Verdict
from ci_gen.reports.outcome import Outcome, totals
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup
from ci_gen.results.result import Result, worst_exit_code


def render(report: Report) -> str:
    """Return the report as one JSON object, with the totals, each job, and the groups of failures."""
    commit = None
    is_dirty = False
    if report.code:
        commit = report.code.commit
        is_dirty = report.code.dirty
    counts = totals(report.results)
    saved_gpu_hours = sum(result.saved_gpu_hours for result in report.results)

    data = {
        "title": report.title,
        "commit": commit,
        "dirty": is_dirty,
        "exit_code": worst_exit_code(report.results),
        "totals": {outcome.key: counts.get(outcome, 0) for outcome in Outcome},
        "saved_gpu_hours": round(saved_gpu_hours, 4),
        "jobs": [_job_json(result) for result in report.results],
        "groups": [_group_json(group) for group in report.summary.groups],
    }
    if report.review:
        data["review"] = to_json(report.review)
    return json.dumps(data, indent=2, allow_nan=False)


def _group_json(group: JobGroup) -> dict[str, Any]:
    return {
        "outcome": group.outcome.key,
        "jobs": [result.id for result in group.results],
        "shared_setting": group.shared_setting.describe() if group.shared_setting else None,
        "commands": [step.command for step in group.next_steps],
    }


def _job_json(result: Result) -> dict[str, Any]:
    """Return a result as its result.json has it, with its outcome and without the points of its curves."""
    # The points are emptied first, since converting them would take most of the time.
    verdicts = tuple(_without_points(verdict) for verdict in result.verdicts)
    data = to_json(replace(result, verdicts=verdicts))
    for verdict in data["verdicts"]:
        for metric in verdict["metrics"]:
            del metric["points"]
    return {"id": result.id, "outcome": Outcome.of(result).key, **data}


def _without_points(verdict: Verdict) -> Verdict:
    metrics = tuple(replace(metric, points=()) for metric in verdict.metrics)
    return replace(verdict, metrics=metrics)
