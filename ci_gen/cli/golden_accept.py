"""`ci-gen golden accept`: makes the values that jobs measured their new goldens."""

from __future__ import annotations

import logging
import os
import shlex
import textwrap
from collections.abc import Collection, Sequence

import click

from ci_gen.accept.accept import GoldenUpdate, accept
from ci_gen.accept.offers import Offer, offers
from ci_gen.accept.replace_folder import clean_up_killed_fetch
from ci_gen.accept.stale import find_stale_goldens
from ci_gen.base.errors import bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.base.text import and_n_more
from ci_gen.cli.options import like_option, selection_options
from ci_gen.cli.output import emit, note
from ci_gen.cli.selection import choose_rows, narrow_to_failures_like, open_project
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.inputs import InputPlanner
from ci_gen.plan.options import RunOptions
from ci_gen.plan.project import Project
from ci_gen.plan.resolver import Resolver
from ci_gen.plan.selection import Selection
from ci_gen.reports.escaping import printable

logger = logging.getLogger(__name__)

_MAX_STALE_GOLDENS_SHOWN = 5


@click.command("accept")
@selection_options
@like_option
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Change only this metric. Repeat the option to name several.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Accept a run that would be refused because it had other code, other hardware, or fewer steps or "
    "metrics, because it gives a much wider noise band, or because the old golden has another file format.",
)
@click.option(
    "--reason", default="", metavar="TEXT", help="Save this text with the values, to say why they changed."
)
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
def command(
    selection: Selection, like: str | None, metrics: tuple[str, ...], force: bool, reason: str, dry_run: bool
) -> int:
    """Make the values that jobs measured their new goldens, without running the jobs again.

    For each job, it takes the newest run that matches the working tree. With no id or selection, it takes the
    jobs that did not pass. A job in quarantine is taken only if you give its id. The golden value of a time,
    throughput or memory metric that passed is not made worse, unless --metric names it.

    \b
    Example:
      ci-gen golden accept gpt/tiny/dev/dgx_h100 --reason "fused the bias into the norm"
    """
    if like:
        selection = narrow_to_failures_like(like, selection)
    return accept_and_print(selection, metrics, force, reason, named_ids=selection.ids, dry_run=dry_run)


def accept_and_print(
    selection: Selection,
    metrics: Sequence[str],
    force: bool,
    reason: str,
    *,
    named_ids: Collection[str],
    dry_run: bool = False,
    just_fetched: bool = False,
) -> int:
    """Accept the values of the selected jobs, print what changed, and return the exit code.

    `named_ids` are the ids that the user typed; a job in quarantine must be among them. With `just_fetched`,
    the results that were just downloaded are taken, whichever code is checked out.
    """
    project = open_project()
    clean_up_killed_fetch(project.config.results)
    planner = InputPlanner(Resolver(project), take_snapshot(project.config), os.environ)

    chosen = []
    for offer in _offers_of_selection(planner, selection, only_latest=just_fetched):
        if offer.job.block.quarantine and offer.job.id not in named_ids:
            emit(f"left alone {offer.job.id}, which is in quarantine. To accept it, give its id.")
        else:
            chosen.append(offer)
    if not chosen:
        emit("Nothing to accept: no job has new values. To refresh one that passed, give its id.")
        return 0

    acceptance = accept(
        project,
        chosen,
        force=force,
        dry_run=dry_run,
        metrics=metrics,
        reason=" ".join(reason.split()),
        bystanders=_offers_of_sibling_jobs(planner, chosen),
    )
    for update in acceptance.changes:
        emit(_describe_update(update, dry_run))
    for ids, error in acceptance.refusals:
        note(f"{click.style('refused', fg='red', bold=True)} {', '.join(ids)}")
        note(textwrap.indent(str(error), "  "))
    _print_stale_goldens(project, acceptance.changes)

    has_new_values = any(not update.is_same for update in acceptance.changes)
    if has_new_values and not dry_run:
        emit(f"\nReview with 'ci-gen golden diff', and commit. To check: {_command_to_run_again(chosen)}")
    return max((error.exit_code for _, error in acceptance.refusals), default=0)


