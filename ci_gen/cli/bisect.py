"""`ci-gen bisect`."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import click

from ci_gen.base import git
from ci_gen.base.errors import InputError, bad_input, suggest
from ci_gen.base.scalars import counted
from ci_gen.bisect.accepted import read_golden_at
from ci_gen.bisect.answer import answer_json, answer_lines
from ci_gen.bisect.commits import commits_between, is_before, with_first_definition
from ci_gen.bisect.probes import Prober
from ci_gen.bisect.question import BisectQuestion
from ci_gen.bisect.run import bisect, folder_for
from ci_gen.cli.options import run_options_hiding
from ci_gen.cli.output import emit, emit_json, format_option, note
from ci_gen.cli.progress import SlowRunStatuses
from ci_gen.cli.selection import choose_rows, only_job, open_project
from ci_gen.cli.signals import stop_on_signals
from ci_gen.explain.versions import usual_good_version
from ci_gen.history.lookup import expected_seconds, good_commits
from ci_gen.launch.checkout import take_snapshot
from ci_gen.launch.resolve import golden_of
from ci_gen.plan.case_loader import Cases
from ci_gen.plan.config import Config
from ci_gen.plan.job import Job
from ci_gen.plan.options import RunOptions, cluster_of
from ci_gen.plan.selection import Selection, refuse_faulty
from ci_gen.plan.spec import JobSpec, Resolver
from ci_gen.reports.escaping import gpu_hours, one_line
from ci_gen.results.folder import JobFolder
from ci_gen.results.result import Status

_PARALLEL = 4


@click.command("bisect")
@click.argument("job_id", metavar="ID")
@click.option(
    "--good",
    metavar="REV",
    help="A commit from before the change. Default: the history's, or else the golden's.",
)
@click.option("--bad", metavar="REV", default="HEAD", show_default=True, help="A commit that has the change.")
@click.option("--metric", default="", metavar="NAME", help="Look only at this metric.")
@click.option("--scope", default="", metavar="NAME", help="Take the job's row of this scope.")
@click.option(
    "--parallel",
    "-j",
    type=click.IntRange(1, 100),
    metavar="N",
    help=f"How many commits at once. Default: {_PARALLEL} for noisy values on a scheduler, or else one.",
)
@click.option("--max-runs", type=click.IntRange(min=2), default=60, metavar="N", show_default=True)
@click.option(
    "--todays-definition",
    is_flag=True,
    help="Run today's recipe, model config and test files at every commit.",
)
@run_options_hiding("against", "fail_fast", "no_reuse", "record_checkpoints", "run_name")
@click.option("--dry-run", is_flag=True, help="Print the cost, and submit nothing.")
@format_option("terminal", "json")
def command(
    job_id: str,
    good: str | None,
    bad: str,
    metric: str,
    scope: str,
    parallel: int | None,
    max_runs: int,
    todays_definition: bool,
    options: RunOptions,
    dry_run: bool,
    output_format: str,
) -> int:
    """Find the commit that changed a job's values, slowed it or made it crash.

    Exits 0 if it names one, and 1 if not. After an interruption, the same command goes on where it was.

    \b
    Examples:
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good v1.4
      ci-gen bisect gpt/tiny/dev/dgx_h100 --good main~40 --metric iteration-time
    """
    if options.against:
        raise bad_input("bisect takes no --against", "Name the older commit with --good.")
    project, once = open_project(), replace(options, n_repeat=options.n_repeat or 1)
    config, rows = project.config, choose_rows(project, Selection((job_id,), scope), once)
    job = only_job(list({row.id: row for row in reversed(rows)}.values()), "Name one by its id.")
    refuse_faulty([job])
    if job.skip:
        raise bad_input(f"{job.id} cannot run: {job.skip}", position=job.source)
    case = Cases(config).of(job, lightweight=options.enable_lightweight_mode)
    checks, with_same_as = case.checks, bool(case.same_as) and not metric
    if metric and metric not in checks.metrics:
        raise bad_input(f"{job.id} has no metric '{metric}'", suggest(metric, checks.metrics))

    def say(text: str) -> None:
        (note if output_format == "json" else emit)(text if text.isprintable() else one_line(text))

    today = Resolver(project).resolve(job, once)
    good = (
        good
        or _good_from_history(config, job, metric, bad, say)
        or _good_from_golden(config, today, bad, say)
    )
    commits = commits_between(config.root, good, bad, say)
    is_local = cluster_of(job, config, options).traits.is_this_machine
    question = BisectQuestion(
        commits,
        checks,
        metric,
        parallel,
        usual_parallel=1 if is_local else _PARALLEL,
        golden_at=functools.cache(functools.partial(read_golden_at, today, config.root)),
        has_crashed=_has_crashed(config, job),
    )
    for line in _cost(config, job, question, max_runs):
        say(line)
    if bad == "HEAD" and any(is_tracked for _, is_tracked in git.status(git.top_level(config.root))):
        say("Edits that are not committed are no part of it.")
    if dry_run:
        return 0
    working_tree = take_snapshot(config)
    if todays_definition:
        commits = [replace(commit, as_today=True) for commit in commits]
    else:
        commits = with_first_definition(commits, today, project, working_tree)
    with stop_on_signals() as stop, contextlib.closing(SlowRunStatuses(say)) as statuses:
        prober = Prober(
            job,
            project,
            working_tree,
            once,
            commits,
            folder_for(config.results, job, once, commits, with_same_as),
            stop.event,
            lambda commit, text: statuses.add(commit.short, text),
            with_same_as,
        )
        answer = bisect(replace(question, commits=commits), prober, max_runs, statuses.say_result)

    again = [job.id, *options.arguments()]
    if scope:
        again += ["--scope", scope]
    to_explain = list(again)
    if metric:
        again += ["--metric", metric]
    if todays_definition:
        again.append("--todays-definition")
    if output_format == "json":
        emit_json(answer_json(job.id, answer))
    else:
        emit("\n".join(["", *answer_lines(answer, again, to_explain)]))
    return 0 if answer.culprit else stop.exit_code or 1


def _good_from_history(
    config: Config, job: Job, metric: str, bad: str, say: Callable[[str], None]
) -> str | None:
    end = git.require_commit(config.root, bad)
    for found in good_commits(config.root, config.document.get("history"), job.id, metric, note):
        if is_before(config.root, found.commit, end):
            say(f"The history gives {found.commit[:10]} as the good commit, {found.reason}.")
            return found.commit
    return None


def _good_from_golden(config: Config, spec: JobSpec, bad: str, say: Callable[[str], None]) -> str:
    """Return the commit that the job's golden was recorded at, or else the merge base, as `explain` does."""
    golden = golden_of(spec)
    version = usual_good_version(config, golden, spec.golden_path, bad)
    if not is_before(config.root, version.commit, git.require_commit(config.root, bad)):
        message = f"neither the history nor the golden gives a good commit of {spec.job.id} before {bad}"
        raise bad_input(message, "Name one with --good.")
    say(f"Taking {version.name} as the good commit.")
    return version.commit


