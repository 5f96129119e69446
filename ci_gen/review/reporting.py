"""Makes the report of a CI run, whose readers have links to follow and no results folder of their own."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.names import run_id
from ci_gen.forges.runs import artifact_url, current_run
from ci_gen.reports.outcome import is_red
from ci_gen.reports.report import Report
from ci_gen.results.result import Result


def make_report(results: Sequence[Result], title: str, page: Path | None, env: Mapping[str, str]) -> Report:
    """`page` is the file that the HTML page is written to."""
    current = current_run(env)
    if current is None or not current.run.project:
        return Report(tuple(results), title)
    fetch = f"ci-gen golden fetch {shlex.quote(current.run.url)}"
    fetchable = {result.id for result in results if result.accept and result.run == run_id(env)}
    changed = [result for result in results if result.id in fetchable and is_red(result)]
    return Report(
        tuple(
            replace(result, accept=f"{fetch} {shlex.quote(result.id)} --accept")
            if result.id in fetchable
            else result
            for result in results
        ),
        title,
        run_url=current.run.url,
        page_url=artifact_url(page, env) if page else None,
        accept_all=f"{fetch} --failed --accept" if len(changed) > 1 else None,
    )
