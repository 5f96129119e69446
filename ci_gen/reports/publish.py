"""Posts the report of a CI run where its readers look. Nothing that goes wrong here changes a verdict."""

from __future__ import annotations

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ci_gen.base.errors import CiGenError, bad_input
from ci_gen.base.files import file_error
from ci_gen.base.limits import MIB
from ci_gen.base.text import short_hash
from ci_gen.forges import api
from ci_gen.forges.runs import CurrentRun, artifact_url, current_run
from ci_gen.forges.servers import ForgeKind
from ci_gen.reports import chat, markdown
from ci_gen.reports.report import Report
from ci_gen.reports.summary import FetchableRun
from ci_gen.results.names import run_id
from ci_gen.results.result import Result


def make_report(results: Sequence[Result], title: str, page: Path | None, env: Mapping[str, str]) -> Report:
    """`page` is the file that the HTML page is written to."""
    current = current_run(env)
    if current is None or not current.run.project:
        return Report(tuple(results), title)
    fetch = f"ci-gen golden fetch {shlex.quote(current.run.url)}"
    fetchable = {result.id for result in results if result.accept and result.run == run_id(env)}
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
        ci_run=FetchableRun(run_id(env), fetch),
    )


WEBHOOK_VARIABLE = "CI_GEN_WEBHOOK_URL"
_SUMMARY_BYTES = MIB  # GitHub drops a larger summary whole
_PERMISSION = {
    ForgeKind.GITLAB: "It needs the `api` scope; CI_JOB_TOKEN cannot post, and a protected variable "
    "does not reach other branches.",
    ForgeKind.GITHUB: "It needs `pull-requests: write`. A pull request from a fork gets a read-only token; "
    "its report is in the step summary.",
}


def post(report: Report, env: Mapping[str, str], tell: Callable[[str], None]) -> None:
    """Tells what was posted and what was not. One place failing does not keep the report from the others."""
    current = current_run(env)
    if current is None:
        tell("note: nothing was posted, since this is not a GitLab or GitHub job")
        return
    places: dict[str, Callable[[], str]] = {}
    if summary := env.get("GITHUB_STEP_SUMMARY"):
        places["step summary"] = lambda: _step_summary(report, Path(summary))
    if request := current.request:
        places["comment"] = lambda: _comment(report, current, request)
    if current.scheduled:
        places["chat message"] = lambda: _chat_message(report, env.get(WEBHOOK_VARIABLE, "").strip())
    if not places:
        tell("note: nothing was posted, since this run is for neither a merge request nor a schedule")
    for name, send in places.items():
        try:
            tell(send())
        except CiGenError as error:
            tell(f"note: the {name} was not posted: {error}")


def _step_summary(report: Report, path: Path) -> str:
    try:
        with path.open("ab") as file:
            file.write(f"\n{markdown.render(report, _SUMMARY_BYTES - file.tell() - 1)}".encode())
    except OSError as error:
        raise file_error("write", path, error) from None
    return "Wrote the step summary."


def _comment(report: Report, current: CurrentRun, request: int) -> str:
    server = current.run.server
    server = replace(server, token_advice=f"{server.token_advice}\n{_PERMISSION[server.kind]}")
    if server.token is None:
        raise bad_input("there is no token", server.token_advice)
    where = f"merge request !{request}" if server.kind is ForgeKind.GITLAB else f"pull request #{request}"
    marker = f"<!-- ci-gen report {short_hash(report.title, 16)} run "
    first_line = f"{marker}{current.run.number} -->\n"
    with api.connect(server, current.request_project) as forge:
        body = first_line + markdown.render(report, forge.comment_bytes - len(first_line))
        for comment in forge.own_comments(request):
            if written_by := re.match(re.escape(marker) + "([0-9]+) -->", comment.body):
                if int(written_by[1]) > current.run.number:
                    return f"note: the comment on {where} was left alone, since a later run wrote it"
                forge.edit_comment(request, comment.number, body)
                return f"Updated the comment on {where}."
        forge.add_comment(request, body)
    return f"Commented on {where}."


def _chat_message(report: Report, url: str) -> str:
    if not url:
        raise bad_input(f"{WEBHOOK_VARIABLE} is not set")
    api.load("webhook").send(url, chat.render(report))
    return "Sent the chat message."
