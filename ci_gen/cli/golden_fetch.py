"""`ci-gen golden fetch`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ci_gen.base.errors import InputError, shown
from ci_gen.base.scalars import counted
from ci_gen.cli.output import emit, note

if TYPE_CHECKING:
    from ci_gen.results.result import Result


@click.command("fetch")
@click.argument("run")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Only the jobs that did not pass.")
@click.option("--like", metavar="ID", help="Only the jobs that failed in the same way as this one.")
@click.option("--accept", is_flag=True, help="Go on to make the candidates the goldens.")
@click.option("--force", is_flag=True, help="With --accept: as for 'golden accept'.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="With --accept: likewise.")
@click.option("--reason", default="", metavar="TEXT", help="With --accept: likewise.")
def command(
    run: str,
    ids: tuple[str, ...],
    failed: bool,
    like: str | None,
    accept: bool,
    force: bool,
    metrics: tuple[str, ...],
    reason: str,
) -> int:
    """Download the candidates of a GitLab pipeline or a GitHub workflow run.

    RUN is the address of the run's page, or its id in the project of the git remote 'origin'. Each ID (or
    glob) narrows it to some jobs. The token comes from GITLAB_TOKEN or GITHUB_TOKEN; for a server of your
    own, also set GITLAB_HOST or GH_HOST. Exits 1 if some job's artifacts could not be had.

    \b
    Examples:
      ci-gen golden fetch 123456 --failed --accept
      ci-gen golden fetch https://github.com/OWNER/REPO/actions/runs/987 'gpt/*'
    """
    from ci_gen.accept.fetch import fetch, locate
    from ci_gen.launch.job import prune_records
    from ci_gen.plan.config import load_config
    from ci_gen.reports.alike import failed_like
    from ci_gen.reports.escaping import one_line
    from ci_gen.reports.outcome import Outcome, is_red
    from ci_gen.results.folder import JobFolder

    for flag, value in (("--force", force), ("--metric", metrics), ("--reason", reason)):
        if value and not accept:
            raise click.UsageError(f"{flag} goes with --accept.")
    config = load_config(Path.cwd())
    fetched = fetch(locate(run, config.root, os.environ), ids, failed or bool(like), config.results, note)
    if like:
        fetched = replace(fetched, results=failed_like(like, fetched.results))
    for result in fetched.results:
        prune_records(JobFolder.of(config.results, result.id), config)
        candidates = counted(len(result.candidates), "candidate") if result.candidates else "no candidate"
        emit(f"{one_line(result.id)}   {Outcome.of(result).label.lower()}, {candidates}")
    for name, why in fetched.lost.items():
        note(one_line(f"not fetched: {name}: {why}"))
    code = 1 if fetched.lost else 0
    if not fetched.results:
        emit("Nothing was fetched." if code else "No job failed, so there is nothing to fetch.")
        return code
    emit(f"Fetched {counted(len(fetched.results), 'job')} into {shown(config.results)}.")

    # By name, so that older results in the folder are not accepted along with these.
    ready = [result.id for result in fetched.results if result.accept or (ids and result.candidates)]
    red = [result.id for result in fetched.results if is_red(result)]  # accept says why it refuses one
    if accept and (ready or red):
        from ci_gen.cli.golden_accept import accept_and_print
        from ci_gen.plan.selection import Selection

        selection = Selection(ids=tuple(sorted({*ready, *red})))
        return accept_and_print(selection, metrics, force, reason, fetched=ids) or code
    if not ready:
        emit("None of them has new values to accept.")
    elif _match_working_tree([result for result in fetched.results if result.id in ready]):
        emit(f"next: {one_line(shlex.join(['ci-gen', 'golden', 'accept', *ready]))}")
    else:
        emit("They ran with other code than the working tree has. To take their values all the same:")
        emit(f"next: {one_line(shlex.join(['ci-gen', 'golden', 'fetch', run, *ready, '--accept']))}")
    return code


def _match_working_tree(results: Sequence[Result]) -> bool:
    from ci_gen.launch.checkout import take_snapshot
    from ci_gen.launch.inputs import InputPlanner
    from ci_gen.plan.project import load_project
    from ci_gen.plan.spec import Resolver

    try:
        project = load_project(Path.cwd())
        planner = InputPlanner(Resolver(project), take_snapshot(project.config), os.environ)
    except InputError:
        return True  # accept will say what is wrong
    changes = map(planner.differences_from_now, results)
    return not any(one.in_working_tree for one in changes if one)