def _offers_of_selection(planner: InputPlanner, selection: Selection, only_latest: bool) -> list[Offer]:
    """Return the runs whose values are to be accepted.

    Raise if a job that is named by its id has no result, or if no selected job has one.
    """
    project = planner.resolver.project
    has_selection = selection != Selection()
    if has_selection:
        rows = choose_rows(project, selection, RunOptions())
    else:
        rows = list(project.jobs)
    available = offers(rows, planner, only_latest=only_latest)

    exact_ids = {row.id for row in rows if row.id in selection.ids}
    ids_without_result = exact_ids - {offer.job.id for offer in available}
    if ids_without_result:
        job_id = min(ids_without_result)
        raise bad_input(f"{job_id} has no result", f"Run it first: ci-gen launch {job_id}")
    if not available:
        hint = "Run the jobs first, or download a pipeline's with 'ci-gen golden fetch'."
        raise bad_input(f"{shown(project.config.results)}/ holds no result of these jobs", hint)

    wanted = []
    for offer in available:
        if offer.job.id in exact_ids or _has_values_to_accept(offer, has_selection):
            wanted.append(offer)
        else:
            logger.debug("leaving out %s: it passed, and has no new values to accept", offer.job.id)

    out_of_date = [offer for offer in available if offer.out_of_date]
    if out_of_date and not wanted:
        example = out_of_date[0]
        emit(f"{example.job.id}{and_n_more(out_of_date, 1)}: {printable(example.out_of_date)}")
    return wanted


def _has_values_to_accept(offer: Offer, has_selection: bool) -> bool:
    """Say whether to accept the run of a job that the user did not name by its id.

    A run that did not pass always counts. One that passed counts if a selection covers it and it has
    candidates. Without a selection, it counts only if it is up to date and its report suggested accepting it.
    """
    result = offer.result
    if result.status.exit_code != 0 or offer.fails_now:
        return True
    if has_selection:
        return bool(result.candidates)
    return result.accept is not None and not offer.out_of_date


def _offers_of_sibling_jobs(planner: InputPlanner, chosen: Sequence[Offer]) -> list[Offer]:
    """Return the runs of the other jobs of the same test cases, whose goldens must stay right."""
    chosen_ids = {offer.job.id for offer in chosen}
    test_cases = {(offer.job.model, offer.job.test_case) for offer in chosen}
    siblings = []
    for row in planner.resolver.project.jobs:
        if (row.model, row.test_case) in test_cases and row.id not in chosen_ids:
            siblings.append(row)
    return offers(siblings, planner)


def _describe_update(update: GoldenUpdate, dry_run: bool) -> str:
    """Return what happened to a golden file, followed by the jobs that it came from, notes and warnings."""
    lines = [f"{_verb_for_update(update, dry_run)} {shown(update.path)}"]
    for job_id in update.ids:
        lines.append(f"  from {job_id}")
    for text in update.notes:
        lines.append(f"  {printable(text)}")
    for warning in update.warnings:
        lines.append(f"  {click.style('warning:', fg='yellow')} {printable(warning)}")
    return "\n".join(lines)


def _verb_for_update(update: GoldenUpdate, dry_run: bool) -> str:
    if update.is_same:
        return "unchanged"
    if update.is_new:
        verb = "would create" if dry_run else "created"
    else:
        verb = "would update" if dry_run else "updated"
    return click.style(verb, fg="green", bold=True)


def _print_stale_goldens(project: Project, updates: Sequence[GoldenUpdate]) -> None:
    """Print the goldens that were not updated, although the same change probably affects them."""
    stale_goldens = list(find_stale_goldens(project, updates))
    if not stale_goldens:
        return
    emit(f"\n{counted(len(stale_goldens), 'golden')} had no run here, and may be stale for the same reason:")
    for stale in stale_goldens[:_MAX_STALE_GOLDENS_SHOWN]:
        emit(f"  {shown(stale.path)} (--scope {stale.scope}): {stale.reason}")
    if len(stale_goldens) > _MAX_STALE_GOLDENS_SHOWN:
        emit(f"  and {len(stale_goldens) - _MAX_STALE_GOLDENS_SHOWN} more")


def _command_to_run_again(chosen: Sequence[Offer]) -> str:
    """Return a command that runs the same jobs in the same way."""
    if len(chosen) == 1:
        return chosen[0].result.reproduce
    scopes_with_options = {shlex.join([offer.result.scope, *offer.result.options]) for offer in chosen}
    if len(scopes_with_options) == 1:
        return f"ci-gen run --scope {scopes_with_options.pop()}"
    return "ci-gen run --failed"
