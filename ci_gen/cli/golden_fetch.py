"""`ci-gen golden fetch`."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import click

from ci_gen.base.errors import shown
from ci_gen.base.scalars import counted
from ci_gen.cli.output import emit, note


@click.command("fetch")
@click.argument("run")
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--failed", is_flag=True, help="Only the jobs that did not pass.")
@click.option("--accept", is_flag=True, help="Go on to make the candidates the goldens.")
@click.option("--force", is_flag=True, help="With --accept: as for 'golden accept'.")
@click.option("--metric", "metrics", multiple=True, metavar="NAME", help="With --accept: likewise.")
def command(
    run: str, ids: tuple[str, ...], failed: bool, accept: bool, force: bool, metrics: tuple[str, ...]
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
    from ci_gen.plan.config import load_config
    from ci_gen.reports.escaping import one_line
    from ci_gen.reports.outcome import Outcome, is_red

    if (force or metrics) and not accept:
        raise click.UsageError(f"{'--force' if force else '--metric'} goes with --accept.")
    config = load_config(Path.cwd())
    fetched = fetch(locate(run, config.root, os.environ), ids, failed, config.results, note)
    for result in fetched.results:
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

        return accept_and_print(Selection(ids=tuple(sorted({*ready, *red}))), metrics, force) or code
    command = one_line(shlex.join(["ci-gen", "golden", "accept", *ready]))
    emit(f"next: {command}" if ready else "None of them has new values to accept.")
    return code
