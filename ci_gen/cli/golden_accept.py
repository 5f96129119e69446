"""`ci-gen golden accept`."""

from __future__ import annotations

import os
import shlex
import textwrap
from collections.abc import Collection, Sequence

import click

from ci_gen.accept.accept import GoldenUpdate, accept
from ci_gen.accept.offers import Offer, offers
from ci_gen.accept.stale import left_behind
from ci_gen.accept.swap import clear_litter
from ci_gen.base.errors import bad_input, shown
from ci_gen.base.scalars import counted
from ci_gen.base.text import more
from ci_gen.cli.options import like_option, selection_options
from ci_gen.cli.output import emit, note
from ci_gen.cli.selection import choose_rows, narrowed_to_failures_like, open_project
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.inputs import InputPlanner
from ci_gen.plan.options import RunOptions
from ci_gen.plan.selection import Selection
from ci_gen.plan.spec import Resolver
from ci_gen.reports.escaping import printable

_NAMED = 5


@click.command("accept")
@selection_options
@like_option
@click.option(
    "--metric", "metrics", multiple=True, metavar="NAME", help="Change only this metric. Repeatable."
)
@click.option(
    "--force",
    is_flag=True,
    help="Allow a run of other code, fewer steps or metrics, other hardware, a blown-up band or a new shape.",
)
@click.option("--reason", default="", metavar="TEXT", help="Why the values changed. It is saved with them.")
@click.option("--dry-run", is_flag=True, help="Say what would be written, and write nothing.")
def command(
    selection: Selection, like: str | None, metrics: tuple[str, ...], force: bool, reason: str, dry_run: bool
) -> int:
    """Make the values that jobs measured their goldens, with no second run.

    Takes each job's newest run that matches the working tree. With no id or selection, takes the jobs that
    did not pass. A job in quarantine is taken only by its id. A time, throughput or memory that passes is
    not made worse, unless --metric names it.

    \b
    Example:
      ci-gen golden accept gpt/tiny/dev/dgx_h100 --reason "fused the bias into the norm"
    """
    if like:
        selection = narrowed_to_failures_like(like, selection)
    return accept_and_print(selection, metrics, force, reason, dry_run=dry_run)


def accept_and_print(
    selection: Selection,
    metrics: Sequence[str],
    force: bool,
    reason: str,
    *,
    dry_run: bool = False,
    fetched: Collection[str] | None = None,
) -> int:
    """`fetched` is for results that were just downloaded, and has the ids that the user named for that.

    Such results are taken whichever code is checked out.
    """
    project = open_project()
    clear_litter(project.config.results)
    planner = InputPlanner(Resolver(project), take_snapshot(project.config), os.environ)
    offered = _chosen_offers(planner, selection, only_latest=fetched is not None)
    named = selection.ids if fetched is None else fetched
    quarantined = [offer for offer in offered if offer.job.block.quarantine and offer.job.id not in named]
    offered = [offer for offer in offered if offer not in quarantined]
    for offer in quarantined:
        emit(f"left alone {offer.job.id}, which is in quarantine. To accept it, give its id.")
    if not offered:
        emit("Nothing to accept: no job has new values. To refresh one that passed, give its id.")
        return 0
    acceptance = accept(
        project,
        offered,
        force=force,
        dry_run=dry_run,
        metrics=metrics,
        reason=" ".join(reason.split()),
        bystanders=_bystanders(planner, offered),
    )
    for change in acceptance.changes:
        emit(_change_text(change, dry_run))
    for ids, error in acceptance.refusals:
        note(f"{click.style('refused', fg='red', bold=True)} {', '.join(ids)}")
        note(textwrap.indent(str(error), "  "))
    if stale := list(left_behind(project, acceptance.changes)):
        emit(f"\n{counted(len(stale), 'golden')} had no run here, and may be stale for the same reason:")
        emit("\n".join(f"  {shown(one.path)} (--scope {one.scope}): {one.reason}" for one in stale[:_NAMED]))
        if len(stale) > _NAMED:
            emit(f"  and {len(stale) - _NAMED} more")
    if not dry_run and not all(change.is_same for change in acceptance.changes):
        emit(f"\nReview with 'ci-gen golden diff', and commit. To check: {_check_command(offered)}")
    return max((error.exit_code for _, error in acceptance.refusals), default=0)


def _bystanders(planner: InputPlanner, offered: Sequence[Offer]) -> list[Offer]:
    """Return the records of the other jobs of the same test cases."""
    ids = {offer.job.id for offer in offered}
    tests = {(offer.job.model, offer.job.test_case) for offer in offered}
    rows = [row for row in planner.resolver.project.jobs if (row.model, row.test_case) in tests]
    return offers([row for row in rows if row.id not in ids], planner)


def _chosen_offers(planner: InputPlanner, selection: Selection, only_latest: bool) -> list[Offer]:
    project = planner.resolver.project
    everything = selection == Selection()
    rows = list(project.jobs) if everything else choose_rows(project, selection, RunOptions())
    offered = offers(rows, planner, only_latest=only_latest)
    named = {row.id for row in rows}.intersection(selection.ids)
    if missing := sorted(named - {offer.job.id for offer in offered}):
        raise bad_input(f"{missing[0]} has no result", f"Run it first: ci-gen launch {missing[0]}")
    if not offered:
        hint = "Run the jobs first, or download a pipeline's with 'ci-gen golden fetch'."
        raise bad_input(f"{shown(project.config.results)}/ holds no result of these jobs", hint)

    def is_wanted(offer: Offer) -> bool:
        result = offer.result
        is_refreshable = result.accept is not None if everything else bool(result.candidates)
        if everything and offer.out_of_date:
            is_refreshable = False
        return offer.job.id in named or result.status.exit_code != 0 or is_refreshable or offer.fails_now

    wanted = list(filter(is_wanted, offered))
    unmatched = [offer for offer in offered if offer.out_of_date]
    if unmatched and not wanted:
        emit(f"{unmatched[0].job.id}{more(unmatched, 1)}: {printable(unmatched[0].out_of_date)}")
    return wanted


def _change_text(change: GoldenUpdate, dry_run: bool) -> str:
    verbs = ("would create", "would update") if dry_run else ("created", "updated")
    verb = "unchanged" if change.is_same else click.style(verbs[not change.is_new], fg="green", bold=True)
    lines = [*(f"from {job_id}" for job_id in change.ids), *map(printable, change.notes)]
    lines += (f"{click.style('warning:', fg='yellow')} {printable(warning)}" for warning in change.warnings)
    return "\n  ".join([f"{verb} {shown(change.path)}", *lines])


def _check_command(offered: Sequence[Offer]) -> str:
    """The command that runs the same jobs in the same way."""
    if len(offered) == 1:
        return offered[0].result.reproduce
    options = {shlex.join([offer.result.scope, *offer.result.options]) for offer in offered}
    return f"ci-gen run --scope {options.pop()}" if len(options) == 1 else "ci-gen run --failed"