def _cost(config: Config, job: Job, question: BisectQuestion, max_runs: int) -> Iterator[str]:
    commits, checks = question.commits, question.checks
    yield f"Bisecting {job.id} over {counted(len(commits) - 1, 'commit')}."
    yield from (f"  good: {commits[0]}", f"  bad:  {commits[-1]}")
    halvings = math.ceil(math.log2(len(commits) - 1))
    metrics = [question.metric] if question.metric else checks.metrics
    varies = [checks.approximate or not checks.rule(name).kind.is_numerics for name in metrics]
    # The second is the mean of benchmarks/bisect_noise.py.
    exact, noisy = min(4 + halvings, max_runs), min(8 + 3 * halvings, max_runs)
    usual = f"{exact} runs" + f" ({noisy} for a change in speed or memory)" * any(varies)
    usual = f"{noisy} runs" if varies and all(varies) else usual
    yield f"Expect about {usual}, and no more than {max_runs}."
    if job.gpu_hours:
        known = expected_seconds(config.root, config.document.get("history"), {job.id: job.n_repeat}, note)
        usually = f", and usually {gpu_hours(known[job.id] * job.nodes * job.gpus / 3600)}" if known else ""
        yield f"A run costs at most {gpu_hours(job.gpu_hours)}{usually}."


def _has_crashed(config: Config, job: Job) -> bool:
    with contextlib.suppress(InputError):
        return JobFolder.of(config.results, job.id).read_result().status is Status.CRASHED
    return False
