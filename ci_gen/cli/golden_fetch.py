"""`ci-gen golden fetch`: downloads the results of a CI run, and can go on to accept their values.

Most imports are inside the functions, so that the command's help and its usage errors come quickly.
"""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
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
@click.option("--failed", is_flag=True, help="Fetch only the jobs that did not pass.")
@click.option("--like", metavar="ID", help="Take only the jobs that failed in the same way as this job.")
@click.option("--accept", is_flag=True, help="Also make the fetched values the new goldens.")
@click.option(
    "--force",
    is_flag=True,
    help="With --accept, also take a run that 'ci-gen golden accept' would refuse without --force.",
)
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="With --accept, change only this metric. Repeat the option to name several.",
)
@click.option(
    "--reason",
    default="",
    metavar="TEXT",
    help="With --accept, save this text with the values, to say why they changed.",
)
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
    """Download the values that a GitLab pipeline or a GitHub workflow run measured, as candidate goldens.

    RUN is the address of the run's page, or its id in the project of the git remote 'origin'. Each ID, which
    may be a glob, narrows it to some jobs. The token comes from GITLAB_TOKEN or GITHUB_TOKEN. For a server of
    your own, also set GITLAB_HOST or GH_HOST. It exits with 1 if some job's artifacts could not be fetched.

    \b
    Examples:
      ci-gen golden fetch 123456 --failed --accept
      ci-gen golden fetch https://github.com/OWNER/REPO/actions/runs/987 'gpt/*'
    """
    for flag, value in (("--force", force), ("--metric", metrics), ("--reason", reason)):
        if value and not accept:
            raise click.UsageError(f"{flag} goes with --accept.")

    from ci_gen.accept.fetch import fetch, locate_ci_run
    from ci_gen.launch.job import prune_records
    from ci_gen.plan.config import load_config
    from ci_gen.reports.alike import failed_like
    from ci_gen.reports.escaping import one_line
    from ci_gen.reports.outcome import is_red
    from ci_gen.results.folder import JobFolder

    config = load_config(Path.cwd())
    ci_run = locate_ci_run(run, config.root, os.environ)
    only_failed = failed or bool(like)
    fetched = fetch(ci_run, ids, only_failed, config.results, note)
    results = fetched.results
    if like:
        results = failed_like(like, results)

    for result in results:
        prune_records(JobFolder.of(config.results, result.id), config)
        emit(_describe_result(result))
    for name, cause in fetched.lost.items():
        note(one_line(f"not fetched: {name}: {cause}"))
    exit_code = 1 if fetched.lost else 0
    if not results:
        emit("Nothing was fetched." if fetched.lost else "No job failed, so there is nothing to fetch.")
        return exit_code
    emit(f"Fetched {counted(len(results), 'job')} into {shown(config.results)}.")

    acceptable = [result for result in results if result.accept or (ids and result.candidates)]
    # Every job that did not pass is offered too, so that `accept` says why it refuses one.
    ids_to_accept = {result.id for result in acceptable} | {result.id for result in results if is_red(result)}
    if not accept or not ids_to_accept:
        _print_next_step(run, acceptable)
        return exit_code

    from ci_gen.cli.golden_accept import accept_and_print
    from ci_gen.plan.selection import Selection

    # The jobs are selected by id, so that older results in the folder are not accepted along with these.
    selection = Selection(ids=tuple(sorted(ids_to_accept)))
    accept_exit_code = accept_and_print(selection, metrics, force, reason, named_ids=ids, just_fetched=True)
    return accept_exit_code or exit_code


def _describe_result(result: Result) -> str:
    """Return a line with a job's id, its outcome and its number of candidates."""
    from ci_gen.reports.escaping import one_line
    from ci_gen.reports.outcome import Outcome

    candidates = "no candidate"
    if result.candidates:
        candidates = counted(len(result.candidates), "candidate")
    return f"{one_line(result.id)}   {Outcome.of(result).label.lower()}, {candidates}"


def _print_next_step(run: str, acceptable: Sequence[Result]) -> None:
    """Print the command that would accept the fetched values, or that there are none."""
    from ci_gen.reports.escaping import one_line

    if not acceptable:
        emit("None of them has new values to accept.")
        return
    ids = [result.id for result in acceptable]
    if _all_match_working_tree(acceptable):
        words = ["ci-gen", "golden", "accept", *ids]
    else:
        emit("They ran with other code than the working tree has. To take their values all the same:")
        words = ["ci-gen", "golden", "fetch", run, *ids, "--accept"]
    emit(f"next: {one_line(shlex.join(words))}")


def _all_match_working_tree(results: Sequence[Result]) -> bool:
    """Say whether the results come from the code that the working tree has now."""
    from ci_gen.launch.checkout import take_snapshot
    from ci_gen.launch.inputs import InputPlanner
    from ci_gen.plan.project import load_project
    from ci_gen.plan.resolver import Resolver

    try:
        project = load_project(Path.cwd())
        planner = InputPlanner(Resolver(project), take_snapshot(project.config), os.environ)
    except InputError:
        return True  # `golden accept` will say what is wrong.
    for result in results:
        differences = planner.differences_from_now(result)
        if differences and differences.in_working_tree:
            return False
    return True
