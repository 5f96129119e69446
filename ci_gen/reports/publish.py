"""Links a report to its CI run, and posts it as a comment, a step summary or a chat message.

A failure to post never changes a verdict.
"""

from __future__ import annotations

import functools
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

WEBHOOK_VARIABLE = "CI_GEN_WEBHOOK_URL"

_MAX_STEP_SUMMARY_BYTES = MIB  # GitHub drops a larger summary completely.
_PERMISSION_HINTS = {
    ForgeKind.GITLAB: "It needs the `api` scope; CI_JOB_TOKEN cannot post, and a protected variable "
    "does not reach other branches.",
    ForgeKind.GITHUB: "It needs `pull-requests: write`. A pull request from a fork gets a read-only token; "
    "its report is in the step summary.",
}


def make_report(
    results: Sequence[Result], title: str, html_path: Path | None, env: Mapping[str, str]
) -> Report:
    """Return the report on the results. `html_path` is the file that its HTML page is written to.

    In CI, it links to the run and to that page. Its readers do not have this run's results, so each
    command that accepts values is replaced with one that fetches them first.
    """
    current = current_run(env)
    if current is None or not current.run.project:
        return Report(tuple(results), title)

    this_run = run_id(env)
    fetch_command = f"ci-gen golden fetch {shlex.quote(current.run.url)}"
    fetchable_ids = {result.id for result in results if result.accept and result.run == this_run}
    reported_results = []
    for result in results:
        if result.id in fetchable_ids:
            result = replace(result, accept=f"{fetch_command} {shlex.quote(result.id)} --accept")
        reported_results.append(result)

    page_url = None
    if html_path:
        page_url = artifact_url(html_path, env)
    return Report(
        tuple(reported_results),
        title,
        run_url=current.run.url,
        page_url=page_url,
        ci_run=FetchableRun(this_run, fetch_command),
    )


def post(report: Report, env: Mapping[str, str], print_line: Callable[[str], None]) -> None:
    """Post the report to each destination that this CI run has, and print what was posted and what was not.

    A failure at one destination does not keep the report from the others.
    """
    current = current_run(env)
    if current is None:
        print_line("note: nothing was posted, since this is not a GitLab or GitHub job")
        return

    # By the name of each destination, the function that posts to it and returns a line to print.
    senders: dict[str, Callable[[], str]] = {}
    summary_file = env.get("GITHUB_STEP_SUMMARY")
    if summary_file:
        senders["step summary"] = functools.partial(_append_step_summary, report, Path(summary_file))
    if current.request:
        senders["comment"] = functools.partial(_post_comment, report, current, current.request)
    if current.scheduled:
        webhook_url = env.get(WEBHOOK_VARIABLE, "").strip()
        senders["chat message"] = functools.partial(_send_chat_message, report, webhook_url)
    if not senders:
        print_line("note: nothing was posted, since this run is for neither a merge request nor a schedule")

    for destination, send in senders.items():
        try:
            print_line(send())
        except CiGenError as error:
            print_line(f"note: the {destination} was not posted: {error}")


def _append_step_summary(report: Report, path: Path) -> str:
    """Append as much of the report as fits to GitHub's step summary, and return a line to print."""
    try:
        with path.open("ab") as file:
            free_bytes = _MAX_STEP_SUMMARY_BYTES - file.tell() - len("\n")
            text = "\n" + markdown.render(report, free_bytes)
            file.write(text.encode())
    except OSError as error:
        raise file_error("write", path, error) from None
    return "Wrote the step summary."


def _post_comment(report: Report, current: CurrentRun, request_number: int) -> str:
    """Add or update the report's comment on a merge or pull request, and return a line to print.

    The comment starts with a hidden marker. It names the report's title, so that each title has one comment,
    and the run, so that a slow run does not overwrite what a later one wrote.
    """
    server = current.run.server
    server = replace(server, token_advice=f"{server.token_advice}\n{_PERMISSION_HINTS[server.kind]}")
    if server.token is None:
        raise bad_input("there is no token", server.token_advice)
    if server.kind is ForgeKind.GITLAB:
        request_name = f"merge request !{request_number}"
    else:
        request_name = f"pull request #{request_number}"

    marker_start = f"<!-- ci-gen report {short_hash(report.title, 16)} run "
    marker = f"{marker_start}{current.run.number} -->\n"
    with api.connect(server, current.request_project) as forge:
        body = marker + markdown.render(report, forge.comment_bytes - len(marker))
        for comment in forge.own_comments(request_number):
            match = re.match(re.escape(marker_start) + "([0-9]+) -->", comment.body)
            if not match:
                continue
            run_of_comment = int(match[1])
            if run_of_comment > current.run.number:
                return f"note: the comment on {request_name} was left alone, since a later run wrote it"
            forge.edit_comment(request_number, comment.number, body)
            return f"Updated the comment on {request_name}."
        forge.add_comment(request_number, body)
    return f"Commented on {request_name}."


def _send_chat_message(report: Report, webhook_url: str) -> str:
    """Send the report's short form to a webhook, and return a line to print."""
    if not webhook_url:
        raise bad_input(f"{WEBHOOK_VARIABLE} is not set")
    api.import_client_module("webhook").send(webhook_url, chat.render(report))
    return "Sent the chat message."
