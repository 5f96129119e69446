"""Results as JSON for scripts. The points of each curve stay in result.json."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from ci_gen.base.records import to_json
from ci_gen.reports.outcome import Outcome, totals
from ci_gen.reports.report import Report
from ci_gen.reports.summary import JobGroup
from ci_gen.results.result import Result, worst_exit_code


def render(report: Report) -> str:
    counts = totals(report.results)
    data = {
        "title": report.title,
        "commit": report.code.commit if report.code else None,
        "dirty": report.code.dirty if report.code else False,
        "exit_code": worst_exit_code(report.results),
        "totals": {outcome.key: counts.get(outcome, 0) for outcome in Outcome},
        "saved_gpu_hours": round(sum(result.saved_gpu_hours for result in report.results), 4),
        "jobs": [_job(result) for result in report.results],
        "groups": [_group(group) for group in report.summary.groups],
    }
    if report.review:
        data["review"] = to_json(report.review)
    return json.dumps(data, indent=2, allow_nan=False)


def _group(group: JobGroup) -> dict[str, Any]:
    return {
        "outcome": group.outcome.key,
        "jobs": [result.id for result in group.results],
        "shared_setting": group.shared_setting or None,
        "commands": [step.command for step in group.next_steps],
    }


def _job(result: Result) -> dict[str, Any]:
    verdicts = tuple(
        replace(verdict, metrics=tuple(replace(metric, points=()) for metric in verdict.metrics))
        for verdict in result.verdicts
    )
    data = to_json(replace(result, verdicts=verdicts))
    for verdict in data["verdicts"]:
        for metric in verdict["metrics"]:
            del metric["points"]
    return {"id": result.id, "outcome": Outcome.of(result).key, **data}
